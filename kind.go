package unbottle

import "fmt"

// TransactionKind says what a [Transaction] stands for. Later releases may add kinds,
// which only a consumer that asks for them will get.
type TransactionKind uint8

const (
	// Commit is a transaction of the source. If it has DDL, it may remove tables too.
	Commit TransactionKind = iota + 1
	// Snapshot restates the tables in Replaces, the schema, or both, and may remove tables.
	// Its inserts are not new rows.
	Snapshot
	// Removal only says that the tables in Removes are no longer published.
	Removal
	// Idle only reports progress.
	Idle
	// Merged leads from the last state before tables became stale to the first after. Its
	// changes are those of the commits and snapshots in between, in order, but for a table's
	// while it was stale. Its XID is zero, and Removes goes after its changes.
	Merged
)

// Kind says what the transaction stands for.
func (t *Transaction) Kind() TransactionKind {
	switch {
	case t.Idle:
		return Idle
	case t.Merged:
		return Merged
	case t.XID != 0:
		return Commit
	case len(t.Replaces)+len(t.SchemaChanges) > 0:
		return Snapshot
	case len(t.Removes) > 0:
		return Removal
	}
	return Commit
}

// String returns "commit", "snapshot", "removal", "idle" or "merged".
func (k TransactionKind) String() string {
	if k < Commit || k > Merged {
		return fmt.Sprintf("TransactionKind(%d)", uint8(k))
	}
	return [...]string{"commit", "snapshot", "removal", "idle", "merged"}[k-Commit]
}
