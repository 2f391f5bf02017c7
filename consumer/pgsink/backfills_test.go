package pgsink_test

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/internal/preload"
)

func init() {
	ofConsumer := preload.Of
	preload.Of = func(source any) preload.Source {
		if b, ok := source.(*backfills); ok {
			return b
		}
		return ofConsumer(source)
	}
	atConsumer := preload.AwaitedAt
	preload.AwaitedAt = func(ctx context.Context, source any, at unbottle.Position) (stale, joining []unbottle.TableName, err error) {
		b, ok := source.(*backfills)
		if !ok {
			return atConsumer(ctx, source, at)
		}
		for txn, err := range b.Follow(ctx, unbottle.Position{}) {
			if err != nil {
				return nil, nil, err
			}
			if txn.Position == at {
				return txn.Stale, txn.Joining, nil
			}
		}
		return nil, nil, unbottle.ErrPositionMismatch
	}
}

// backfills is a lab's source with backfills, each step of which is a mark. Its
// snapshots have no rows in their Changes, unless a test gives them some.
type backfills struct {
	*lab
	// reading is locked to keep Records waiting.
	reading sync.RWMutex
	// leftOut is a table that is not subscribed to.
	leftOut unbottle.TableName

	mu      sync.Mutex
	seeding bool
	quiet   time.Duration
	steps   []preload.Record
	open    []*preload.Backfill
	ended   map[unbottle.Position]preload.Listing
	read    int
}

func (l *lab) withBackfills() *backfills {
	b := &backfills{lab: l, ended: map[unbottle.Position]preload.Listing{}}
	l.cfg.Source = b
	return b
}

// begin opens a backfill that claims to be large, in place of the table's last.
func (b *backfills) begin(table *unbottle.Table, standing preload.Standing) *preload.Backfill {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.steps = append(b.steps, preload.Record{Backfill: &preload.Backfill{}})
	backfill := &preload.Backfill{Table: table, Namespace: 1, BegunAt: int64(len(b.steps)), Rows: 1e6, Standing: standing}
	b.open = append(slices.DeleteFunc(slices.Clone(b.open), func(o *preload.Backfill) bool { return o.Table.TableName == table.TableName }), backfill)
	return backfill
}

// step leaves absent the columns that the row does not name.
func (b *backfills) step(backfill *preload.Backfill, op preload.Op, row ct.Row) {
	record := preload.Record{Backfill: backfill, Op: op}
	if op != preload.Empty {
		values := make([]unbottle.Value, len(backfill.Table.Columns))
		for name, value := range row {
			values[backfill.Table.ColumnIndex(name)] = unbottle.Value{Kind: unbottle.Null}
			if text, ok := value.(string); ok {
				values[backfill.Table.ColumnIndex(name)] = unbottle.Value{Kind: unbottle.Present, Text: text}
			}
		}
		record.Row = unbottle.NewRow(backfill.Table, values)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	record.Mark = int64(len(b.steps) + 1)
	b.steps = append(b.steps, record)
}

// rows reads items, each given as its id and value.
func (b *backfills) rows(backfill *preload.Backfill, idsAndValues ...string) {
	for pair := range slices.Chunk(idsAndValues, 2) {
		b.step(backfill, preload.Read, ct.Row{"id": pair[0], "v": pair[1]})
	}
}

// end ends all that are open, with one snapshot.
func (b *backfills) end(inserts ...ct.Change) *unbottle.Transaction {
	b.mu.Lock()
	defer b.mu.Unlock()
	var replaced []*unbottle.Table
	for _, backfill := range b.open {
		replaced = append(replaced, backfill.Table)
	}
	txn := b.Snapshot(replaced, inserts...)
	b.ended[txn.Position] = preload.Listing{Mark: int64(len(b.steps)), Backfills: b.open}
	b.open, b.seeding = nil, false
	return txn
}

func (b *backfills) awaitRead(steps int) {
	b.Helper()
	b.eventually("a preload", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.read >= steps
	})
}

func (b *backfills) awaitRows(sql, want string) {
	b.Helper()
	b.eventually(sql+" to give "+want, func() bool { return b.db.Query(b, sql) == want })
}

func (b *backfills) expectNoFallback() {
	b.Helper()
	require.False(b, b.logged("row by row") || b.logged("beside the stream failed"))
}

func (b *backfills) Subscribes(table unbottle.TableName) bool { return table != b.leftOut }

func (b *backfills) Open(context.Context) (preload.Listing, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return preload.Listing{Mark: int64(len(b.steps)), Backfills: b.open, Seeding: b.seeding, Quiet: b.quiet}, nil
}

func (b *backfills) EndedBy(_ context.Context, snapshot unbottle.Position) (preload.Listing, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ended[snapshot], nil
}

func (b *backfills) Records(ctx context.Context, wanted []*preload.Backfill, after, upTo int64) iter.Seq2[preload.Record, error] {
	return func(yield func(preload.Record, error) bool) {
		allowed := make(chan struct{})
		go func() {
			b.reading.RLock()
			defer b.reading.RUnlock()
			close(allowed)
		}()
		select {
		case <-allowed:
		case <-ctx.Done():
			yield(preload.Record{}, ctx.Err())
			return
		}
		b.mu.Lock()
		steps := b.steps[max(after, 0):upTo]
		b.mu.Unlock()
		for _, step := range steps {
			i := slices.IndexFunc(wanted, func(w *preload.Backfill) bool { return w.BegunAt == step.Backfill.BegunAt })
			if i < 0 {
				continue
			}
			if step.Backfill = wanted[i]; !yield(step, nil) {
				return
			}
			b.mu.Lock()
			b.read++
			b.mu.Unlock()
		}
	}
}
