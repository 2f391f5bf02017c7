package fold

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
)

const keyless = 2

var tables = []*unbottle.Table{
	{TableName: unbottle.TableName{Name: "a"}, Columns: []unbottle.Column{{Name: "id", Key: true}, {Name: "v"}}},
	{TableName: unbottle.TableName{Name: "b"}, Columns: []unbottle.Column{{Name: "id", Key: true}, {Name: "v"}}},
	keyless: {TableName: unbottle.TableName{Name: "k"}, Columns: []unbottle.Column{{Name: "id"}, {Name: "v"}}},
}

func text(n int) unbottle.Value { return unbottle.Value{Kind: unbottle.Present, Text: strconv.Itoa(n)} }

func step(table int, op preload.Op, id int, v unbottle.Value) Step {
	return Step{Table: table, Op: op, Row: unbottle.NewRow(tables[table], []unbottle.Value{text(id), v})}
}

// numbered gives each step a mark and an offset of its own.
func numbered(steps []Step) []Step {
	for i := range steps {
		steps[i].Mark, steps[i].Place = int64(i), Place{Offset: int64(i)}
	}
	return steps
}

// history has rows that are true when read, and may be read again. It need not add up.
func history(random *rand.Rand) (steps []Step) {
	ids, changes := 1+random.IntN(300), random.IntN(100)
	values := map[[2]int]unbottle.Value{}
	for range random.IntN(1000) {
		table, id := random.IntN(len(tables)), random.IntN(ids)
		key := [2]int{table, id}
		switch _, known := values[key]; {
		case random.IntN(500) == 0:
			steps = append(steps, Step{Table: table, Op: preload.Empty})
			maps.DeleteFunc(values, func(key [2]int, _ unbottle.Value) bool { return key[0] == table })
		case random.IntN(100) >= changes:
			if !known {
				values[key] = text(id)
			}
			steps = append(steps, step(table, preload.Read, id, values[key]))
		case random.IntN(3) == 0 && (known || table != keyless || random.IntN(200) == 0):
			delete(values, key)
			steps = append(steps, step(table, preload.Remove, id, text(id)))
		case table == keyless:
			values[key] = text(id)
			steps = append(steps, step(table, preload.Put, id, values[key]))
		case random.IntN(2) == 0 && (known || random.IntN(200) == 0):
			steps = append(steps, step(table, preload.Put, id, unbottle.Value{}))
		default:
			values[key] = []unbottle.Value{text(random.Int()), {Kind: unbottle.Null}, {Kind: unbottle.Present}}[random.IntN(3)]
			steps = append(steps, step(table, preload.Put, id, values[key]))
		}
	}
	return numbered(steps)
}

func show(table int, values []unbottle.Value) string { return fmt.Sprint(table, values) }

// naiveFold takes the steps in the order of the log.
func naiveFold(steps []Step) (rows []string, whole bool) {
	type row struct {
		values []unbottle.Value
		count  int
	}
	content := []map[string]row{{}, {}, {}}
	for _, s := range steps {
		if s.Op == preload.Empty {
			clear(content[s.Table])
			continue
		}
		values := slices.Clone(s.Row.Values())
		before := content[s.Table][values[0].Text]
		switch {
		case s.Table == keyless && s.Op == preload.Remove:
			content[s.Table][values[0].Text] = row{values, before.count - 1}
		case s.Table == keyless:
			content[s.Table][values[0].Text] = row{values, before.count + 1}
		case s.Op == preload.Remove:
			delete(content[s.Table], values[0].Text)
		default:
			if values[1].Kind == unbottle.Absent && before.count > 0 {
				values[1] = before.values[1]
			}
			content[s.Table][values[0].Text] = row{values, 1}
		}
	}
	for table, all := range content {
		for _, r := range all {
			if r.count < 0 || r.values[1].Kind == unbottle.Absent {
				return nil, false
			}
			rows = append(rows, slices.Repeat([]string{show(table, r.values)}, r.count)...)
		}
	}
	slices.Sort(rows)
	return rows, true
}

// run folds the changes and then the reads, and returns the rows and their places.
func run(t *testing.T, steps []Step, memory int64) (rows []string, places map[Place]string, err error) {
	places = map[Place]string{}
	f := New(Config{
		Tables: tables, Changes: int64(len(steps)), Reads: int64(len(steps)), MemoryBytes: memory, SpillDir: t.TempDir(),
		Emit: func(table int, row unbottle.Row, place Place) error {
			rows = append(rows, show(table, row.Values()))
			places[place] = rows[len(rows)-1]
			return nil
		},
	})
	defer f.Close()
	for _, reads := range []bool{false, true} {
		for _, s := range steps {
			if (s.Op == preload.Read) == reads {
				require.NoError(t, f.Add(&s))
			}
		}
	}
	err = f.Finish()
	return rows, places, err
}

func TestFoldEqualsItsNaiveTwin(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(200) {
		steps := history(rand.New(rand.NewPCG(seed, 0)))
		want, whole := naiveFold(steps)
		outcomes[whole]++
		var first map[Place]string
		// With little memory the filters are often wrong, and everything goes to disk.
		for _, memory := range []int64{1 << 20, 2000, 60} {
			rows, places, err := run(t, steps, memory)
			if !whole {
				require.ErrorAs(t, err, new(*unbottle.DataLossError), "seed %d", seed)
				continue
			}
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, want, slices.Sorted(slices.Values(rows)), "seed %d", seed)
			require.Len(t, places, len(rows), "seed %d", seed)
			if first == nil {
				first = places
			}
			require.Equal(t, first, places, "seed %d", seed)
		}
	}
	require.Greater(t, outcomes[true], 100)
	require.Greater(t, outcomes[false], 5)
}

func TestChangedRowsKeepTheOrderInWhichTheyWereRead(t *testing.T) {
	var steps []Step
	var want []string
	for _, id := range rand.New(rand.NewPCG(1, 0)).Perm(500) {
		steps = append(steps, step(0, preload.Read, id, text(0)))
		want = append(want, show(0, []unbottle.Value{text(id), text(1)}))
	}
	for id := range 500 {
		steps = append(steps, step(0, preload.Put, id, text(1)))
	}
	rows, _, err := run(t, numbered(steps), 4000)
	require.NoError(t, err)
	require.Equal(t, want, rows)
}
