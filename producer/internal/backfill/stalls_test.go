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

// step makes the next read, while rows with large values are updated or get new keys.
func step(t *testing.T, rules *backfill.Backfills, now time.Time, commit *unbottle.LSN, updates int, fresh bool) *backfill.Read {
	read := next(t, rules, now)
	rules.Started(read, backfill.View{Files: "f", Pages: 1000}, now)
	for range updates {
		*commit++
		change := backfill.Change{Commit: *commit, After: (&values{commit.String(), "new"}).row(), Insert: fresh}
		require.NoError(t, rules.Changed(name, change, func() time.Time { return now }))
	}
	rules.Fetched(read, 1)
	rules.Finish(read, now)
	return read
}

func inMemory(keys []byte) (func() ([]byte, error), error) {
	return func() ([]byte, error) { return keys, nil }, nil
}

func TestUpdatesThatOutrunTheReadsEndWithThePages(t *testing.T) {
	rules, now, commit := backfill.New(limits, inMemory), time.Time{}, unbottle.LSN(0)
	rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true})
	for ; !rules.Complete(name); now = now.Add(time.Second) {
		require.Less(t, now.Sub(time.Time{}), 2*time.Minute)
		require.Empty(t, rules.Stalled(now))
		step(t, rules, now, &commit, 2*limits.BatchKeys, false)
	}
}

func TestNewKeysThatOutrunTheReadsAreReported(t *testing.T) {
	rules, now, commit := backfill.New(limits, inMemory), time.Time{}, unbottle.LSN(0)
	rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true})
	for ; len(rules.Stalled(now)) == 0; now = now.Add(time.Second) {
		require.Less(t, now.Sub(time.Time{}), time.Minute)
		step(t, rules, now, &commit, 2*limits.BatchKeys, true)
	}
	require.True(t, rules.Progress(name).Done())
}

func TestATableThatWaitsItsTurnDoesNotHoldTheSlot(t *testing.T) {
	for how, progress := range map[string]wire.Progress{"unread": {}, "half read": {Files: "f", NextPage: 5, Pages: 10}} {
		rules, commit := backfill.New(limits, inMemory), unbottle.LSN(0)
		rules.Open(backfill.Table{Name: unbottle.TableName{Name: "urgent"}, Key: []int{0}, ByPages: true})
		rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true, Progress: progress})
		step(t, rules, time.Time{}, &commit, 1, false)
		step(t, rules, time.Time{}, &commit, 0, false)
		require.EqualValues(t, 100, rules.Unconfirmed(100), how)
	}
}

func TestKeysDoNotWaitForAWholeRead(t *testing.T) {
	one := limits
	one.Readers = 1
	rules, commit := backfill.New(one, inMemory), unbottle.LSN(0)
	rules.Open(backfill.Table{Name: name, Key: []int{0}})
	whole := next(t, rules, time.Time{})
	rules.Started(whole, backfill.View{Files: "f"}, time.Time{})
	require.NoError(t, rules.Changed(name, backfill.Change{Commit: 1, After: (&values{"k", "new"}).row()}, time.Now))
	require.Len(t, step(t, rules, time.Time{}, &commit, 0, false).Keys, 1)
	require.EqualValues(t, 100, rules.Unconfirmed(100))
}

func TestATableWithManyLeavesGetsOneReadAtATime(t *testing.T) {
	for leaves, want := range map[int]bool{10: true, 1000: false} {
		rules, commit := backfill.New(limits, nil), unbottle.LSN(0)
		rules.Open(backfill.Table{Name: name, Key: []int{0}, ByPages: true, Leaves: leaves})
		step(t, rules, time.Time{}, &commit, 0, false)
		require.NotNil(t, next(t, rules, time.Time{}))
		require.Equal(t, want, next(t, rules, time.Time{}) != nil)
	}
}

func TestAWholeReadThatGetsFurtherThanEverIsNotStalled(t *testing.T) {
	rules, now := backfill.New(limits, nil), time.Time{}
	rules.Open(backfill.Table{Name: name})
	attempt := func(rows int) *backfill.Read {
		now = now.Add(time.Minute)
		read := next(t, rules, now)
		rules.Started(read, backfill.View{Files: "f"}, now)
		for range rows {
			read.Place((&values{"a", "b", "c"}).row())
		}
		return read
	}
	rules.Failed(attempt(2), "it gave way", now)
	read := attempt(2)
	require.Len(t, rules.Stalled(now), 1)
	read.Place((&values{"a", "b", "c"}).row())
	require.Empty(t, rules.Stalled(now))
}
