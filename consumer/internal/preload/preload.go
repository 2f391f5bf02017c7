// Package preload lets a mirror read a backfill's records while it is still open,
// so that little is left to do at its snapshot. Package consumer provides it and
// pgsink uses it, without either exporting anything. To load the first snapshot while
// it is taken, the consumer must have been opened with Config.OpenEarly.
package preload

import (
	"context"
	"iter"
	"time"

	"github.com/unbottle/unbottle"
)

// Of returns the Source of a *consumer.Consumer, and nil for anything else: what
// wraps a consumer may change what it delivers. Package consumer sets it.
var Of = func(any) Source { return nil }

// AwaitedAt returns the tables that await a snapshot at a position of a
// *consumer.Consumer, or of what embeds one. Of anything else it knows none.
// Package consumer sets it.
var AwaitedAt = func(context.Context, any, unbottle.Position) (stale, joining []unbottle.TableName, err error) {
	return nil, nil, nil
}

// ConfigOf returns the consumer.Config of a *consumer.Consumer, or of what embeds one, and
// otherwise nil. Package consumer sets it.
var ConfigOf = func(any) any { return nil }

// Source reads backfills, beside whatever else its consumer does. It keeps to the
// subscription, rides out outages, and is safe for concurrent use.
type Source interface {
	// Subscribes reports whether the subscription has a table.
	Subscribes(table unbottle.TableName) bool
	// Open lists the backfills that are open at the last mark, apart from the restated.
	Open(ctx context.Context) (Listing, error)
	// EndedBy lists the backfills of the snapshot that was delivered with a position,
	// and its mark. A table of its Replaces that has none must be read from Changes.
	EndedBy(ctx context.Context, snapshot unbottle.Position) (Listing, error)
	// Records yields the steps of the backfills' folds in the marks after one offset,
	// up to and including another, and leaves out a backfill's marks up to its BegunAt.
	// Marks come in order, and so do the steps of one key and a table's Empty among its
	// others. A missing mark or record is an *unbottle.DataLossError. The backfills
	// must be of a listing whose Mark is upTo or later.
	Records(ctx context.Context, backfills []*Backfill, after, upTo int64) iter.Seq2[Record, error]
}

// Listing is some backfills as of a mark.
type Listing struct {
	Mark      int64
	Backfills []*Backfill
	// Seeding is set by Open while the backfills are those of a snapshot of all tables
	// that no transaction will precede.
	Seeding bool
	// Quiet is how long Open has seen no more rows copied of any table.
	Quiet time.Duration
}

// Backfill is told from every other by its namespace, BegunAt and table's name.
type Backfill struct {
	Table     *unbottle.Table
	Namespace uint64
	BegunAt   int64
	// Topic is for Records, which takes only what Open or EndedBy has listed.
	Topic string
	// Rows is about how many it has, or will have.
	Rows     int64
	Standing Standing
	// Unmapped is the consumer's own, if a mirror has given Table another name.
	Unmapped *Backfill
}

// Standing is what a consumer has of a table while it is backfilled.
type Standing uint8

const (
	// Awaited means that its rows cannot be known before the snapshot: it is stale, or the
	// stream begins there.
	Awaited Standing = iota
	// Current means that its changes are delivered, and lead to the snapshot's rows.
	Current
	// Joining means that it has nothing of it, and need not wait for it.
	Joining
)

// Record is one step of a fold.
type Record struct {
	Backfill *Backfill // one of those given
	Mark     int64
	Op       Op
	// Row has the columns of the backfill's table. It may be kept.
	Row unbottle.Row
}

// Op is what a step does. A table with no key counts equal rows, and a count may be
// negative until the snapshot.
type Op uint8

const (
	// Read is a Put from a chunk. It has every value, and its key is mostly new.
	Read Op = iota + 1
	// Put makes Row the row of its key, or counts it once more. An absent value is
	// that of the key's previous row. If there is none, a later step supplies or
	// removes the row.
	Put
	// Remove takes away the row of Row's key if there is one, or counts Row once less.
	Remove
	// Empty forgets all earlier steps, and has no Row.
	Empty
)
