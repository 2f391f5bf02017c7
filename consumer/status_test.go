package consumer_test

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

func status(t testing.TB, c *consumer.Consumer) consumer.Status {
	t.Helper()
	s, err := c.Status(t.Context())
	require.NoError(t, err)
	return s
}

// member is a consumer that ranges in the background.
type member struct {
	*consumer.Consumer
	handled chan string
	ended   chan error
}

func (l *testLog) run(config consumer.Config) *member {
	m, ctx := &member{l.consumer(config), make(chan string, 1000), make(chan error, 1)}, bounded(l.t)
	go func() {
		for txn, err := range m.Transactions(ctx) {
			if err != nil {
				m.ended <- err
				return
			}
			text, _ := describe(txn) // the loop's next error would repeat it
			m.handled <- text
		}
	}()
	return m
}

// await returns whichever of two members handles the next transaction.
func (m *member) await(t *testing.T, other *member, want string) (active, standby *member) {
	t.Helper()
	var got string
	select {
	case got = <-m.handled:
		active, standby = m, other
	case got = <-other.handled:
		active, standby = other, m
	case <-time.After(timeout):
	}
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	return active, standby
}

func TestStatusNamesThePartitionThatHoldsBack(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2), ins("a", 3)).mark()
	m := l.run(consumer.Config{})
	require.NoError(t, m.Wait(bounded(t), l.lsn))

	l.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: l.topicOf("b"), Err: kerr.KafkaStorageError, Count: -1})
	l.commit(ins("b", 1)).mark()
	var s consumer.Status
	testenv.Eventually(t, timeout, "the frontier to be held back", func() bool {
		s = status(t, m.Consumer)
		return s.HeldBackBy != nil
	})
	holder := consumer.PartitionStatus{Topic: l.topicOf("b"), Partition: 1, Watermark: 0x110, LagBytes: 0x10}
	tables := []consumer.TableStatus{{Table: name("a"), Watermark: 0x120}, {Table: name("b"), Watermark: 0x110, LagBytes: 0x10}}
	if *s.HeldBackBy != holder || len(s.Partitions) != 6 || s.Partitions[4] != holder || !reflect.DeepEqual(s.Tables, tables) ||
		s.Head != 0x120 || s.Frontier != 0x110 || s.LagBytes != 0x10 || s.LagSeconds <= 0 ||
		s.Transactions != 2 || s.Changes != 5 || s.Bytes == 0 || !s.Active {
		t.Errorf("got %+v", s)
	}
}

func TestStatusFollowsASnapshot(t *testing.T) {
	l := newLog(t)
	l.idle()
	c := l.consumer(consumer.Config{})
	txn, err, _ := read(t, c.Transactions(bounded(t))).next()
	require.NoError(t, err)
	for _, rows := range []int64{0, 1} {
		if s := status(t, c); *s.Snapshot != (consumer.SnapshotStatus{Rows: rows, TotalRows: 1}) || s.Frontier != 0 || s.LagBytes != 0x10 {
			t.Errorf("got %+v with %+v", s, s.Snapshot)
		}
		_, err := describe(txn)
		require.NoError(t, err)
	}
}

func TestWait(t *testing.T) {
	l := newLog(t)
	c := l.consumer(consumer.Config{})
	r := read(t, c.Follow(bounded(t), unbottle.Position{}))
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	check := func(lsn unbottle.LSN, want error) {
		t.Helper()
		if err := c.Wait(expired, lsn); !errors.Is(err, want) {
			t.Errorf("waiting for %s: got %v, want %v", lsn, err, want)
		}
	}
	l.commit(ins("a", 2)).mark()
	l.stale = []unbottle.TableName{name("a")}
	l.idle()
	l.stale = nil
	l.snapshot([]string{"a"}, nil)
	l.idle()
	l.idle()

	// Each expect finishes the transaction before it, and leaves its own unfinished.
	r.expect(firstSnapshot)
	check(0, context.Canceled)
	r.expect("100 +a2")
	check(0x100, nil)
	check(0x101, context.Canceled)
	r.expect("idle 120 stale:a")
	check(0x110, nil)
	r.expect("120 replaces:a !a")
	check(0x110, context.Canceled)
	r.expect("idle 130", "idle 140")
	check(0x130, nil)
}
