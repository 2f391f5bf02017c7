// Package backfill holds the rules by which a table is read in chunks while its
// changes go on, so that the last record of each key is its row. It does no I/O,
// has no clock, and is not safe for concurrent use.
//
// The caller owes this:
//
//  1. Pass a commit of the stream only once new snapshots see it.
//  2. Open a table once its changes are published, and those who wrote to it
//     before then have ended. From there on, show each change to Changed.
//  3. Between two commits, start the reads that Next returns, each under a snapshot
//     of its own. Report on them with Started, Fetched and Failed.
//  4. Between two commits, write the rows of each Placeable read as its Place
//     returns them, and then call Finish.
//  5. Let the slot forget nothing from Unconfirmed on. After a crash, open the table
//     with its last progress, and show what the slot repeats to Repeated.
//  6. Take the table's content for whole only while it is Complete.
package backfill

import (
	"cmp"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// Row has a cell for each of a table's columns.
type Row = []pgtext.Cell

// Limits bound the reads and the memory.
type Limits struct {
	// Readers is how many reads may run at once.
	Readers int
	// ChunkBytes is the size that a read aims at, and WaitingBytes how much of what
	// has been read may wait for the stream.
	ChunkBytes, WaitingBytes int64
	// WindowBytes is how much may be remembered of a table's changes during its reads.
	WindowBytes int
	// BatchKeys is how many queued keys of a table stay in memory.
	BatchKeys int
}

// Table is what the rules need to know of one.
type Table struct {
	Name unbottle.TableName
	// Key has the places of its key's columns, if it has a key.
	Key []int
	// ByPages is set if it can be read by page ranges, which span this many leaves.
	ByPages  bool
	Leaves   int
	Progress wire.Progress
}

// Backfills is the state of all open backfills.
type Backfills struct {
	limits Limits
	shelf  Shelf
	tables map[unbottle.TableName]*table
	// busy has the tables that are not complete, the next in turn first.
	busy []*table
	// reads has those of all tables, oldest first.
	reads []*Read
	// queuing has the tables with keys that are queued or being read.
	queuing      map[*table]bool
	keysWentLast bool
}

// table is one backfill. Its Progress says what has been placed.
type table struct {
	Table
	isBusy bool
	reads  []*Read // oldest first

	// measured is what the reads have found, and nextPage where the next one starts.
	measured wire.Progress
	nextPage int64
	// sized is set once a read has shown how much a page holds.
	sized                     bool
	pagesPerRead, keysPerRead int64

	touched touchedKeys
	queue   keyQueue

	trouble trouble
}

// New has no backfill open.
func New(limits Limits, shelf Shelf) *Backfills {
	return &Backfills{limits: limits, shelf: shelf, tables: map[unbottle.TableName]*table{}, queuing: map[*table]bool{}}
}

// Open begins or resumes a table's backfill.
func (b *Backfills) Open(spec Table) {
	b.Close(spec.Name)
	t := &table{
		Table: spec, measured: spec.Progress, nextPage: spec.Progress.NextPage,
		pagesPerRead: max(1, firstRead/int64(max(1, spec.Leaves))), keysPerRead: firstRead,
	}
	b.tables[spec.Name] = t
	b.review(t)
}

// Close forgets a backfill, if it is open, and drops its reads.
func (b *Backfills) Close(name unbottle.TableName) {
	if t := b.tables[name]; t != nil {
		b.Truncated(name)
		delete(b.tables, name)
	}
}

// Truncated ends the reading of a table: all that it holds from now on is in the stream.
func (b *Backfills) Truncated(name unbottle.TableName) {
	t := b.tables[name]
	if t == nil {
		return
	}
	b.dropReads(t, 0)
	t.queue = keyQueue{}
	t.trouble = trouble{}
	t.Progress.Files = cmp.Or(t.Progress.Files, "truncated")
	t.Progress.NextPage = t.Progress.Pages
	b.review(t)
}

// Complete reports whether the records so far add up to the table.
func (b *Backfills) Complete(name unbottle.TableName) bool {
	t := b.tables[name]
	return t != nil && !t.isBusy
}

// unread reports whether all its pages are yet to be read, and so no key need be queued.
func (t *table) unread() bool { return t.Progress.Files == "" && len(t.reads) == 0 }

// review keeps the lists of tables right after a change to one.
func (b *Backfills) review(t *table) {
	queuing := !t.queue.empty() || slices.ContainsFunc(t.reads, (*Read).byKeys)
	if queuing {
		b.queuing[t] = true
	} else {
		delete(b.queuing, t)
	}
	busy := queuing || !t.Progress.Done()
	switch {
	case busy && !t.isBusy:
		b.busy = append(b.busy, t)
	case !busy && t.isBusy:
		b.busy = without(b.busy, t)
	}
	t.isBusy = busy
}

func without[T comparable](list []T, item T) []T {
	at := slices.Index(list, item)
	return slices.Delete(list, at, at+1)
}

// Unconfirmed returns the first commit that the slot must be able to repeat, or
// else upTo. The queue is kept nowhere else.
func (b *Backfills) Unconfirmed(upTo unbottle.LSN) unbottle.LSN {
	for t := range b.queuing {
		if !t.queue.empty() {
			upTo = min(upTo, t.queue.since())
		}
		for _, r := range t.reads {
			if r.byKeys() {
				upTo = min(upTo, r.batch.since)
			}
		}
	}
	return upTo
}

// Stalled says which backfills are not getting anywhere, and why.
func (b *Backfills) Stalled(now time.Time) (stalled []wire.StalledTable) {
	for _, t := range b.busy {
		if t.stalled(now) {
			stalled = append(stalled, wire.StalledTable{Table: t.Name, Reason: t.trouble.reason})
		}
	}
	return stalled
}
