package backfill_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/backfill"
)

var limits = backfill.Limits{Readers: 2, ChunkBytes: 1 << 20, WaitingBytes: 4 << 20, WindowBytes: 1 << 20, BatchKeys: 100}

func next(t *testing.T, rules *backfill.Backfills, now time.Time) *backfill.Read {
	read, err := rules.Next(now, func(table unbottle.TableName) int { return len(table.Schema) })
	require.NoError(t, err)
	return read
}

// rounds reads one row's key again and again, with a change during each read.
func rounds(t *testing.T, during backfill.Change) (*backfill.Backfills, time.Time) {
	rules, now := backfill.New(limits, nil), time.Time{}
	rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true, Progress: wire.Progress{Files: "f"}})
	require.NoError(t, rules.Repeated(name, 1, (&values{"k"}).row()[:1]))
	for ; now.Sub(time.Time{}) < time.Minute && !rules.Complete(name); now = now.Add(time.Second) {
		read := next(t, rules, now)
		rules.Started(read, backfill.View{}, now)
		require.NoError(t, rules.Changed(name, during, func() time.Time { return now }))
		rules.Fetched(read, 10)
		read.Place((&values{"k", "old", "large"}).row())
		rules.Finish(read, now)
	}
	return rules, now
}

func TestARowThatIsUpdatedAllTheTimeIsReadOnce(t *testing.T) {
	rules, now := rounds(t, backfill.Change{After: (&values{"k", "new"}).row()})
	require.True(t, rules.Complete(name))
	require.Equal(t, time.Second, now.Sub(time.Time{}))
}

func TestAKeyThatChangesAllTheTimeIsReported(t *testing.T) {
	rules, now := rounds(t, backfill.Change{Before: (&values{"other"}).row(), After: (&values{"k", "new"}).row()})
	require.False(t, rules.Complete(name))
	require.Len(t, rules.Stalled(now), 1)
	require.Contains(t, rules.Stalled(now)[0].Reason, "REPLICA IDENTITY FULL")
}

func TestReadsAimAtTheirSize(t *testing.T) {
	for bytesPerPage, want := range map[int64]int64{0: 128, 8 << 10: 128, 128 << 10: 8, 64 << 20: 1} {
		rules := backfill.New(limits, nil)
		rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true})
		var read *backfill.Read
		for range 5 {
			read = next(t, rules, time.Time{})
			rules.Started(read, backfill.View{Files: "f", Pages: 1 << 20}, time.Time{})
			rules.Fetched(read, (read.End-read.First)*bytesPerPage)
			rules.Finish(read, time.Time{})
		}
		require.Equal(t, want, read.End-read.First, "with %d bytes a page", bytesPerPage)
	}
}

func TestKeylessTablesLeaveAReaderForTheMostUrgent(t *testing.T) {
	rules := backfill.New(limits, nil)
	rules.Open(backfill.Table{Name: unbottle.TableName{Schema: "late"}, Key: []int{0}, ByPages: true})
	rules.Open(backfill.Table{Name: unbottle.TableName{Name: "keyless 1"}})
	rules.Open(backfill.Table{Name: unbottle.TableName{Name: "keyless 2"}})
	rules.Open(backfill.Table{Name: unbottle.TableName{Name: "urgent"}, Key: []int{0}, ByPages: true})
	require.Equal(t, "keyless 1", next(t, rules, time.Time{}).Table.Name)
	require.Equal(t, "urgent", next(t, rules, time.Time{}).Table.Name)
	require.Nil(t, next(t, rules, time.Time{}))
}
