package consumer_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

func names(tables ...string) (all []unbottle.TableName) {
	for _, table := range tables {
		all = append(all, name(table))
	}
	return all
}

func TestJoiningTableIsHiddenUntilItsSnapshot(t *testing.T) {
	l := newLog(t)
	l.joining = names("c")
	l.begin("c")
	l.commit(ins("c", 9)).commit(ins("a", 2), row{'u', "c", 2, unchanged}, ins("b", 1)).commit(ins("c", 8)).mark()
	l.chunk(nil, ins("c", 3), ins("c", 2), ins("c", 1), ins("c", 4))
	l.commit(row{'d', "c", 4, ""}, row{'d', "c", 8, ""}).mark()
	byName := l.read(consumer.Config{Tables: []string{"c"}})
	l.end(nil)
	l.commit(ins("c", 5)).mark()

	const snapshot = "140 replaces:c !c +c3 +c1 +c2 +c9"
	l.read(consumer.Config{}).expect(firstSnapshot, "110 joining:c +a2 +b1", snapshot, "140 +c5")
	l.read(consumer.Config{Tables: []string{"a"}}).expect("100 replaces:a !a +a1", "110 +a2")
	byName.expect(snapshot, "140 +c5")
}

func TestAPositionKeepsItsJoiningTablesAfterTheirSnapshot(t *testing.T) {
	l := newLog(t)
	l.joining = names("c")
	l.begin("c")
	l.commit(ins("a", 2)).mark()
	at := l.read(consumer.Config{}).expect(firstSnapshot, "100 joining:c +a2").Position
	l.end(nil)

	c := l.consumer(consumer.Config{Start: consumer.FromPosition(at)})
	_, joining, err := preload.AwaitedAt(bounded(t), struct{ *consumer.Consumer }{c}, at)
	require.NoError(t, err)
	require.Equal(t, names("c"), joining)
	for txn, err := range c.Follow(bounded(t), unbottle.Position{}) {
		require.NoError(t, err)
		require.Equal(t, []any{true, at, names("c")}, []any{txn.Idle, txn.Position, txn.Joining})
		break
	}
}

func TestSeedingDeliversNothingUntilItsSnapshot(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).mark()
	r := read(t, l.consumer(consumer.Config{}).Follow(bounded(t), unbottle.Position{}))
	r.expect(firstSnapshot, "100 +a2")
	l.seeding, l.lsn = true, 0x20
	l.begin("a", "b")
	l.commit(ins("a", 7)).mark()
	l.chunk(nil, ins("b", 1))
	l.idle()
	during := read(t, l.consumer(consumer.Config{Start: consumer.FromNow()}).Follow(bounded(t), unbottle.Position{}))
	l.end(nil)
	l.commit(ins("b", 2)).mark()
	for _, r := range []*reader{r, during} {
		r.expect("40 replaces:a replaces:b !a !b +a7 +b1", "40 +b2")
	}
}

func TestBackfillWithAGapIsALoss(t *testing.T) {
	for what, test := range map[string]struct {
		damage func(l *testLog)
		want   string
	}{
		"a value that no record has": {func(l *testLog) { l.commit(row{'u', "a", 5, unchanged}).mark() }, `has this row's column "v"`},
		"a chunk that lacks a row": {func(l *testLog) {
			l.append(&wire.Mark{Kind: wire.KindChunk, Chunks: []wire.Chunk{{Table: name("a"), Rows: 1}}})
		}, "the chunk of public.a has 0 of 1 rows"},
		"a change in a chunk": {func(l *testLog) {
			l.add(wire.Stamp{}, ins("a", 5))
			l.append(&wire.Mark{Kind: wire.KindChunk, Runs: l.flush(), Chunks: []wire.Chunk{{Table: name("a"), Rows: 1}}})
		}, "does not allow a record"},
		"another key": {func(l *testLog) {
			l.forget("a")
			l.keyless = true
			l.commit(ins("a", 5)).mark()
		}, "does not have the columns"},
	} {
		t.Run(what, func(t *testing.T) {
			l := newLog(t)
			l.begin("a", "b")
			l.chunk(nil, ins("a", 1))
			test.damage(l)
			l.end(nil)
			txn, err, _ := l.read(consumer.Config{}).next()
			require.NoError(t, err)
			_, err = describe(txn)
			require.ErrorContains(t, err, test.want)
			require.ErrorAs(t, err, new(*unbottle.DataLossError))
		})
	}
}

// content is the tables' values by "table/id".
type content map[string]string

// writeHistory backfills a, b and the keyless k while they change, and returns their rows.
func writeHistory(l *testLog, random *rand.Rand) []string {
	const ids = 40
	keyed, keyless := content{}, []row{}
	for id := range ids {
		keyed[fmt.Sprint("a/", id)], keyed[fmt.Sprint("b/", id)] = "old", "old"
		keyless = append(keyless, row{'c', "k", id % 7, "k"})
	}
	l.seeding = true
	l.begin("a")
	l.full, l.keyless = true, true
	l.begin("k")
	l.full, l.keyless = false, false
	l.commit(row{'u', "b", 1000, unchanged}).mark() // before its backfill
	l.begin("b")
	copyRows := func(from, to int) {
		var rows []row
		for id := from; id < to; id++ {
			for _, table := range []string{"a", "b"} {
				if v, ok := keyed[fmt.Sprint(table, "/", id)]; ok {
					rows = append(rows, row{'r', table, id, v})
				}
			}
		}
		if len(rows) > 0 {
			l.chunk(nil, rows...)
		}
	}
	change := func() row {
		r := row{'u', []string{"a", "b"}[random.IntN(2)], random.IntN(ids), strconv.Itoa(random.Int())}
		key := fmt.Sprint(r.table, "/", r.id)
		switch _, exists := keyed[key]; {
		case random.IntN(60) == 0:
			maps.DeleteFunc(keyed, func(key, _ string) bool { return key[:1] == r.table })
			return row{'t', r.table, 0, ""}
		case random.IntN(8) == 0:
			keyless = append(keyless, row{'c', "k", r.id % 7, "k"})
			return keyless[len(keyless)-1]
		case random.IntN(8) == 0 && len(keyless) > 0:
			r, keyless = keyless[0], keyless[1:]
			r.op = 'd'
			return r
		case !exists:
			r.op = 'c'
		case random.IntN(3) == 0:
			delete(keyed, key)
			return row{'d', r.table, r.id, ""}
		case random.IntN(2) == 0:
			return row{'u', r.table, r.id, unchanged}
		}
		keyed[key] = r.v
		return r
	}
	for next := 0; next < ids; next += 5 {
		for range random.IntN(3) {
			l.commit(change(), change()).commit(change()).mark()
		}
		copyRows(max(0, next-random.IntN(3)), next+5)
		if next%15 == 0 {
			l.open(1)
			l.chunk([]string{"k"}, keyless...)
		}
	}
	l.commit(change(), change(), change()).mark()
	var rows []string
	for key, v := range keyed {
		rows = append(rows, key+"="+v)
	}
	for _, r := range keyless {
		rows = append(rows, fmt.Sprint("k/", r.id, "=k"))
	}
	return rows
}

func show(table *unbottle.Table, r unbottle.Row) string {
	return table.Name + "/" + r.Value("id").Text + "=" + r.Value("v").Text
}

// inserted returns the rows of a consumer's first transaction, by Seq.
func inserted(t *testing.T, l *testLog, config consumer.Config) map[int64]string {
	txn, err, _ := l.read(config).next()
	require.NoError(t, err)
	var runs [2]map[int64]string
	for i := range runs {
		runs[i] = map[int64]string{}
		var tables []string
		for c, err := range txn.Changes() {
			require.NoError(t, err)
			if c.Op == unbottle.Insert {
				require.NotContains(t, runs[i], c.Seq)
				require.Contains(t, txn.Replaces, c.Table)
				runs[i][c.Seq] = show(c.Table, c.After)
				tables = append(tables, c.Table.Name)
			}
		}
		if tables = slices.Compact(tables); !l.single {
			require.Len(t, tables, len(slices.Compact(slices.Sorted(slices.Values(tables)))), "a table's rows are contiguous")
		}
	}
	require.Equal(t, runs[0], runs[1])
	return runs[0]
}

// preloaded folds a Source's records as a mirror would, a few marks at a time.
func preloaded(t *testing.T, source preload.Source, listing preload.Listing) (rows []string) {
	values, counts := content{}, map[string]int{}
	for after := int64(-1); after < listing.Mark; after += 7 {
		for record, err := range source.Records(bounded(t), listing.Backfills, after, min(after+7, listing.Mark)) {
			require.NoError(t, err)
			table := record.Backfill.Table
			key := table.Name + "/" + record.Row.Value("id").Text
			switch {
			case record.Op == preload.Empty:
				maps.DeleteFunc(counts, func(key string, _ int) bool { return key[:1] == table.Name })
			case record.Op == preload.Remove && table.Name == "k":
				counts[key]--
			case record.Op == preload.Remove:
				delete(counts, key)
			case table.Name == "k":
				counts[key], values[key] = counts[key]+1, "k"
			default:
				counts[key], values[key] = 1, cmp.Or(record.Row.Value("v").Text, values[key])
			}
		}
	}
	for key, count := range counts {
		rows = append(rows, slices.Repeat([]string{key + "=" + values[key]}, count)...)
	}
	return rows
}

func TestBackfillsGiveTheSameRowsToEverySubscription(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l := newCluster(t)
			l.single = seed%2 == 1
			l.create(1)
			want := writeHistory(l, rand.New(rand.NewPCG(seed, 0)))

			early := l.consumer(consumer.Config{OpenEarly: true})
			source := preload.Of(early)
			open, err := source.Open(bounded(t))
			require.NoError(t, err)
			require.ElementsMatch(t, want, preloaded(t, source, open))

			end := l.end(nil)
			txn, err, _ := read(t, early.Transactions(bounded(t))).next()
			require.NoError(t, err)
			for _, source := range []preload.Source{source, preload.Of(l.consumer(consumer.Config{}))} {
				ended, err := source.EndedBy(bounded(t), txn.Position)
				require.NoError(t, err)
				require.Equal(t, preload.Listing{Mark: end.At, Backfills: open.Backfills}, ended)
			}

			all := inserted(t, l, consumer.Config{})
			require.ElementsMatch(t, want, slices.Collect(maps.Values(all)))
			for _, parts := range [][]consumer.Config{
				{{Tables: []string{"b"}}, {Tables: []string{"a", "k"}}},
				{{Shard: consumer.Shard{Index: 0, Count: 2}}, {Shard: consumer.Shard{Index: 1, Count: 2}}},
			} {
				first, second := inserted(t, l, parts[0]), inserted(t, l, parts[1])
				require.Len(t, all, len(first)+len(second))
				maps.Copy(first, second)
				require.Equal(t, all, first)
			}
		})
	}
}

func TestFreshSnapshotIsAskedForOnceAndOnlyWithNoPosition(t *testing.T) {
	l := newLog(t)
	requests := func() int64 {
		_, end, err := l.client.Bounds(t.Context(), kafkaio.Partition{Topic: wire.RequestsTopic(namespace)})
		require.NoError(t, err)
		return end
	}
	first := l.read(consumer.Config{}).expect(firstSnapshot).Position
	l.commit(ins("a", 2)).mark()
	c := l.consumer(consumer.Config{Start: consumer.FromFreshSnapshot()})
	resumed := read(t, c.Follow(bounded(t), first))
	resumed.expect("100 +a2")
	resumed.stop()
	require.Zero(t, requests())

	interrupted, interrupt := context.WithCancel(bounded(t))
	ended := make(chan error)
	go func() {
		for _, err := range c.Follow(interrupted, unbottle.Position{}) {
			ended <- err
		}
		close(ended)
	}()
	require.Eventually(t, func() bool { return requests() == 1 }, timeout, 5*time.Millisecond)
	l.snapshot([]string{"a", "b"}, restated) // it was begun before the request
	l.state.NextRequest, l.state.Restating = 1, true
	l.begin("a", "b")
	interrupt()
	require.ErrorIs(t, <-ended, context.Canceled)
	require.NoError(t, <-ended)
	l.chunk(nil, ins("a", 1), ins("a", 2))
	l.state.Restating = false
	l.end(restated)
	read(t, c.Follow(bounded(t), unbottle.Position{})).expect("110 replaces:a replaces:b !a !b +a1 +a2")
	require.EqualValues(t, 1, requests())
}

func TestFreshSnapshotNamesThePermissionThatItLacks(t *testing.T) {
	l := newLog(t)
	l.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: wire.RequestsTopic(namespace), Err: kerr.TopicAuthorizationFailed, Count: 1})
	err := l.read(consumer.Config{Start: consumer.FromFreshSnapshot()}).fails("the Write permission on topic shop._requests")
	require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
}

func TestBackfillExpiresWithItsOldestMarkOrRecord(t *testing.T) {
	for _, topic := range []string{wire.MarksTopic(namespace), "shop.public.a"} {
		l := newLog(t)
		l.begin("a", "b")
		chunk := l.chunk(nil, ins("a", 3))
		l.end(restated)
		var trim kadm.Offsets
		trim.AddOffset(topic, 0, map[bool]int64{true: chunk.At + 1, false: 1}[topic == wire.MarksTopic(namespace)], -1)
		_, err := kadm.NewClient(l.client.Client).DeleteRecords(t.Context(), trim)
		require.NoError(t, err)

		c := l.consumer(consumer.Config{})
		txn, err, _ := read(t, c.Transactions(bounded(t))).next()
		require.NoError(t, err)
		_, err = describe(txn)
		require.ErrorIs(t, err, unbottle.ErrPositionExpired, topic)
	}
}

func TestBackfillIsFetchedOnlyIfItsChangesAreRead(t *testing.T) {
	l := newLog(t)
	l.begin("a", "b")
	l.commit(ins("a", 4)).mark()
	l.chunk(nil, ins("a", 3), ins("b", 1))
	l.end(restated)
	c := l.consumer(consumer.Config{})
	txn, err, _ := read(t, c.Transactions(bounded(t))).next()
	require.NoError(t, err)
	status, err := c.Status(bounded(t))
	require.NoError(t, err)
	require.Zero(t, status.Bytes)
	_, err = describe(txn)
	require.NoError(t, err)
	status, err = c.Status(bounded(t))
	require.NoError(t, err)
	require.Equal(t, &consumer.SnapshotStatus{Rows: 2, TotalRows: 2}, status.Snapshot)
}

func TestOnlyTheFirstSeedingPrecedesEveryTransaction(t *testing.T) {
	fresh := newCluster(t)
	fresh.create(1)
	for l, first := range map[*testLog]bool{fresh: true, newLog(t): false} {
		l.seeding = true
		l.begin("a")
		l.chunk(nil, ins("a", 1))
		open, err := preload.Of(l.consumer(consumer.Config{OpenEarly: true})).Open(bounded(t))
		require.NoError(t, err)
		require.Equal(t, first, open.Seeding)
	}
}
