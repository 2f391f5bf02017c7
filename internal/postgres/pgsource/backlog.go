package pgsource

// When a backlog is worth reading in bulk, and how much of it at once. It does no I/O.

import (
	"time"

	"github.com/unbottle/unbottle"
)

const (
	// Below this many messages a second, the WAL sender's sends are not what takes the time.
	busyRate = 20_000
	// leastSpan is the WAL that pays for a new connection and two starts of decoding.
	leastSpan = 24 << 20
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
// tempBytes is how large the source's temporary files may get.
func (s stretch) plan(now time.Time, slot *Slot, confirmed unbottle.LSN, tempBytes int64) (read bulkRead, worthIt bool) {
	if s.messages == 0 || s.rate(now) < busyRate {
		return read, false
	}
	walEnd := slot.Confirmed + unbottle.LSN(slot.LagBytes)
	read.to = min(walEnd, s.to+mostSpan)
	read.messages = min(int64(s.rate(now)*bulkTime.Seconds()), tempBytes/2/(s.bytes/s.messages+rowOverhead))
	span := min(int64(read.to-s.to), read.messages*int64(s.to-s.from)/s.messages)

	// Each read decodes again from the slot's restart_lsn, which a long transaction holds
	// back, and sends again all that is not confirmed.
	decodedAgain := slot.RetainedBytes - int64(walEnd-s.to)
	sentAgain := int64(s.to - max(slot.Confirmed, confirmed))
	return read, span >= leastSpan && decodedAgain <= 2*span && sentAgain <= span/2
}
