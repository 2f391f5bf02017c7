// Package assemble turns marks and records into transactions and positions.
//
// Records wait in a [reorder.Buffer], by commit LSN. Marks say what each
// partition holds, which gives it a watermark, and the frontier of the
// watermarks is what releases transactions from the buffer.
//
// The caller repeats these steps:
//
//  1. While [Assembler.WantsMarks], give it the chain's next marks with AddMark,
//     and the error that ends the chain with EndMarks.
//  2. Call [Assembler.Next], and do what the [Ready] says.
//  3. If that is to fetch, read what [Assembler.Unread] lists. Pass each record to
//     AddRecord, each partition's progress to Advance, and a failure to Postpone.
//
// An Assembler has no network, clock, goroutine or lock. Only its buffer touches
// the disk, when a transaction outgrows the budget.
package assemble

import (
	"errors"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
	"github.com/unbottle/unbottle/watermark"
)

const (
	// maxWeight bounds the marks that are held, at about 4 MB.
	maxWeight      = 20_000
	bytesPerWeight = 200
	// lookaheadBytes is how much is buffered beyond the oldest mark. Reassembly is
	// twice as fast while the buffer fits the processor's cache.
	lookaheadBytes = 256 << 10
)

// Start is where in the chain of marks an Assembler begins.
type Start struct {
	Mark *wire.Mark
	// LSN is the first commit to deliver.
	LSN unbottle.LSN
	// Resumed is set if the mark is delivered up to LSN, as a position says.
	Resumed bool
	// AllTables is set if the mark is a snapshot of which even restated tables are due.
	AllTables bool
	// NotBefore drops what comes until something is at least this new.
	NotBefore time.Time
}

// Assembler is one stream's state. It is not safe for concurrent use.
type Assembler struct {
	start        Start
	subscription *subscription.Subscription
	bufferConfig reorder.Config

	marks  []*wire.Mark // those not wholly delivered, oldest first
	weight int          // of marks
	full   bool         // weight has reached its bound, and not yet halved
	// snapshot waits for the marks before it. None after it is taken, since LSNs
	// may start afresh there. A reseeding's first mark may take its place.
	snapshot *wire.Mark
	// ending is the error that follows the marks, which are sound.
	ending error

	// joining has the joining tables of those marks that have any, and records.
	joining     map[*wire.Mark]map[string]bool
	lastJoining struct {
		list []unbottle.TableName
		set  map[string]bool
	}

	unread     runs.Queue
	watermarks *watermark.Tracker
	buffer     *reorder.Buffer[Commit]

	lastCount, lastMessages lastCount

	current *wire.Mark // the last whose delivery has begun
	point   Point      // the last that was handed out
	// resuming and restarting are what the next call of Next does first: report the
	// start, or begin afresh after a snapshot.
	resuming, restarting bool

	state    *wire.State // the newest seen
	reported *Watermarks // nil once it is out of date
}

// New returns an Assembler that wants the marks after start.Mark. The
// subscription must have learnt the state as of that mark.
func New(start Start, subscription *subscription.Subscription, buffer reorder.Config) *Assembler {
	a := &Assembler{start: start, subscription: subscription, bufferConfig: buffer, current: start.Mark, resuming: start.Resumed}
	a.joining = map[*wire.Mark]map[string]bool{}
	a.beginAt(start.LSN)
	if !start.Resumed || start.Mark.Kind == wire.KindStream && start.LSN < start.Mark.To {
		a.AddMark(start.Mark)
	}
	return a
}

func (a *Assembler) beginAt(lsn unbottle.LSN) {
	a.buffer = reorder.New[Commit](a.bufferConfig)
	a.resetWatermarks(lsn)
}

// Close discards what is buffered.
func (a *Assembler) Close() { a.buffer.Close() }

// WantsMarks reports whether AddMark or EndMarks may be called.
func (a *Assembler) WantsMarks() bool {
	return !a.full && a.snapshot == nil && !a.restarting && a.ending == nil
}

// AddMark takes the chain's next mark.
func (a *Assembler) AddMark(mark *wire.Mark) {
	if mark.State != nil {
		a.subscription.Learn(mark.State)
		a.state = mark.State
	}
	if mark.Seeding && !a.subscription.ChangesOnly() { // only the snapshot that ends these needs them
		return
	}
	if mark.Kind == wire.KindSnapshot || mark.To < mark.From {
		a.snapshot = mark
		return
	}
	a.marks = append(a.marks, mark)
	a.addWeight(weigh(mark))
	if mark.Kind == wire.KindChunk { // its rows wait in Kafka for their snapshot
		a.advanceMarks(mark.To)
		return
	}
	wanted := a.subscription.Runs(mark)
	if len(wanted) > 0 && len(mark.Joining) > 0 && !a.subscription.ChangesOnly() {
		a.joining[mark] = a.joiningSet(mark.Joining)
	}
	a.unread.Add(mark, wanted)
	for _, run := range wanted {
		a.updateWatermark(watermark.Partition{Topic: run.Topic, Number: run.Partition})
	}
	a.advanceMarks(mark.To) // last, or the frontier would pass the new runs
}

// joiningSet makes a set anew only when the list has changed, as it seldom does.
func (a *Assembler) joiningSet(tables []unbottle.TableName) map[string]bool {
	if last := &a.lastJoining; !slices.Equal(last.list, tables) {
		last.list, last.set = tables, make(map[string]bool, len(tables))
		for _, table := range tables {
			last.set[table.String()] = true
		}
	}
	return a.lastJoining.set
}

// EndMarks says why no more marks will come. Next returns that error once all
// before it has been delivered.
func (a *Assembler) EndMarks(err error) { a.ending = err }

// weigh counts a mark, and its runs and tables, as a measure of memory.
func weigh(mark *wire.Mark) int {
	weight := 1 + len(mark.Runs) + len(mark.Stale) + len(mark.Joining) + len(mark.Chunks) + len(mark.Sequences)
	if mark.Migration != nil {
		weight += len(mark.Migration.Changes) / bytesPerWeight
	}
	if mark.State != nil {
		weight += len(mark.State.Tables) + len(mark.State.Joining) + len(mark.State.Backfills)
	}
	return weight
}

// addWeight has a backlog's marks taken in bulk, so that the watermarks need not
// be copied for a report after each.
func (a *Assembler) addWeight(weight int) {
	a.weight += weight
	a.full = a.weight >= maxWeight || a.full && a.weight > maxWeight/2
}

// Unread returns what there is to fetch. The caller must not change it.
func (a *Assembler) Unread() *runs.Queue { return &a.unread }

// NeedsRecords reports whether the oldest mark has something unread.
func (a *Assembler) NeedsRecords() bool { return len(a.marks) > 0 && a.unread.Oldest() == a.marks[0] }

// HasRoomFor reports whether to add a mark's records now. There is always room
// for the oldest mark's.
func (a *Assembler) HasRoomFor(mark *wire.Mark) bool {
	memory, spilled := a.buffer.Size()
	return mark == a.marks[0] || memory+spilled < lookaheadBytes
}

// AddRecord buffers a record of an unread run, and keeps its Body.
func (a *Assembler) AddRecord(record *runs.Record) error {
	stamp := &record.Stamp
	if record.Mark == a.start.Mark && stamp.CommitLSN < a.start.LSN {
		return nil // it was delivered before the position
	}
	txn, err := a.buffer.Hold(stamp.CommitLSN)
	if err != nil {
		return err
	}
	if txn.Len() == 0 {
		txn.Header.begin(record, a.subscription, &a.lastCount)
		txn.Header.joining = a.joining[record.Mark]
		if a.subscription.AllTables() && !a.subscription.Sharded() {
			txn.Total = stamp.Total
			if !a.subscription.WantsMessages() {
				txn.Total -= a.lastMessages.of(wire.MessagesLabel, stamp.Counts)
			}
		}
	}
	if err := txn.Header.count(record, &a.lastCount); err != nil {
		return err
	}
	return txn.Add(reorder.Record{Seq: stamp.Seq, Origin: record.Origin, Offset: record.Offset, Body: record.Body}, record.Size)
}

// Advance notes that a partition's first unread run has been read up to and
// including an offset.
func (a *Assembler) Advance(p watermark.Partition, offset int64) {
	a.unread.Advance(p, offset)
	a.updateWatermark(p)
}

// Postpone keeps a loss in a later mark from stopping the sound ones before it,
// so that where a stream ends does not depend on how far it had read ahead. Next
// returns that error in its turn. Any other error is given back.
func (a *Assembler) Postpone(err error) error {
	lost, ok := errors.AsType[*unbottle.DataLossError](err)
	if !ok {
		return err
	}
	span, ok := a.unread.Next(watermark.Partition{Topic: lost.Topic, Number: lost.Partition})
	if !ok {
		return err
	}
	lost.Offset = max(lost.Offset, span.First) // a missing topic's error has none
	if span.Mark == a.marks[0] {
		return err
	}
	a.cut(span.Mark)
	a.ending = err
	return nil
}

// cut forgets a mark that can never be complete, and all later ones.
func (a *Assembler) cut(mark *wire.Mark) {
	place := slices.Index(a.marks, mark)
	for _, later := range a.marks[place:] {
		a.addWeight(-weigh(later))
	}
	a.marks = a.marks[:place]
	a.snapshot = nil
	a.unread.Cut(mark)

	// Watermarks do not move back, so those that remain are found anew.
	a.resetWatermarks(min(a.watermarks.Frontier(), mark.From))
	for span := range a.unread.All {
		a.updateWatermark(span.Partition)
	}
	a.advanceMarks(mark.From)
}
