package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/wire"
)

func TestWaitingForStaleTables(t *testing.T) {
	l := newLog(t)
	l.commit(ins("b", 2)).mark()
	l.stale = []unbottle.TableName{name("a")}
	l.commit(ins("a", 3), ins("b", 4)).commit(ins("b", 5)).mark()
	l.idle()
	l.stale = nil
	l.snapshot([]string{"a"}, nil, ins("a", 3))
	l.commit(ins("a", 6)).mark()

	const merged = "140 replaces:a +b4 +b5 !a +a3"
	c := l.consumer(consumer.Config{OnStale: consumer.StaleWait})
	r := read(t, c.Transactions(bounded(t)))
	before := r.expect(firstSnapshot, "100 +b2").Position
	txn := r.expect(merged)
	require.Equal(t, unbottle.Merged, txn.Kind())
	require.Equal(t, before, c.Position(), "the position while the merged transaction is not handled")
	keys := map[string]bool{}
	for change, err := range txn.Changes() {
		require.NoError(t, err)
		keys[txn.IdempotencyKey(change)] = true
	}
	require.Len(t, keys, 4)
	r.expect("140 +a6")

	l.read(consumer.Config{OnStale: consumer.StaleWait, Start: consumer.FromPosition(before)}).expect(merged)
	l.read(consumer.Config{OnStale: consumer.StaleWait, Start: consumer.FromPosition(txn.Position)}).expect("140 +a6")
	l.read(consumer.Config{OnStale: consumer.StaleWait, Tables: []string{"b"}, Start: consumer.FromPosition(before)}).expect("110 +b4", "120 +b5")
	failing := l.read(consumer.Config{OnStale: consumer.StaleFail})
	failing.expect(firstSnapshot, "100 +b2")
	require.ErrorIs(t, failing.fails("public.a"), unbottle.ErrStale)
}

func TestAMergedTransactionRemovesOnlyWhatStaysAway(t *testing.T) {
	l := newLog(t)
	l.commit(ins("c", 2)).mark()
	l.stale = []unbottle.TableName{name("a")}
	l.forget("b")
	l.forget("c")
	l.idle()
	l.snapshot(nil, func(s *wire.Snapshot) { s.Removed = []unbottle.TableName{name("b"), name("c")} })
	l.commit(ins("b", 3)).mark()
	l.stale = nil
	l.snapshot([]string{"a"}, nil)
	l.read(consumer.Config{OnStale: consumer.StaleWait}).expect(firstSnapshot, "100 +c2", "130 replaces:a removes:c +b3 !a")
}
