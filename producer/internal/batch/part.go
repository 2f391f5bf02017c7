// Package batch decides which records share a mark, and what that mark says.
// It does no I/O.
//
// Records come in parts. The parts that are written together are a round, and a
// draft collects rounds until one ends at a boundary. So a mark
// covers about a megabyte of small transactions, or one large one.
package batch

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// A part is full at this size, and so is a round of smaller parts.
const (
	FullBytes   = 1 << 20
	FullRecords = 16 << 10
)

// Part is some records on their way to Kafka: a transaction, a stretch of a large
// one, rows of a backfill, or none.
type Part struct {
	Records []kgo.Record
	// Arena holds the records' keys and values.
	Arena []byte
	// Truncates lists the records that are truncations.
	Truncates []int
	// Synthetic lists those that are no changes that the source logged.
	Synthetic []int
	// Backlog is set if its commit is old already, so that a short wait costs nothing.
	Backlog bool
	// Alone keeps it from sharing a mark with other transactions.
	Alone bool
	// Closes is set if it has no records, and ends the transaction of the part before it.
	Closes bool
	// End is what a mark would say that ended with this part. It is zero if the
	// transaction goes on.
	End Boundary
}

// Boundary is a place between two commits, where a mark may end.
type Boundary struct {
	Kind wire.MarkKind
	To   unbottle.LSN
	// Confirm is how far the slot may forget once the mark counts.
	Confirm                    unbottle.LSN
	Last                       wire.Commit
	Seeding                    bool
	Joining, Stale, Incomplete []unbottle.TableName
	Altered                    []wire.AlteredTable
	Chunks                     []wire.Chunk
	// Marked, if set, is sent the mark once it counts.
	Marked chan<- *wire.Mark
	// State is nil unless it has changed.
	State    *wire.State
	Snapshot *wire.Snapshot
	// Migration is set only in a part that is Alone.
	Migration *wire.Migration
	Sequences []unbottle.Sequence
}

// NewPart has room for about that many records and bytes.
func NewPart(records, bytes int) *Part {
	return &Part{Records: make([]kgo.Record, 0, records), Arena: make([]byte, 0, bytes)}
}

// Full reports whether further records belong in a new part.
func (p *Part) Full() bool { return len(p.Arena) >= FullBytes || len(p.Records) >= FullRecords }

// IsCommit reports whether it ends a transaction that has something to publish.
func (p *Part) IsCommit() bool {
	return p.End.Kind == wire.KindStream && (len(p.Records) > 0 || p.Closes || p.End.Migration != nil)
}

func (p *Part) unfinished() bool { return p.End.Kind == "" }
