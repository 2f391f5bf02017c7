package backfill

// What becomes of a read, and when its rows may be written.

import (
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

const (
	// firstRead is small, in pages or keys, since large values may hide behind them.
	firstRead = 16
	// growth bounds how much larger one read is than the last.
	growth = 8
	// pageBytes is Postgres's usual page size. Another only shifts a chunk's size.
	pageBytes = 8192
)

// Read is one snapshot's worth of a table: the rows with these Keys, or else those
// of the pages from First up to End, or else all.
type Read struct {
	Table      unbottle.TableName
	Keys       []Row // of the key's cells
	First, End int64
	// Empties is set if readers must first be told to forget the table's records.
	Empties bool

	table   *table
	batch   batch // that Keys came from
	window  window
	view    *View
	fetched bool
	bytes   int64
	dropped bool
}

// View is what a read found once it had its snapshot and its lock.
type View struct {
	// WAL is a position after every commit that the snapshot Sees.
	WAL  unbottle.LSN
	Sees func(xid uint32) bool
	// Files changes when the table is truncated or rewritten. Pages is the size of
	// its largest leaf.
	Files string
	Pages int64
}

func (r *Read) byKeys() bool { return r.Keys != nil }

// Whole reports whether it reads all of its table, and so may take long.
func (r *Read) Whole() bool { return !r.byKeys() && r.End == 0 }

// Dropped reports whether its rows are no longer wanted.
func (r *Read) Dropped() bool { return r.dropped }

// Started notes what a read has found. The table's size counts only from the first,
// since rows that go to later pages are in the stream.
func (b *Backfills) Started(r *Read, view View, now time.Time) {
	t := r.table
	switch {
	case r.dropped:
		return
	case r.byKeys():
	case t.measured.Files == "" || r.Whole():
		t.measured = wire.Progress{Files: view.Files, Pages: view.Pages}
	case t.measured.Files != view.Files: // its rows are on other pages now
		b.dropReads(t, 0)
		t.measured = wire.Progress{}
		t.Progress = wire.Progress{EstimatedRows: t.Progress.EstimatedRows}
		t.nextPage = 0
		t.sized = false
		t.failed(reasonRewritten, now)
		return
	}
	r.view = &view
}

// Fetched notes that a read has let go of the source, having got that many bytes.
func (b *Backfills) Fetched(r *Read, bytes int64) {
	if r.dropped {
		return
	}
	r.fetched, r.bytes = true, bytes
	fit := func(size, most int64) int64 {
		return max(1, min(size*b.limits.ChunkBytes/max(1, bytes), size*growth, most))
	}
	if t := r.table; r.byKeys() {
		t.keysPerRead = fit(int64(len(r.Keys)), int64(b.limits.BatchKeys))
	} else if !r.Whole() {
		t.pagesPerRead = fit(r.End-r.First, b.limits.ChunkBytes/pageBytes)
		t.sized = true
	}
}

// Failed gives up a read and those after it, which are made again, smaller. The
// reason is a sentence with the remedy, in case it goes on.
func (b *Backfills) Failed(r *Read, reason string, now time.Time) {
	if r.dropped {
		return
	}
	t := r.table
	b.dropReads(t, slices.Index(t.reads, r))
	t.pagesPerRead = max(1, t.pagesPerRead/growth)
	t.keysPerRead = max(1, t.keysPerRead/growth)
	t.failed(reason, now)
	if t.unread() {
		t.queue = keyQueue{}
		b.review(t)
	}
}

// dropReads takes back a table's reads from the nth on.
func (b *Backfills) dropReads(t *table, from int) {
	for _, r := range slices.Backward(t.reads[from:]) {
		r.dropped = true
		b.reads = without(b.reads, r)
		if r.byKeys() {
			t.queue.putBack(r.batch)
		} else {
			t.nextPage = r.First
		}
	}
	t.reads = t.reads[:from]
	t.forgetTouched()
}

// Awaited returns the position that the stream must reach for all reads so far.
func (b *Backfills) Awaited() (wal unbottle.LSN) {
	for _, r := range b.reads {
		if r.view != nil {
			wal = max(wal, r.view.WAL)
		}
	}
	return wal
}

// Placeable returns the reads whose rows may be written now that the stream has
// passed every commit before reached. Their windows then hold all that they saw. Pages
// go in their order, so that progress is one number.
func (b *Backfills) Placeable(reached unbottle.LSN) (reads []*Read) {
	for _, r := range b.reads {
		if r.view != nil && r.view.WAL <= reached && (r.byKeys() || r == r.table.firstOfPages()) {
			reads = append(reads, r)
		}
	}
	return reads
}

// Place returns a row of a placeable read as it must be written now, or nil if it
// must not be. It may overwrite the row's cells.
func (r *Read) Place(row Row) Row {
	if row = r.window.place(row, r.view); row != nil && !r.byKeys() {
		r.table.Progress.Rows++
	}
	return row
}

// Finish ends a read whose rows have all been placed. It returns further rows, which
// must be written before the table's new progress is.
func (b *Backfills) Finish(r *Read, now time.Time) []Row {
	t := r.table
	t.reads, b.reads = without(t.reads, r), without(b.reads, r)
	t.forgetTouched()
	if !r.byKeys() {
		t.Progress.Files, t.Progress.Pages = t.measured.Files, t.measured.Pages
		t.Progress.NextPage = min(r.End, t.measured.Pages)
		if r.Whole() {
			t.Progress.NextPage = t.measured.Pages
		}
	}
	b.review(t)
	t.finished(now)
	return r.window.rest(r.view)
}

// Progress says what has been placed of an open table.
func (b *Backfills) Progress(name unbottle.TableName) wire.Progress { return b.tables[name].Progress }
