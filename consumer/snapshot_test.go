package consumer_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

func TestASnapshotKeepsItsOrderUnlessThatTakesTooMuchMemory(t *testing.T) {
	t.Parallel()
	const count = 48
	l := newLog(t)
	var rows []row
	for id := range count {
		rows = append(rows, row{'c', "a", id, strings.Repeat("v", 20<<10)})
	}
	l.snapshot([]string{"a", "b"}, nil, rows...)
	for budget, ordered := range map[int64]bool{32 << 20: true, 256 << 10: false} {
		var seqs []int64
		for txn, err := range l.consumer(consumer.Config{MemoryBytes: budget}).Transactions(bounded(t)) {
			require.NoError(t, err)
			for change, err := range txn.Changes() {
				if require.NoError(t, err); change.Op == unbottle.Insert {
					seqs = append(seqs, change.Seq)
				}
			}
			break
		}
		if slices.IsSorted(seqs) != ordered || len(slices.Compact(slices.Sorted(slices.Values(seqs)))) != count || len(seqs) != count {
			t.Errorf("with a budget of %d, the rows came as %v", budget, seqs)
		}
	}
}
