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
	// rows is as far as it has got, and shortest the least that was queued after its last page.
	rows     int64
	shortest *int
	// After a failure, the next read waits.
	pause     time.Duration
	notBefore time.Time
}

func (t *table) note(reason string, now time.Time) {
	if t.trouble.reason == "" {
		t.trouble.since = now
	}
	t.trouble.reason, t.trouble.rows = reason, max(t.trouble.rows, t.Progress.Rows)
}

func (t *table) failed(reason string, now time.Time) {
	t.note(reason, now)
	t.trouble.pause = min(max(2*t.trouble.pause, firstPause), maxPause)
	t.trouble.notBefore = now.Add(t.trouble.pause)
}

// finished follows a read's end. After the last page, only a shorter queue is progress.
func (t *table) finished(now time.Time) {
	switch shortest := t.trouble.shortest; {
	case !t.isBusy || !t.Progress.Done():
		t.trouble = trouble{}
	case shortest == nil || t.queue.length < *shortest:
		t.trouble = trouble{shortest: new(t.queue.length)}
	default:
		t.note(reasonHotKeys, now)
	}
}

func (t *table) stalled(now time.Time) bool {
	return t.trouble.reason != "" && now.Sub(t.trouble.since) >= StalledAfter && t.Progress.Rows <= t.trouble.rows
}
