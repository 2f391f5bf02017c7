package pgsource

// When a backlog is worth reading in bulk, and how much of it at once. It does no I/O.

import (
	"time"

	"github.com/unbottle/unbottle"
)

// thresholds say which backlogs are read in bulk.
type thresholds struct {
	// sampleFor is how long a backlog is streamed between two thoughts of a bulk read.
	sampleFor time.Duration
	// Below busyRate messages a second, the WAL sender's sends are not what takes the time.
	busyRate float64
	// leastSpan is the WAL that pays for a new connection and two starts of decoding.
	leastSpan int64
	// tempBytes is how large the source's temporary files may get.
	tempBytes int64
}

var defaultThresholds = thresholds{sampleFor: 100 * time.Millisecond, busyRate: 20_000, leastSpan: 24 << 20, tempBytes: 1 << 30}

const (
	// mostSpan bounds the silence before a read's first row.
	mostSpan = 2 << 30
	// bulkTime is how long a read should last, since it holds a snapshot.
	bulkTime = 20 * time.Second
	// rowOverhead is what a message takes in the temporary file beside its own bytes.
	rowOverhead = 32
)

// stretch is whole transactions that were read one after another, and is taken for a
// sample of those to come.
type stretch struct {
	began           time.Time
	from, to        unbottle.LSN
	messages, bytes int64
}

// bulkRead ends at a position or after a count of messages, with the transaction in hand.
type bulkRead struct {
	to       unbottle.LSN
	messages int64
}

func (s stretch) rate(now time.Time) float64 { return float64(s.messages) / now.Sub(s.began).Seconds() }

// plan returns the read that should follow the stretch, if streaming would be slower.
func (t thresholds) plan(s stretch, now time.Time, slot *Slot, confirmed unbottle.LSN) (read bulkRead, worthIt bool) {
	if s.messages == 0 || s.rate(now) < t.busyRate {
		return read, false
	}
	read.to = min(slot.walEnd(), s.to+mostSpan)
	read.messages = min(int64(s.rate(now)*bulkTime.Seconds()), t.tempBytes/2/(s.bytes/s.messages+rowOverhead))
	span := min(int64(read.to-s.to), read.messages*int64(s.to-s.from)/s.messages)

	// Each read decodes again from the slot's restart_lsn, which a long transaction holds
	// back, and sends again all that is not confirmed.
	decodedAgain := slot.RetainedBytes - int64(slot.walEnd()-s.to)
	sentAgain := int64(s.to - max(slot.Confirmed, confirmed))
	return read, span >= t.leastSpan && decodedAgain <= 2*span && sentAgain <= span/2
}

// advancesSafely reports whether a server_version_num is of May 2025 or later. Before that,
// pg_replication_slot_advance could let vacuum remove catalog rows that decoding still needs.
func advancesSafely(version int) bool {
	leastMinor := map[int]int{14: 18, 15: 13, 16: 9, 17: 5}
	return version%10_000 >= leastMinor[version/10_000]
}
