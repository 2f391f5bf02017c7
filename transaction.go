package unbottle

import (
	"fmt"
	"iter"
	"time"
)

// Transaction is one commit of the source, whole, or a snapshot of some tables.
// [Transaction.Kind] says which.
type Transaction struct {
	XID  uint32    // zero for a snapshot
	LSN  LSN       // of the commit, or the point that a snapshot shows
	Time time.Time // of the commit, or when a snapshot was finished

	// Position is where to resume once this transaction is handled.
	Position Position

	// Changes yields the changes in their original order. It is an iterator
	// because a transaction can outgrow memory. An error ends it, and means that
	// the transaction must not be applied. It can be run more than once, but
	// only until the next transaction is asked for.
	Changes func() iter.Seq2[Change, error]

	// Messages yields the messages that the consumer has asked for, on the same terms
	// as Changes. Events yields them in their places among the changes.
	Messages func() iter.Seq2[Message, error]

	// Replaces lists the tables whose whole content a snapshot restates. Its
	// changes are a Truncate for each of them and then an Insert for each row,
	// in no particular order, so code that handles those two handles snapshots.
	Replaces []*Table

	// Removes lists tables that are no longer published: they were dropped,
	// renamed or deselected. No change is made to their rows. In a namespace that
	// carries DDL, a commit may list some too, which go after its changes.
	Removes []TableName

	// Stale lists tables whose rows the source has changed without logging them,
	// as some migrations do. Their changes may not fit the rows delivered so far,
	// or be missing, until a later snapshot replaces or removes them. To show
	// only states that the source had, skip those changes and publish nothing
	// until a transaction comes with no stale tables. The consumer's Config.OnStale
	// can do that for you.
	Stale []TableName
	// Merged marks all that happened while tables were stale, as one transaction. Only a
	// consumer that waits for stale tables gets these; see [Merged].
	Merged bool

	// Joining lists tables that a later snapshot will bring, and whose changes are
	// not delivered until then. Those that are not also Stale were added by the
	// user's choice, so nothing need wait for them.
	Joining []TableName

	// Altered lists tables that have gained or lost columns while no row changed, so
	// a new column is NULL in each. It is for readers that cannot wait for the table's
	// next change, and may come before changes that still have the old columns.
	Altered []*Table

	// SchemaChanges has its DDL, for a consumer that has asked for that. Events yields
	// them in their places among the changes.
	SchemaChanges []SchemaChange
	// Sequences has, for such a consumer, the values that have moved since they were last
	// sent. They are sampled about once a second, and may be ahead of the transaction.
	Sequences []Sequence

	// Idle marks a report of progress that has no changes, and only a Position,
	// Stale, Joining, Altered and Sequences. The consumer's Follow yields these, and its Transactions does not.
	Idle bool
}

// IdempotencyKey returns a text that is the same whenever this change is
// delivered, to any consumer, and that no other change has. In a [Merged] transaction,
// it is the same only for consumers that merge the same changes.
func (t *Transaction) IdempotencyKey(c Change) string {
	at := t.Position.fields()
	return fmt.Sprintf("%016x.%d.%X.%d", at.Namespace, at.Mark, uint64(t.LSN), c.Seq)
}

// Op is what a change does.
type Op uint8

// The operations. A change of key is one Update.
const (
	Insert Op = iota + 1
	Update
	Delete
	// Truncate removes every row of the table, and has neither Before nor After.
	Truncate
)

// String returns "insert", "update", "delete" or "truncate".
func (o Op) String() string {
	if o < Insert || o > Truncate {
		return fmt.Sprintf("Op(%d)", uint8(o))
	}
	return [...]string{"insert", "update", "delete", "truncate"}[o-Insert]
}

// Change is one row's change. Its memory is never reused, so it may be kept
// and shared between goroutines.
type Change struct {
	Table *Table
	Op    Op
	// Before is the old row of an Update or Delete. It has the key's columns, or
	// all of them if Table.FullIdentity is set.
	Before Row
	// After is the new row of an Insert or Update. Unless Table.FullIdentity is
	// set, large values that an update left alone are absent.
	After Row
	// Seq tells the changes of one transaction apart. It is not consecutive.
	Seq int64
}
