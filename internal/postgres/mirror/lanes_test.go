package mirror

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/testenv"
)

// model is a source table with a key, a unique tag and a large value.
type model struct {
	name        string
	definitions []*unbottle.Table
	rows        map[int]row
	holders     map[int]int // the row that each tag was last offered to
	freed       int         // the tag that an update last gave up
}

func newModel(name string, keyed bool) *model {
	m := &model{name: name, rows: map[int]row{}, holders: map[int]int{}, definitions: []*unbottle.Table{ct.Table(name, "id int", "tag int", "body")}}
	if keyed {
		full := ct.Table(name, "id int key", "tag int", "body")
		full.FullIdentity = true
		m.definitions = []*unbottle.Table{ct.Table(name, "id int key", "tag int", "body"), full}
	}
	return m
}

func (m *model) change(dice *rand.Rand) ct.Change {
	const keys = 300
	if dice.IntN(400) == 0 {
		slices.Reverse(m.definitions)
	}
	table, id, spare := m.definitions[0], dice.IntN(keys), dice.IntN(keys)
	tag := []int{dice.IntN(2 * keys), m.freed}[dice.IntN(2)]
	for m.rows[m.holders[tag]]["tag"] == tag {
		tag++
	}
	defer func() { m.holders[tag] = id }()
	body := []any{nil, "", fmt.Sprint("b", dice.Int())}[dice.IntN(3)]
	old, luck := m.rows[id], dice.IntN(1500)
	switch {
	case luck == 0:
		clear(m.rows)
		return ct.Truncate(table)
	case old == nil:
		m.rows[id] = row{"id": id, "tag": tag, "body": body}
		return ct.Insert(table, m.rows[id])
	case luck < 500:
		delete(m.rows, id)
		return ct.Delete(table, old)
	}
	set := row{"id": id, "tag": old["tag"]}
	if luck < 510 && m.rows[spare] == nil {
		delete(m.rows, id)
		id, set["id"], m.holders[old["tag"].(int)] = spare, spare, spare
	}
	if dice.IntN(2) == 0 {
		set["tag"], m.freed = tag, old["tag"].(int)
	}
	if dice.IntN(2) == 0 {
		set["body"] = body
	}
	m.rows[id] = maps.Clone(old)
	maps.Copy(m.rows[id], set)
	return ct.Update(table, old, set)
}

func (m *model) String() string {
	var lines []string
	for _, id := range slices.Sorted(maps.Keys(m.rows)) {
		lines = append(lines, fmt.Sprintf("%d|%d|%v", id, m.rows[id]["tag"], m.rows[id]["body"]))
	}
	return strings.Join(lines, "\n")
}

func TestBothLanesEndInTheSourcesRows(t *testing.T) {
	const schema = `
		CREATE TABLE plain (id int PRIMARY KEY, tag int, body text);
		CREATE TABLE tagged (id int PRIMARY KEY, tag int UNIQUE, body text);
		CREATE TABLE excluding (id int PRIMARY KEY, tag int, body text, EXCLUDE (tag WITH =));
		CREATE TABLE partial (id int PRIMARY KEY, tag int, body text, extra serial UNIQUE);
		CREATE UNIQUE INDEX ON partial ((-tag)) WHERE body IS NOT NULL;
		CREATE TABLE derived (id int PRIMARY KEY, tag int, body text, twice int GENERATED ALWAYS AS (2 * tag) STORED UNIQUE);
		CREATE TABLE renumbered (id int PRIMARY KEY, tag int GENERATED ALWAYS AS IDENTITY UNIQUE, body text);
		CREATE TABLE rekeyed (body text, tag bigint PRIMARY KEY, id bigint, extra serial);
		CREATE TABLE numbered (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tag int GENERATED ALWAYS AS IDENTITY, body text);
		CREATE TABLE split (id int PRIMARY KEY, tag int, body text) PARTITION BY HASH (id);
		CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE leaves (id int PRIMARY KEY, tag int, body text) PARTITION BY LIST (id);
		CREATE TABLE leaf PARTITION OF leaves (UNIQUE (tag)) DEFAULT;
		CREATE TABLE keyless (id int, tag int, body text) PARTITION BY HASH (tag);
		CREATE TABLE keyless_0 PARTITION OF keyless FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE keyless_1 PARTITION OF keyless FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE INDEX ON keyless (body)`
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			models := []*model{newModel("keyless", false)}
			for _, name := range []string{"plain", "tagged", "excluding", "partial", "derived", "renumbered", "rekeyed", "numbered", "split", "leaves"} {
				models = append(models, newModel(name, true))
			}
			dice, source := rand.New(rand.NewPCG(seed, 0)), new(ct.Source)
			dbs := map[string]*testenv.DB{}
			for lane := range lanes {
				dbs[lane] = testenv.Database(t)
				dbs[lane].Exec(t, schema)
			}
			for range 3 { // later rounds fold over rows that are already there
				for range 10 {
					changes := make([]ct.Change, dice.IntN(500))
					for i := range changes {
						changes[i] = models[dice.IntN(len(models))].change(dice)
					}
					source.Commit(changes...)
				}
				for lane, ordered := range lanes {
					applyAll(t, dbs[lane], source, ordered)
					for _, m := range models {
						expect(t, dbs[lane], "SELECT id, tag, coalesce(body, '<nil>') AS "+lane+" FROM "+m.name+" ORDER BY id", m.String())
					}
				}
			}
		})
	}
}

func TestBothLanesNoticeDrift(t *testing.T) {
	table := ct.Table("t", "id int key", "v")
	insert := func(i int) ct.Change { return ct.Insert(table, row{"id": i}) }
	update := func(i int) ct.Change { return ct.Update(table, nil, row{"id": i, "v": i}) }
	remove := func(i int) ct.Change { return ct.Delete(table, row{"id": i}) }
	const allBut7, only7 = "SELECT i FROM generate_series(0, 99) i WHERE i <> 7", "SELECT 7"
	db := testenv.Database(t)
	for name, c := range map[string]struct {
		rows    string
		changes []ct.Change
	}{
		"update":             {allBut7, times(update)},
		"delete":             {allBut7, times(remove)},
		"update then delete": {allBut7, slices.Concat(times(update), times(remove))},
		"delete then insert": {allBut7, slices.Concat(times(remove), times(insert))},
		"insert":             {only7, times(insert)},
		"insert then delete": {only7, slices.Concat(times(insert), times(remove))},
		"insert twice":       {"SELECT 100", append(times(insert), insert(7), remove(7))},
		"update a ghost":     {"SELECT 100", append(times(insert), remove(7), update(7))},
	} {
		for _, index := range []string{"", "UNIQUE"} {
			t.Run(name+" "+index, func(t *testing.T) {
				db.Exec(t, "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v text "+index+"); INSERT INTO t "+c.rows)
				before := db.Query(t, "TABLE t")
				var source ct.Source
				txn := source.Commit(c.changes...)
				folded, err := applyOnce(t, db, &source, false)
				require.NoError(t, err)
				require.NotEmpty(t, folded.BatchFailure)
				ordered, err := applyOnce(t, db, &source, true)
				require.NoError(t, err)
				require.NotNil(t, ordered.Conflict)
				require.Equal(t, `(id="7")`, ordered.Conflict.Key)
				require.Equal(t, txn.LSN, ordered.Conflict.LSN)
				expect(t, db, "TABLE t", before)
			})
		}
	}
}

func TestABacklogFoldsToAFewSteps(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, v int)")
	source := ct.Table("t", "id int key", "v int")
	target, err := describe(t.Context(), db.Connect(t), source.TableName)
	require.NoError(t, err)
	s, changes := newBinding(source, target, nil), make([]ct.Change, 1000)
	for i := range changes {
		changes[i] = ct.Update(source, nil, row{"id": i % 100, "v": i})
	}
	var ops []Op
	for change, err := range new(ct.Source).Commit(changes...).Changes() {
		require.NoError(t, err)
		ops = append(ops, Op{binding: s, change: &change})
	}
	if steps := planSteps(ops, false); len(steps) != 1 || steps[0].want != 100 {
		t.Errorf("got %d steps, the first for %d rows", len(steps), steps[0].want)
	}
}

func TestAHotRowIsWrittenOnceInABatch(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, `CREATE TABLE tagged (id int PRIMARY KEY, tag text UNIQUE, n int); CREATE TABLE keyless (id int, tag text, n int);
		CREATE TABLE contested (id int PRIMARY KEY, tag text, n int); CREATE UNIQUE INDEX ON contested (tag) WHERE n > 0`)
	for name, want := range map[string]int{"tagged": 2, "keyless": 2, "contested": 1000} {
		source := ct.Table(name, "id int key", "tag", "n int")
		source.Columns[0].Key, source.FullIdentity = name != "keyless", true
		target, err := describe(t.Context(), db.Connect(t), source.TableName)
		require.NoError(t, err)
		binding, changes := newBinding(source, target, nil), make([]ct.Change, 1000)
		binding.ordered = true
		for i := range changes {
			changes[i] = ct.Update(source, row{"id": i % 2, "tag": i % 2, "n": i / 2}, row{"n": i/2 + 1})
		}
		var ops []Op
		for change, err := range new(ct.Source).Commit(changes...).Changes() {
			require.NoError(t, err)
			ops = append(ops, Op{binding: binding, change: &change})
		}
		require.Len(t, planSteps(ops, false), want, name)
	}
}
