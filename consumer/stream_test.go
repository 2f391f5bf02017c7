package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestWholeTransactionsInOrder(t *testing.T) {
	l := newLog(t)
	l.commit(ins("b", 2), ins("a", 2), row{'u', "a", 1, "y"}).commit(row{op: 'd', table: "b", id: 2}).mark()
	r := l.read(consumer.Config{})
	snapshot := r.expect(firstSnapshot)
	txn := r.expect("100 +b2 +a2 ~a1>1")
	if txn.XID != 0x100 || txn.Time.Sub(epoch0).Seconds() != 0x100 || snapshot.Position.Compare(txn.Position) >= 0 {
		t.Errorf("got %+v after %+v", txn, snapshot)
	}
	for change, err := range txn.Changes() {
		require.NoError(t, err)
		if !slices.Contains(snapshot.Replaces, change.Table) {
			t.Errorf("%s has a new *Table though its shape is the same", change.Table)
		}
	}
	r.expect("110 -b2")
	if _, err := describe(txn); err == nil {
		t.Error("a transaction's changes could be read after the next one came")
	}

	l.commit(ins("new", 1), row{'D', "a", 1, ""}, row{'C', "a", 5, "x"}, row{op: 't', table: "b"}).mark()
	r.expect("120 +new1 ~a1>5 !b")
}

// One random history must come out the same whatever the layout, the budget,
// the debris between runs and the position that a consumer resumes at.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := newCluster(t, kfake.NumBrokers(1+int(seed%3)))
			l.partitions, l.single = 1+random.Int32N(7), seed%2 == 1
			l.create(1)
			l.snapshot([]string{"a", "b"}, nil, ins("a", 1))
			want := []string{firstSnapshot}
			for range 40 {
				rows := make([]row, 1+random.IntN(1<<random.IntN(10)))
				text := fmt.Sprintf("%X", uint64(l.lsn))
				for i := range rows {
					rows[i] = row{'c', string(rune('a' + random.IntN(3))), random.IntN(1000), strings.Repeat("v", random.IntN(2000))}
					text += fmt.Sprint(" +", rows[i].table, rows[i].id)
				}
				if want = append(want, text); random.IntN(3) > 0 {
					l.commit(rows...).mark()
				} else {
					l.commit(rows...)
				}
				if random.IntN(8) == 0 { // a producer dies between its rows and their mark
					lsn := l.mark().To
					l.commit(rows...)
					l.pending = append(l.pending, &kgo.Record{Topic: l.topicOf("a"), Value: []byte("a stranger's")})
					l.flush()
					_, err := l.client.Append(t.Context(), wire.MarksTopic(namespace), nil, []byte(`{"version":1,"at":0}`))
					require.NoError(t, err)
					l.lsn = lsn
					l.open(1)
				}
			}
			l.mark()
			c := l.consumer(consumer.Config{MemoryBytes: 1 << (18 + random.IntN(3)), SpillDir: t.TempDir()})
			for from := (unbottle.Position{}); len(want) > 0; {
				n := min(len(want), 1+random.IntN(20))
				r := read(t, func(yield func(*unbottle.Transaction, error) bool) {
					c.Follow(bounded(t), from)(func(txn *unbottle.Transaction, err error) bool {
						return err == nil && txn.Idle || yield(txn, err)
					})
				})
				from, want = r.expect(want[:n]...).Position, want[n:]
				r.stop()
			}
		})
	}
}

func TestLargeTransactionSpills(t *testing.T) {
	const budget = 256 << 10
	l := newLog(t)
	rows, want := make([]row, 20_000), []byte("100")
	for i := range rows {
		rows[i], want = row{'c', "a", i, strings.Repeat("v", 100)}, fmt.Append(want, " +a", i)
	}
	l.commit(rows...).mark()
	l.commit(ins("b", 1)).mark()
	c := l.consumer(consumer.Config{MemoryBytes: budget, SpillDir: t.TempDir()})
	r := read(t, c.Transactions(bounded(t)))
	r.expect(firstSnapshot, string(want))
	if s := status(t, c); s.SpilledBytes < 4*budget || s.BufferedBytes > 2*budget {
		t.Errorf("%d bytes are in memory and %d on disk", s.BufferedBytes, s.SpilledBytes)
	}
	r.expect("110 +b1")
	if s := status(t, c); s.SpilledBytes != 0 {
		t.Errorf("%d bytes are still on disk", s.SpilledBytes)
	}

	r = l.read(consumer.Config{MemoryBytes: budget, SpillDir: t.TempDir() + "/missing"})
	r.expect(firstSnapshot)
	_ = r.fails("spill directory")
}

func TestSlowConsumerStopsReadingAhead(t *testing.T) {
	const budget, marks = 256 << 10, 100
	l := newLog(t)
	for i := range marks {
		l.commit(row{'c', "a", i, strings.Repeat("v", 40<<10)}).mark()
	}
	c := l.consumer(consumer.Config{MemoryBytes: budget})
	r := read(t, c.Transactions(bounded(t)))
	r.expect(firstSnapshot)
	for i := range marks {
		r.expect(fmt.Sprintf("%X +a%d", 0x100+i*0x10, i))
		if s := status(t, c); s.BufferedBytes+s.SpilledBytes > 2*budget {
			t.Fatalf("%d bytes are in memory and %d on disk", s.BufferedBytes, s.SpilledBytes)
		}
	}
}

func TestRangingAgainRepeatsOnlyWhatWasLeft(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).commit(ins("a", 3)).mark()
	c := l.consumer(consumer.Config{})
	r := read(t, c.Transactions(bounded(t)))
	r.expect(firstSnapshot, "100 +a2", "110 +a3")
	_ = read(t, c.Transactions(bounded(t))).fails("another loop")
	r.stop()

	ctx, cancel := context.WithCancel(bounded(t))
	r = read(t, c.Transactions(ctx))
	r.expect("110 +a3")
	cancel()
	if err := r.fails(""); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	l.commit(ins("a", 4)).mark()
	read(t, c.Transactions(bounded(t))).expect("120 +a4")
}

func TestSnapshots(t *testing.T) {
	l := newLog(t)
	running := read(t, l.consumer(consumer.Config{}).Follow(bounded(t), unbottle.Position{}))
	running.expect(firstSnapshot)

	l.stale = []unbottle.TableName{name("b")}
	l.commit(ins("a", 2)).mark()
	l.idle()
	l.stale = nil
	l.snapshot([]string{"b"}, nil, ins("b", 7))
	running.expect("100 stale:b +a2", "idle 120 stale:b", "120 replaces:b !b +b7")

	l.snapshot([]string{"a", "b"}, restated, ins("a", 1), ins("a", 2), ins("b", 7))
	l.read(consumer.Config{}).expect("120 replaces:a replaces:b !a !b +a1 +a2 +b7")
	running.expect("idle 120")

	l.forget("b")
	l.snapshot(nil, func(s *wire.Snapshot) { s.Removed = []unbottle.TableName{name("b")} })
	running.expect("120 removes:b")

	l.commit(ins("a", 3)).mark()
	l.lsn = 0x50 // seeded anew from a source that was restored
	l.snapshot([]string{"a"}, nil, ins("a", 9))
	l.commit(ins("a", 10)).mark()
	running.expect("120 +a3")
	txn := running.expect("50 replaces:a !a +a9")
	if again, err := describe(txn); err != nil || again != "50 replaces:a !a +a9" {
		t.Errorf("a second reading gave %q, %v", again, err)
	}
	running.expect("50 +a10")
	l.read(consumer.Config{Start: consumer.FromPosition(txn.Position)}).expect("50 +a10")
}

func TestSubset(t *testing.T) {
	for _, single := range []bool{false, true} {
		l := newCluster(t)
		l.single = single
		l.create(1)
		l.snapshot([]string{"a", "b"}, nil, ins("a", 1), ins("b", 1))
		l.stale = []unbottle.TableName{name("a")}
		l.commit(ins("a", 2), ins("b", 2), ins("a", 3)).commit(ins("a", 4)).mark()
		l.commit(ins("a", 5)).mark()
		l.snapshot([]string{"a"}, nil)
		if !single { // which shows that it is never fetched
			require.NoError(t, l.client.DeleteTopics(t.Context(), l.topicOf("a")))
		}
		r := read(t, l.consumer(consumer.Config{Tables: []string{"B"}}).Follow(bounded(t), unbottle.Position{}))
		r.expect("100 replaces:b !b +b1", "100 +b2", "idle 130", "idle 130")
	}
}

func TestShards(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 3), ins("a", 4), row{op: 't', table: "a"}, ins("a", 6), ins("a", 7))
	l.commit(row{'D', "a", 6, ""}, row{'C', "a", 9, "x"}, row{'D', "a", 9, ""}, row{'C', "a", 10, "x"}).mark()
	for index, want := range [][]string{
		{"100 replaces:a replaces:b !a !b", "100 +a3 !a +a6", "110 ~a6>9 -a9"},
		{firstSnapshot, "100 +a4 !a +a7", "110 +a10"},
		{"100 replaces:a replaces:b !a !b", "100 !a"},
	} {
		last := l.read(consumer.Config{Shard: consumer.Shard{Index: index, Count: 3}}).expect(want...)
		if last.Position.LSN() != l.lsn {
			t.Errorf("shard %d is at %s, want %s", index, last.Position.LSN(), l.lsn)
		}
	}
}

func TestOldRowsAreCheckedOnEveryChange(t *testing.T) {
	l := newCluster(t)
	l.full = true
	l.create(1)
	l.snapshot([]string{"a"}, nil)
	r := l.read(consumer.Config{RequireOldRows: []string{"a"}})
	l.commit(row{'d', "a", 1, "x"})
	l.full = false
	l.forget("a")
	l.commit(ins("a", 2)).commit(row{'d', "a", 2, "x"}).mark()
	r.expect("100 replaces:a !a", "100 -a1", "110 +a2")
	txn, err, _ := r.next()
	require.NoError(t, err)
	if text, err := describe(txn); err == nil {
		t.Errorf("got %s", text)
	}
	_ = r.fails("ALTER TABLE public.a REPLICA IDENTITY FULL")
}

func TestOutageIsRiddenOutAndCounted(t *testing.T) {
	l := newLog(t)
	c := l.consumer(consumer.Config{})
	r := read(t, c.Transactions(bounded(t)))
	r.expect(firstSnapshot)
	l.commit(ins("a", 2)).mark()
	r.expect("100 +a2")

	outage, restore := context.WithCancel(t.Context())
	l.cluster.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		l.cluster.KeepControl()
		return nil, errors.New("the connection is cut"), outage.Err() == nil
	})
	l.commit(ins("a", 3)).mark()
	testenv.Eventually(t, timeout, "retries to be counted while Kafka is away", func() bool {
		s, err := c.Status(t.Context())
		return err != nil && s.Retries > 0 && s.Transactions == 1 && s.Head >= 0x110
	})
	restore()
	r.expect("110 +a3")
}
