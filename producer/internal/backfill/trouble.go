package backfill

import "time"

// StalledAfter is how long a table's trouble may last before it is reported.
const StalledAfter = 5 * time.Second

const (
	firstPause = 50 * time.Millisecond
	maxPause   = 5 * time.Second
)

const (
	reasonHotKeys = "the keys of rows with large values change faster than those rows can be read again: " +
		"set REPLICA IDENTITY FULL on the table, or pause those updates for a moment"
	reasonWindow = "more of it changes during one read than fits in memory: let the producer catch up, or pause its bulk writes; " +
		"a primary key, and SELECT on the whole table, make the reads short"
	reasonRewritten = "it is rewritten faster than it can be read: pause VACUUM FULL, CLUSTER or pg_repack on it"
)

// trouble is what has kept a table from its end, without a break.
type trouble struct {
	reason string
	since  time.Time
	// After a failure, the next read waits.
	pause     time.Duration
	notBefore time.Time
}

func (t *trouble) note(reason string, now time.Time) {
	if t.reason == "" {
		t.since = now
	}
	t.reason = reason
}

func (t *trouble) failed(reason string, now time.Time) {
	t.note(reason, now)
	t.pause = min(max(2*t.pause, firstPause), maxPause)
	t.notBefore = now.Add(t.pause)
}
