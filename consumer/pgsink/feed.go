package pgsink

import (
	"context"
	"sync"
	"time"
	"unsafe"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// batchBytes bounds a batch of decoded changes. One is being read, one planned
	// and one written at a time.
	batchBytes = 6 << 20
	// partBytes is the size at which a transaction is passed on before its end.
	partBytes = 1 << 20
)

// part is a transaction, or a stretch of a large one.
type part struct {
	txn         *unbottle.Transaction // without Changes
	changes     []unbottle.Change
	first, last bool
	// ended is set for a snapshot that is to be read from its backfills.
	ended *preload.Listing
}

// batch is what has been read and not yet taken.
type batch struct {
	parts []part
	bytes int
	ended bool
	err   error // why it ended
}

func (b *batch) full() bool { return b.bytes >= batchBytes }

// behind reports whether this is a backlog, to which a short wait adds nothing.
func (b *batch) behind() bool {
	last := b.parts[len(b.parts)-1].txn
	return len(b.parts) > 1 && !last.Idle && time.Since(last.Time) > time.Second
}

// feed reads and decodes transactions in its own goroutine.
type feed struct {
	mu    sync.Mutex
	batch batch

	// news is signalled when the batch gets its first part, fills or ends, and not
	// for each part, since waking a goroutine costs more than decoding a row.
	news chan struct{}
	// room lets the reader go on after it has filled a batch.
	room    chan struct{}
	scratch []unbottle.Change

	backfills preload.Source // may be nil
}

// startFeed returns a feed, and a function that ends the iteration and waits.
func startFeed(ctx context.Context, source Source, backfills preload.Source, from unbottle.Position) (*feed, func()) {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{news: make(chan struct{}, 1), room: make(chan struct{}, 1), backfills: backfills}
	var reader sync.WaitGroup
	reader.Go(func() {
		err := f.read(ctx, source.Follow(ctx, from))
		f.mu.Lock()
		f.batch.ended, f.batch.err = true, retry.Permanent(err)
		f.mu.Unlock()
		signal(f.news)
	})
	return f, func() {
		cancel()
		reader.Wait()
	}
}

func (f *feed) read(ctx context.Context, all transactions) error {
	for txn, err := range all {
		if err == nil {
			err = f.readChanges(ctx, txn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *feed) readChanges(ctx context.Context, txn *unbottle.Transaction) error {
	header := *txn
	header.Changes = nil
	next, size := part{txn: &header, first: true}, int(unsafe.Sizeof(header))
	for _, change := range txn.SchemaChanges {
		size += len(change.Statement) + len(change.Replay)
	}
	if len(txn.Replaces) > 0 && f.backfills != nil {
		// Changes will tell of whatever is wrong.
		if ended, err := f.backfills.EndedBy(ctx, txn.Position); err == nil {
			next.ended = covering(ended, txn.Replaces)
		}
	}
	if !txn.Idle && next.ended == nil {
		for change, err := range txn.Changes() {
			if err != nil {
				return err
			}
			f.scratch = append(f.scratch, change)
			size += sizeOf(&change)
			if size >= partBytes {
				if err := f.put(ctx, next, size); err != nil {
					return err
				}
				next.first = false
				size = 0
			}
		}
	}
	next.last = true
	return f.put(ctx, next, size)
}

// covering returns the backfills of just these tables, or nil if one has none.
func covering(ended preload.Listing, tables []*unbottle.Table) *preload.Listing {
	byName := backfillsByName(ended)
	ended.Backfills = make([]*preload.Backfill, len(tables))
	for i, table := range tables {
		if ended.Backfills[i] = byName[table.TableName]; ended.Backfills[i] == nil {
			return nil
		}
	}
	return &ended
}

func sizeOf(change *unbottle.Change) int {
	size := int(unsafe.Sizeof(*change) + unsafe.Sizeof(mirror.Op{}))
	for _, row := range [...]unbottle.Row{change.Before, change.After} {
		for _, value := range row.Values() {
			size += int(unsafe.Sizeof(value)) + len(value.Text)
		}
	}
	return size
}

// put passes on a part, with the changes gathered since the last.
func (f *feed) put(ctx context.Context, p part, size int) error {
	p.changes = append(p.changes, f.scratch...)
	clear(f.scratch)
	f.scratch = f.scratch[:0]

	f.mu.Lock()
	f.batch.parts = append(f.batch.parts, p)
	f.batch.bytes += size
	first, full := len(f.batch.parts) == 1, f.batch.full()
	f.mu.Unlock()
	if first || full {
		signal(f.news)
	}
	if full {
		select {
		case <-f.room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (f *feed) peek() batch {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.batch
}

// take empties the feed. After a full batch, the reader waits for resume.
func (f *feed) take() batch {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.batch
	f.batch = batch{}
	return taken
}

func (f *feed) resume() { signal(f.room) }

// linger lets a backlog fill the batch for as long as it keeps coming, since a
// large batch folds better and costs the target less for each row.
func (f *feed) linger() {
	const silence, longest = 5 * time.Millisecond, 100 * time.Millisecond
	for begun, seen := time.Now(), 0; time.Since(begun) < longest; {
		b := f.peek()
		if b.full() || b.ended || len(b.parts) == seen || !b.behind() {
			return
		}
		seen = len(b.parts)
		select {
		case <-f.news:
		case <-time.After(silence):
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
