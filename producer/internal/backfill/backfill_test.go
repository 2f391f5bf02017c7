package backfill_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/backfill"
)

const histories = 1500

// A rule is something that a run can be made to do without.
type rule string

const (
	passOnlyVisible  rule = "pass a commit only once it is visible"
	awaitWriters     rule = "begin once earlier writers have ended"
	useInsertLSN     rule = "note the insert LSN, not the flush LSN"
	awaitStream      rule = "place a read once the stream is past it"
	useWindow        rule = "bring rows up to date with the window"
	rereadUpdates    rule = "read a row again that was updated with a gap"
	rereadNewKeys    rule = "read a row again that got a new key with a gap"
	holdSlot         rule = "keep the slot from forgetting a queued change"
	requeue          rule = "queue again what the slot repeats"
	watchFiles       rule = "read the pages again after a rewrite"
	watchTruncations rule = "stop reading at a truncation"
	endWhenComplete  rule = "end only with nothing queued"
	undoSeen         rule = "undo what a keyless read has seen"
	undoOnlySeen     rule = "undo nothing else"
	emptyFirst       rule = "forget a keyless table's earlier records"
)

func TestTheFoldIsTheTable(t *testing.T) {
	for seed := range uint64(histories) {
		require.NoError(t, newRun(seed, "").play(), "seed %d", seed)
	}
}

func TestEveryRuleIsNeeded(t *testing.T) {
	for _, omitted := range []rule{
		passOnlyVisible, awaitWriters, useInsertLSN, awaitStream, useWindow, rereadUpdates, rereadNewKeys,
		holdSlot, requeue, watchFiles, watchTruncations, endWhenComplete, undoSeen, undoOnlySeen, emptyFirst,
	} {
		var err error
		for seed := uint64(0); seed < histories && err == nil; seed++ {
			err = newRun(seed, omitted).play()
		}
		require.Error(t, err, "nothing goes wrong without this rule: %s", omitted)
	}
}

var name = unbottle.TableName{Schema: "public", Name: "t"}

// run is a producer, Kafka and a reader around the rules.
type run struct {
	random  *rand.Rand
	omitted rule
	db      *database
	table   backfill.Table
	now     time.Time

	writers  []*transaction // that wrote before the table was published
	begunLSN unbottle.LSN

	// What a crash loses.
	rules   *backfill.Backfills // nil until the backfill has begun
	reached unbottle.LSN
	reads   []*read
	sent    []mark

	// What it does not.
	marked mark
	fold   fold
}

type read struct {
	*backfill.Read
	rows             []values
	started, fetched bool
}

type mark struct {
	changes       []change
	to, confirmed unbottle.LSN
	progress      wire.Progress
	whole         bool // a snapshot mark could follow
}

func newRun(seed uint64, omitted rule) *run {
	random := rand.New(rand.NewPCG(seed, 1))
	r := &run{random: random, omitted: omitted, db: newDatabase(random, seed%4 == 0), table: backfill.Table{Name: name, ByPages: seed%10 != 1, Leaves: 4}}
	if !r.db.keyless {
		r.table.Key = []int{0}
	}
	r.fold.keyless = r.db.keyless
	r.fold.empty()
	for range 6 {
		r.db.step()
	}
	r.db.published = true
	r.writers = slices.Clone(r.db.running)
	return r
}

func (r *run) follows(rule rule) bool { return r.omitted != rule }

// play mixes the steps of all parties, and then lets the source come to rest.
func (r *run) play() error {
	for step := range 5000 {
		r.now = r.now.Add(time.Second)
		calm := step > 400
		if calm && r.marked.whole && len(r.db.running) == 0 {
			return nil
		}
		var err error
		switch dice := r.random.IntN(100); {
		case dice < 30 && (!calm || len(r.db.running) > 0):
			r.db.step()
		case dice < 35:
			r.db.flush()
		case dice < 50:
			err = r.stream()
		case dice < 65:
			r.stepRead()
		case dice < 85:
			err = r.turn()
		case dice < 97 || calm:
			err = r.mark()
		case dice < 98:
			err = r.crash()
		case len(r.db.running) == 0 && !slices.ContainsFunc(r.reads, func(r *read) bool { return r.started && !r.fetched }):
			r.db.rewrite(r.random.IntN(4) == 0)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the backfill does not end")
}

func (r *run) open() {
	r.rules = backfill.New(backfill.Limits{Readers: 3, ChunkBytes: 8 << 13, WaitingBytes: 100 << 13, WindowBytes: 900, BatchKeys: 3}, inMemory)
	r.table.Progress = r.marked.progress
	r.rules.Open(r.table)
}

func (r *run) stream() error {
	if r.reached == r.db.flushed || !r.db.wal[r.reached].visible && r.follows(passOnlyVisible) {
		return nil
	}
	txn := r.db.wal[r.reached]
	r.reached++
	if r.rules == nil {
		return nil
	}
	for _, c := range txn.changes {
		if c.truncates {
			if r.follows(watchTruncations) {
				r.rules.Truncated(name)
			}
			continue
		}
		if c.after != nil && c.after[2] == "" && (c.before == nil && !r.follows(rereadUpdates) || c.before != nil && !r.follows(rereadNewKeys)) {
			continue
		}
		shown := backfill.Change{XID: txn.xid, Commit: txn.lsn, Before: c.before.row(), After: c.after.row(), Insert: c.insert}
		if err := r.rules.Changed(name, shown, func() time.Time { return r.now }); err != nil {
			return err
		}
	}
	r.send(txn.changes)
	return nil
}

func (r *run) send(changes []change) {
	m := mark{changes: changes, to: r.reached, confirmed: r.reached, progress: r.rules.Progress(name), whole: r.rules.Complete(name)}
	if r.follows(holdSlot) {
		m.confirmed = r.rules.Unconfirmed(r.reached)
	}
	if !r.follows(endWhenComplete) {
		m.whole = m.progress.Done()
	}
	r.sent = append(r.sent, m)
}

func (r *run) stepRead() {
	if len(r.reads) == 0 {
		return
	}
	switch read := r.reads[r.random.IntN(len(r.reads))]; {
	case read.fetched:
	case r.random.IntN(20) == 0:
		r.rules.Failed(read.Read, "it gave way", r.now)
	case read.started:
		read.fetched = true
		r.rules.Fetched(read.Read, int64(len(read.rows))<<14)
	default:
		var view backfill.View
		read.rows, view = r.db.read(read.Read)
		read.started = true
		r.rules.Started(read.Read, r.distort(view), r.now)
	}
}

func (r *run) distort(view backfill.View) backfill.View {
	if !r.follows(useInsertLSN) {
		view.WAL = r.db.flushed
	}
	if !r.follows(watchFiles) {
		view.Files = "the same"
	}
	if !r.follows(undoSeen) || !r.follows(undoOnlySeen) {
		view.Sees = func(uint32) bool { return r.follows(undoSeen) }
	}
	return view
}

// turn is what the producer does between two commits.
func (r *run) turn() error {
	if r.rules == nil {
		if !r.follows(awaitWriters) || !slices.ContainsFunc(r.writers, func(t *transaction) bool { return !t.visible }) {
			r.begunLSN, r.marked = r.reached, mark{to: r.reached, confirmed: r.reached}
			r.open()
		}
		return nil
	}
	r.reads = slices.DeleteFunc(r.reads, func(r *read) bool { return r.Dropped() })
	reached := r.reached
	if !r.follows(awaitStream) {
		reached = math.MaxUint64
	}
	for _, placeable := range r.rules.Placeable(reached) {
		if err := r.place(slices.IndexFunc(r.reads, func(r *read) bool { return r.Read == placeable })); err != nil {
			return err
		}
	}
	next, err := r.rules.Next(r.now, func(unbottle.TableName) int { return 0 })
	if next != nil {
		r.reads = append(r.reads, &read{Read: next})
		r.send([]change{{truncates: next.Empties && r.follows(emptyFirst)}})
	}
	return err
}

// place writes some rows of a read, and perhaps its end.
func (r *run) place(i int) error {
	read, piece := r.reads[i], []change{}
	for ; len(read.rows) > 0 && r.random.IntN(5) > 0; read.rows = read.rows[1:] {
		row := read.Place(read.rows[0].row())
		if !r.follows(useWindow) {
			row = read.rows[0].row()
		}
		if row == nil {
			continue
		}
		if !r.db.keyless && r.content(r.reached)[valuesOf(row)] == 0 {
			return fmt.Errorf("the row %q is not true at %d", valuesOf(row), r.reached)
		}
		piece = append(piece, change{after: new(valuesOf(row))})
	}
	if read.fetched && len(read.rows) == 0 {
		for _, row := range r.rules.Finish(read.Read, r.now) {
			piece = append(piece, change{after: new(valuesOf(row))})
		}
		r.reads = slices.Delete(r.reads, i, i+1)
	}
	r.send(piece)
	return nil
}

func (r *run) content(reached unbottle.LSN) map[values]int { return r.db.wal[reached-1].content }

// mark makes the oldest part count, and checks the fold wherever a snapshot may end it.
func (r *run) mark() error {
	for ; len(r.sent) > 0 && r.random.IntN(4) > 0; r.sent = r.sent[1:] {
		r.marked = r.sent[0]
		for _, c := range r.marked.changes {
			r.fold.apply(c)
		}
		if r.marked.whole && !maps.Equal(r.fold.content(), r.content(r.marked.to)) {
			return fmt.Errorf("at %d the fold is %v, and the table %v", r.marked.to, r.fold.content(), r.content(r.marked.to))
		}
	}
	return nil
}

func (r *run) crash() error {
	if r.rules == nil {
		return nil
	}
	r.reads, r.sent, r.reached = nil, nil, r.marked.to
	r.open()
	for _, txn := range r.db.wal[max(r.marked.confirmed, r.begunLSN):r.marked.to] {
		for _, c := range txn.changes {
			if c.after != nil && c.after[2] == "" && r.follows(requeue) {
				if err := r.rules.Repeated(name, txn.lsn, c.after.row()[:1]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
