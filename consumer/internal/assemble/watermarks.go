package assemble

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/watermark"
)

// marksPartition stands in the tracker for the marks themselves. Its watermark is
// where the newest one ends. A table's partition is tracked only while it has
// unread runs, so an idle one follows the marks and needs no read.
var marksPartition = watermark.Partition{Topic: "_marks"}

func (a *Assembler) resetWatermarks(lsn unbottle.LSN) {
	a.watermarks = watermark.New(lsn, marksPartition)
	a.reported = nil
}

func (a *Assembler) advanceMarks(lsn unbottle.LSN) {
	a.watermarks.Advance(marksPartition, lsn)
	a.reported = nil
}

// updateWatermark puts a partition's watermark where the mark of its first
// unread run begins.
func (a *Assembler) updateWatermark(p watermark.Partition) {
	if span, ok := a.unread.Next(p); ok {
		a.watermarks.Advance(p, span.Mark.From)
	} else {
		a.watermarks.Remove(p)
	}
	a.reported = nil
}

// Report is an Assembler's progress at one moment. It never changes, so other
// goroutines may read it.
type Report struct {
	Watermarks *Watermarks
	// State is the newest among the marks that were added, or nil.
	State                       *wire.State
	BufferedBytes, SpilledBytes int64
}

// Watermarks says how far the partitions have been read.
type Watermarks struct {
	Frontier unbottle.LSN
	// HeldBackBy is the partition that the frontier waits for, or zero.
	HeldBackBy watermark.Partition
	// Idle is the watermark of a partition with nothing unread.
	Idle unbottle.LSN

	behind []partitionWatermark // a slice, which is quicker to make than a map
}

type partitionWatermark struct {
	partition watermark.Partition
	lsn       unbottle.LSN
}

// Behind returns the watermarks of the partitions that have something unread.
func (w *Watermarks) Behind() map[watermark.Partition]unbottle.LSN {
	behind := make(map[watermark.Partition]unbottle.LSN, len(w.behind))
	for _, entry := range w.behind {
		behind[entry.partition] = entry.lsn
	}
	return behind
}

// Report returns the present progress. It is cheap unless a watermark has moved.
func (a *Assembler) Report() Report {
	if a.reported == nil {
		a.reported = a.copyWatermarks()
	}
	memory, spilled := a.buffer.Size()
	return Report{a.reported, a.state, memory, spilled}
}

func (a *Assembler) copyWatermarks() *Watermarks {
	w := &Watermarks{Frontier: a.watermarks.Frontier(), behind: make([]partitionWatermark, 0, a.unread.Partitions())}
	if slowest, _ := a.watermarks.Slowest(); slowest != marksPartition {
		w.HeldBackBy = slowest
	}
	for p, lsn := range a.watermarks.All() {
		if p == marksPartition {
			w.Idle = lsn
		} else {
			w.behind = append(w.behind, partitionWatermark{p, lsn})
		}
	}
	return w
}
