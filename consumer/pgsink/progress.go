package pgsink

import (
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Progress is the state of a sink in this process.
type Progress struct {
	// Active is set while this process applies, and Standby while another does.
	// With neither, it is connecting.
	Active, Standby bool
	// Waiting says what an active sink waits for, other than input: tables that the
	// target lacks, or a snapshot of stale ones.
	Waiting string

	// Position is the committed position, and CommitTime the source's time of the
	// last transaction before it.
	Position   unbottle.Position
	CommitTime time.Time
	// Transactions and Changes count what this process has committed.
	Transactions, Changes int64
	// SnapshotRows counts the rows that Mirror has written of its latest snapshot,
	// committed or not.
	SnapshotRows int64

	// Retries counts the errors after which the sink tried again. Err is the last of
	// them, until the sink is connected again or commits.
	Retries int64
	Err     error
}

// reporter keeps a sink's Progress, and passes each change to Config.OnProgress.
type reporter struct {
	onProgress func(Progress)

	mu      sync.Mutex
	current Progress
}

func (r *reporter) update(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.current)
	if r.onProgress != nil {
		r.onProgress(r.current)
	}
}

// opened reports where a new session begins.
func (r *reporter) opened(session *sinkstate.Session) {
	r.committed(sinkstate.Advance{Position: session.Position(), CommitTime: session.CommitTime()})
	r.waitFor("")
}

// saved reports the idle progress that a session may have saved.
func (r *reporter) saved(session *sinkstate.Session) {
	r.mu.Lock()
	known := r.current.Position
	r.mu.Unlock()
	if session.Position() != known {
		r.committed(sinkstate.Advance{Position: session.Position()})
	}
}

func (r *reporter) committed(a sinkstate.Advance) {
	r.update(func(p *Progress) {
		p.Position = a.Position
		p.Transactions += a.Transactions
		p.Changes += a.Changes
		if !a.CommitTime.IsZero() {
			p.CommitTime = a.CommitTime
		}
		p.Err = nil
	})
}

func (r *reporter) retrying(err error) {
	r.update(func(p *Progress) {
		p.Retries++
		p.Err = err
	})
}

func (r *reporter) waitFor(what string) { r.update(func(p *Progress) { p.Waiting = what }) }
