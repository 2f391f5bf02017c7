package relay

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/relay/state"
)

// These decide where a relay resumes and ends. They do no I/O.

// resumeAt returns a transaction's cursor, and whether it supersedes one that was written in part.
func resumeAt(at state.Checkpoint, txn *unbottle.Transaction) (cursor string, abandoned bool) {
	switch {
	case at.Partial == nil || txn.Idle:
		return "", false
	case at.Partial.Of == txn.Position:
		return at.Partial.Cursor, false
	}
	return "", true
}

// after returns the checkpoint that follows a whole transaction.
func after(at state.Checkpoint, txn *unbottle.Transaction) state.Checkpoint {
	at.Position, at.Awaiting = txn.Position, len(txn.Stale)+len(txn.Joining) > 0
	// Idle progress passes a partial transaction whose tables are now all left out.
	if !txn.Idle || at.Partial != nil && txn.Position.Compare(at.Partial.Of) >= 0 {
		at.Partial = nil
	}
	return at
}

// reached reports whether all before until is written. Stale and joining tables are whole
// only after their snapshot, which may lie past it.
func reached(at state.Checkpoint, until unbottle.LSN) bool {
	return until != 0 && !at.Position.IsZero() && at.Position.LSN() >= until && !at.Awaiting && at.Partial == nil
}

// beyond reports whether a relay ends before this transaction.
func beyond(at state.Checkpoint, txn *unbottle.Transaction, until unbottle.LSN) bool {
	return until != 0 && txn.XID != 0 && txn.LSN >= until && !at.Awaiting && at.Partial == nil
}
