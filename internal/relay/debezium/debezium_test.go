package debezium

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
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

var items = fullTable("items", "id int key", "n int")

func item(id, n int) row { return row{"id": id, "n": n} }

func TestChanges(t *testing.T) {
	l := newLab(t)
	l.write(l.snapshot(items, item(1, 1)), "r id=1 n=1")
	l.write(l.Commit(ct.Insert(items, item(2, 2)), ct.Update(items, item(2, 2), row{"id": 2, "n": nil})), "c id=2 n=2", "u id=2 n=null")
	l.write(l.Commit(ct.Update(items, item(1, 1), item(3, 1))), `d {"id":1}`, `tombstone {"id":1}`, "c id=3 n=1")
	l.write(l.Commit(ct.Delete(items, item(3, 1))), `d {"id":3}`, `tombstone {"id":3}`)
}

func TestReplacingWritesOnlyTheDifference(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.try(l.snapshot(items, item(1, 1), item(2, 2), item(3, 3))))
	l.write(l.snapshot(items, item(0, 0), item(2, 9), item(1, 1)), `d {"id":3}`, `tombstone {"id":3}`, "r id=0 n=0", "u id=2 n=9")
	l.write(l.Commit(ct.Insert(items, item(5, 5)), ct.Truncate(items), ct.Insert(items, item(1, 1)), ct.Insert(items, item(2, 9)), ct.Delete(items, item(2, 9))),
		"c id=5 n=5", `d {"id":0}`, `tombstone {"id":0}`, `d {"id":5}`, `tombstone {"id":5}`, `d {"id":2}`, `tombstone {"id":2}`)
}

func TestRemovedTablesAreEmptied(t *testing.T) {
	l, other := newLab(t), fullTable("other", "id int key")
	l.write(l.snapshot(items, item(1, 1)), "r id=1 n=1")
	dropping := l.Commit(ct.Insert(items, item(2, 2)))
	dropping.Removes = []unbottle.TableName{items.TableName}
	l.write(dropping, "c id=2 n=2", `d {"id":1}`, `tombstone {"id":1}`, `d {"id":2}`, `tombstone {"id":2}`)
	require.ErrorIs(t, l.try(l.Commit(ct.Insert(items, item(3, 3)))), relay.ErrNeedsSnapshot)
	l.write(l.snapshot(items, item(3, 3)), "r id=3 n=3")
	l.unpublished = []unbottle.TableName{items.TableName}
	l.write(l.snapshot(other), `d {"id":3}`, `tombstone {"id":3}`)
}

func TestStaleTablesWaitForTheirSnapshot(t *testing.T) {
	l, other := newLab(t), fullTable("other", "id int key")
	l.write(l.Snapshot([]*unbottle.Table{items, other}, ct.Insert(items, item(1, 1))), "r id=1 n=1")
	l.write(l.Add(unbottle.Transaction{Stale: []unbottle.TableName{items.TableName}},
		ct.Update(items, item(1, 100), item(1, 101)), ct.Insert(other, row{"id": 7})), "c id=7")
	l.write(l.snapshot(items, item(1, 101)), "u id=1 n=101")
}

func TestChangesOfShape(t *testing.T) {
	l := newLab(t)
	l.write(l.snapshot(items, item(1, 5)), "r id=1 n=5")
	wider := fullTable("items", "id int key", "n bigint", "note")
	l.write(l.Commit(ct.Update(wider, item(1, 5), row{"id": 1, "n": 6, "note": "x"})), `u id=1 n=6 note="x"`)

	l.format = nil // the key's shape outlasts the process
	longKey := fullTable("items", "id bigint key", "n bigint")
	l.write(l.Commit(ct.Update(longKey, item(1, 6), item(1, 7))), `d {"id":1}`, `tombstone {"id":1}`, "c id=1 n=6", "u id=1 n=7")
	otherKey := fullTable("items", "id bigint", "n bigint key")
	l.write(l.Commit(ct.Insert(otherKey, item(1, 8))), `d {"id":1}`, `tombstone {"id":1}`, "c id=1 n=7", "c id=1 n=8")

	l.write(l.snapshot(fullTable("prices", "p numeric(6,2) key"), row{"p": "1.50"}), "r p=1.50")
	l.write(l.snapshot(fullTable("prices", "p numeric(8,4) key"), row{"p": "1.5000"}), `d {"p":1.50}`, `tombstone {"p":1.50}`, "r p=1.5000")
}

func TestAsTextGetsPastAValue(t *testing.T) {
	l, table := newLab(t), fullTable("trips", "id int key", "ends date")
	l.write(l.snapshot(table, row{"id": 1, "ends": "1970-01-02"}), "r ends=1 id=1")
	endless := l.Commit(ct.Insert(table, row{"id": 2, "ends": "infinity"}))
	err := l.try(endless)
	require.ErrorContains(t, err, `table public.trips, key {"id":"2"}: column ends has "infinity"`)
	require.ErrorContains(t, err, "--as-text public.trips.ends")
	require.False(t, retry.Transient(err))
	l.config.AsText = map[unbottle.TableName][]string{table.TableName: {"ends"}}
	l.write(endless, `u ends="1970-01-02" id=1`, `c ends="infinity" id=2`)
}

func TestRefusals(t *testing.T) {
	l, keysOnly, keyless := newLab(t), ct.Table("plain", "id int key", "n int"), ct.Table("log", "line")
	err := l.try(l.Snapshot([]*unbottle.Table{items, keysOnly, keyless}))
	require.ErrorContains(t, err, "\nALTER TABLE public.plain REPLICA IDENTITY FULL;\n")
	require.ErrorContains(t, err, "table public.log has no key")
	require.Empty(t, l.committed)

	// A migration may give a new table its key and identity later.
	l.write(l.snapshot(items))
	l.write(l.Commit(ct.Truncate(keysOnly), ct.Truncate(keyless), ct.Insert(keysOnly, item(1, 1))), "c id=1 n=1")
	err = l.try(l.Commit(ct.Delete(keysOnly, item(1, 1))))
	require.ErrorContains(t, err, `table public.plain, key {"id":"1"}`)
	require.ErrorIs(t, err, relay.ErrNeedsSnapshot)
	require.ErrorContains(t, l.try(l.Commit(ct.Insert(keyless, row{"line": "x"}))), "has no key")

	docs := fullTable("docs", "id int key", "body")
	err = l.try(l.Commit(ct.Truncate(docs), ct.Insert(docs, row{"id": 4, "body": strings.Repeat("x", 1<<20)})))
	require.ErrorIs(t, err, relay.ErrTooLarge)
	require.ErrorContains(t, err, `table public.docs, key {"id":4}`)

	l.log = append(l.log, relay.Record{Topic: "my-shop.public.items", Key: []byte("k"), Value: []byte("v")})
	require.ErrorIs(t, l.try(l.snapshot(items)), errForeign)
	require.ErrorContains(t, l.try(l.Commit(ct.Insert(items, item(1, 1)))), "part of the snapshot")
	l.config.Prefix = "moved"
	require.ErrorContains(t, l.try(l.snapshot(items)), "give --topic as before")
}

func TestTopicsThatKafkaWouldConfuseGetOtherNames(t *testing.T) {
	l, first, second := newLab(t), fullTable("a.b_c", "id int key"), fullTable("a_b.c", "id int key")
	require.NoError(t, l.try(l.Snapshot([]*unbottle.Table{first, second}, ct.Insert(first, row{"id": 1}), ct.Insert(second, row{"id": 1}))))
	require.Equal(t, "my-shop.a.b_c", l.log[0].Topic)
	require.Regexp(t, `^my-shop\.a_b\.c-[0-9a-f]{12}$`, l.log[1].Topic)
}

func TestRandomHistoriesThroughCrashesAndCompaction(t *testing.T) {
	for seed := range uint64(3) {
		l, random := newLab(t), rand.New(rand.NewPCG(seed, 0))
		l.crashes = true
		shapes := []*unbottle.Table{fullTable("t", "id int key", "body"), fullTable("t", "id bigint key", "body")}
		table, source := shapes[0], map[int]row{}
		fresh := func(id int) row { return row{"id": id, "body": fmt.Sprint(random.IntN(2))} }
		require.NoError(t, l.try(l.snapshot(table)))
		for range 8 {
			var changes []ct.Change
			for range 25 {
				id, to := random.IntN(12), random.IntN(12)
				switch old, choice := source[id], random.IntN(30); {
				case choice == 0:
					clear(source)
					changes = append(changes, ct.Truncate(table))
				case choice == 1:
					table = shapes[random.IntN(2)]
				case old == nil:
					source[id] = fresh(id)
					changes = append(changes, ct.Insert(table, source[id]))
				case choice < 6:
					delete(source, id)
					changes = append(changes, ct.Delete(table, old))
				default:
					if delete(source, id); source[to] != nil {
						to = id
					}
					source[to] = fresh(to)
					changes = append(changes, ct.Update(table, old, source[to]))
				}
			}
			require.NoError(t, l.try(l.Commit(changes...)))
			if random.IntN(3) == 0 {
				maps.DeleteFunc(source, func(id int, _ row) bool { return id%2 == 0 })
				source[4] = fresh(4)
				require.NoError(t, l.try(l.snapshot(table, slices.Collect(maps.Values(source))...)))
			}
			l.compactLog()
			var want, got []string
			for id, r := range source {
				want = append(want, fmt.Sprintf("%d %.1s", id, r["body"]))
			}
			for _, r := range l.rows {
				got = append(got, fmt.Sprintf("%s %s", r["id"], r["body"][1:2]))
			}
			require.ElementsMatch(t, want, got, "seed %d", seed)
			require.Len(t, l.log, len(source))
		}
	}
}

func TestValues(t *testing.T) {
	// An empty JSON means that the value does not fit.
	for _, c := range [][3]string{
		{"bool", "f", "false"}, {"bigint", "-9223372036854775808", "-9223372036854775808"},
		{"float8", "1e-300", "1e-300"}, {"float8", "NaN", ""}, {"real", "-Infinity", ""},
		{"numeric(10,2)", "-1.50", "-1.50"}, {"numeric(10,2)", "NaN", ""}, {"numeric", "NaN", `"NaN"`}, {"numeric(5,-2)", "100", `"100"`},
		{"text", "a\"\\\n\x01é", `"a\"\\\n\u0001é"`}, {"bytea", `\x00ff`, `"AP8="`}, {"bytea", `\x`, `""`},
		{"date", "1969-12-31", "-1"}, {"date", "0001-01-01", "-719162"}, {"date", "0001-01-01 BC", ""}, {"date", "10000-01-01", ""},
		{"time", "00:00:01.5", "1500000"}, {"time", "23:59:59.999999", "86399999999"}, {"time", "24:00:00", ""},
		{"timestamp", "1969-12-31 23:59:59.999999", "-1"}, {"timestamp", "-infinity", ""},
		{"timestamptz", "2024-02-29 01:02:03.5+00", `"2024-02-29T01:02:03.500000Z"`}, {"timestamptz", "infinity", ""},
		{"int[]", "{}", "[]"}, {"int[]", "{1,NULL}", "[1,null]"}, {"int[]", "{{1},{2}}", ""}, {"int[]", "[0:0]={1}", ""},
		{"float8[]", "{NaN,1}", ""}, {"bool[]", "{t,f}", "[true,false]"},
		{"text[]", `{"","NULL",NULL,"a,\"\\}",b}`, `["","NULL",null,"a,\"\\}","b"]`},
	} {
		field := fieldOf(fullTable("t", "c "+c[0]).Columns[0], false)
		got, fits := field.form().encode(nil, c[1])
		require.Equal(t, c[2] != "", fits, c)
		if fits {
			require.Equal(t, c[2], string(got), c)
			text, err := field.form().decode(got)
			require.NoError(t, err)
			require.Equal(t, c[1], text)
		}
	}
}

func TestGoldenBytes(t *testing.T) {
	l := newLab(t)
	table := fullTable("orders", "id bigint key", "total numeric(10,2)", "note", "paid bool", "rank smallint", "weight real", "scan bytea",
		"ref uuid", "doc jsonb", "due date", "opens time", "seen timestamp", "placed timestamptz", "tags text[]")
	first := row{"id": 1, "total": "1.50", "note": "é", "placed": "2024-02-29 01:02:03+00"}
	require.NoError(t, l.try(l.snapshot(table, first)))
	require.NoError(t, l.try(l.Commit(ct.Update(table, first, row{"id": 1, "note": nil, "total": nil, "placed": nil}), ct.Truncate(table), ct.Insert(table, row{"id": 2}))))
	var text strings.Builder
	for _, record := range l.log {
		fmt.Fprintf(&text, "%s\nkey %s\nvalue %s\n\n", record.Topic, record.Key, record.Value)
	}
	fmt.Fprintf(&text, "note %s\n", l.notes["public.orders"])
	golden.Check(t, "v1/orders.txt", text.String())
}

func TestGoldenCursors(t *testing.T) {
	l := newLab(t)
	l.crashes = true
	snapshot := l.snapshot(items, item(1, 1))
	commit := l.Commit(ct.Insert(items, item(2, 2)), ct.Insert(items, item(3, 3)))
	require.NoError(t, l.try(snapshot))
	require.NoError(t, l.try(commit))
	golden.Check(t, "v1/cursors.txt", strings.Join(slices.Compact(l.cursors), "\n")+"\n")

	stored := strings.Split(golden.Read(t, "v1/cursors.txt"), "\n")
	_, err := firstSeq(commit, stored[0])
	require.ErrorContains(t, err, "part of the snapshot")
	seq, err := firstSeq(commit, stored[len(stored)-2])
	require.NoError(t, err)
	require.EqualValues(t, 1, seq)
}
