package mirror

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/testenv"
)

// Each row takes the tag that the one before it has just given up, so only the source's
// order works. That is neither the key's order nor the table's.
func TestUniqueValuesChangeHandsInBulk(t *testing.T) {
	const (
		rows    = 8 * bulkFrom
		columns = "CREATE TABLE t (id int PRIMARY KEY, tag int, body text, own serial"
		fill    = "INSERT INTO t (id, tag, body) OVERRIDING SYSTEM VALUE SELECT i, i, 'large' FROM generate_series(1, %d) i;"
	)
	table, db := ct.Table("t", "id int key", "tag int", "body"), testenv.Database(t)
	for name, c := range map[string]struct{ schema, afterwards string }{
		"unique":     {schema: columns + ", UNIQUE (tag))"},
		"analyzed":   {columns + ", UNIQUE (tag))", "ANALYZE t"},
		"deferrable": {schema: columns + ", UNIQUE (tag) DEFERRABLE)"},
		"exclusion":  {schema: columns + ", EXCLUDE USING gist (int4range(tag, tag + 1) WITH &&))"},
		"partial":    {schema: columns + "); CREATE UNIQUE INDEX ON t ((-tag)) WHERE body <> ''"},
		"generated":  {schema: columns + ", twice int GENERATED ALWAYS AS (2 * tag) STORED UNIQUE)"},
		"identity":   {schema: columns + ", UNIQUE (tag)); ALTER TABLE t ALTER tag SET NOT NULL, ALTER tag ADD GENERATED ALWAYS AS IDENTITY"},
		"partitions": {schema: columns + `) PARTITION BY RANGE (id);
			CREATE TABLE low PARTITION OF t (UNIQUE (tag)) FOR VALUES FROM (0) TO (99); CREATE TABLE high PARTITION OF t (UNIQUE (tag)) DEFAULT`},
		"thought to be empty": {columns + ", UNIQUE (tag))", "UPDATE pg_class SET relpages = 1, reltuples = 0 WHERE oid = 't'::regclass"},
	} {
		t.Run(name, func(t *testing.T) {
			db.Exec(t, "DROP TABLE IF EXISTS t; "+c.schema+"; "+fmt.Sprintf(fill, rows)+c.afterwards)
			var source ct.Source
			tags, free, dice := map[int]int{}, 0, rand.New(rand.NewPCG(1, 0))
			for id := 1; id <= rows; id++ {
				tags[id] = id
			}
			for range 3 {
				for n, i := range dice.Perm(rows) {
					set := row{"id": i + 1, "tag": free}
					if n/(2*bulkFrom) == 1 { // another statement, between two of one kind
						set["body"] = "large"
					}
					source.Commit(ct.Update(table, nil, set))
					tags[i+1], free = free, tags[i+1]
				}
			}
			// An update takes a deleted row's tag, and a new row the updated one's.
			source.Commit(ct.Delete(table, row{"id": 1}), ct.Update(table, nil, row{"id": 2, "tag": tags[1]}),
				ct.Insert(table, row{"id": 0, "tag": tags[2], "body": "new"}))
			outcome, err := tryOnce(t, db, &source, false, false)
			require.NoError(t, err)
			require.Zero(t, outcome)

			want := fmt.Sprintf("0|%d|new|%d\n2|%d|large|2", tags[2], rows+1, tags[1])
			for id := 3; id <= rows; id++ {
				want += fmt.Sprintf("\n%d|%d|large|%[1]d", id, tags[id])
			}
			expect(t, db, "SELECT id, tag, body, own FROM t ORDER BY id", want)
		})
	}
}

func TestOnlyAHandoverBetweenUpdatesLosesTheBet(t *testing.T) {
	table, db := ct.Table("t", "id int key", "tag int"), testenv.Database(t)
	retag := func(id, tag int) ct.Change { return ct.Update(table, nil, row{"id": id, "tag": tag}) }
	for name, constraint := range map[string]string{"unique": "UNIQUE (tag)", "exclusion": "EXCLUDE (tag WITH =)"} {
		t.Run(name, func(t *testing.T) {
			db.Exec(t, "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, tag int, "+constraint+"); INSERT INTO t SELECT i, i FROM generate_series(0, 99) i")
			var source ct.Source
			source.Commit(times(func(i int) ct.Change { return retag(i, 100+i) })...)
			source.Commit(ct.Delete(table, row{"id": 99}), retag(98, 99), ct.Insert(table, row{"id": -1, "tag": 98}))
			outcome, err := tryOnce(t, db, &source, false, true)
			require.NoError(t, err)
			require.Zero(t, outcome)

			source.Commit(append(times(func(i int) ct.Change { return retag(i, i) }), retag(60, -1), retag(61, 60), retag(60, 61))...)
			outcome, err = tryOnce(t, db, &source, false, true)
			require.NoError(t, err)
			require.Equal(t, Outcome{Restart: Collided}, outcome)
			applyAll(t, db, &source, false)
			expect(t, db, "SELECT id, tag FROM t WHERE id <> tag ORDER BY id", "-1|98\n60|61\n61|60\n98|99")
		})
	}
}

func TestASecondUniqueIndexLeavesAFewStatements(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, tag int UNIQUE)")
	source := ct.Table("t", "id int key", "tag int")
	target, err := describe(t.Context(), db.Connect(t), source.TableName)
	require.NoError(t, err)
	var changes []ct.Change
	for i := range 200 {
		changes = append(changes, ct.Update(source, nil, row{"id": i % 100, "tag": i}), ct.Insert(source, row{"id": 1000 + i}))
	}
	changes = append(changes, times(func(i int) ct.Change { return ct.Delete(source, row{"id": i}) })...)
	var ops []Op
	binding := newBinding(source, target, nil)
	for change, err := range new(ct.Source).Commit(changes...).Changes() {
		require.NoError(t, err)
		ops = append(ops, Op{binding: binding, change: &change})
	}
	for ordered, want := range map[bool][]int64{
		false: {2 * bulkFrom, 100 - 2*bulkFrom, 200},
		true:  {2 * bulkFrom, 100 - 2*bulkFrom, 100 - 2*bulkFrom, 200},
	} {
		binding.ordered = ordered
		var counts []int64
		for _, s := range planSteps(ops, false) {
			if s.binding != nil {
				counts = append(counts, s.want)
			}
		}
		require.Equal(t, want, counts)
	}
}

func TestATriggerSeesEachStepOfASwap(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, `CREATE TABLE t (id int PRIMARY KEY, tag int UNIQUE); INSERT INTO t VALUES (0, 0), (1, 1); CREATE TABLE seen (op text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen VALUES (TG_OP); RETURN NULL; END';
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH STATEMENT EXECUTE FUNCTION note(); ALTER TABLE t ENABLE REPLICA TRIGGER note`)
	table := ct.Table("t", "id int key", "tag int")
	var source ct.Source
	source.Commit(times(func(i int) ct.Change { return ct.Update(table, nil, row{"id": i % 2, "tag": (i + 2) % 3}) })...)
	applyAll(t, db, &source, false)
	expect(t, db, "SELECT op, count(*) FROM seen GROUP BY op", fmt.Sprint("UPDATE|", 2*bulkFrom))
}
