package pgsink

import (
	"cmp"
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
	// Waiting says in words what an active sink waits for, other than input, and
	// WaitingFor is then "ddl", "lock" or "snapshot". BlockingPID is the process of
	// the target that holds the lock.
	Waiting, WaitingFor string
	BlockingPID         int

	// Position is the committed position, and CommitTime the source's time of the
	// last transaction before it.
	Position   unbottle.Position
	CommitTime time.Time
	// PendingSince is the source's time, to about a second, of the oldest transaction
	// that has been read and not committed. It is zero if there is none.
	PendingSince time.Time
	// Transactions and Changes count what this process has committed. A snapshot that
	// Mirror loads from backfills also counts the changes that came while they ran.
	Transactions, Changes int64
	// SnapshotRows counts the rows that Mirror has loaded of its latest snapshot,
	// committed or not, and Loading names the tables until they are in place.
	SnapshotRows int64
	Loading      string

	// Retries counts the errors after which the sink tried again. Err is the last of
	// them, until the sink is connected again or commits.
	Retries int64
	Err     error
}

// reporter keeps a sink's Progress, and passes each change to Config.OnProgress.
type reporter struct {
	onProgress func(Progress)

	backlog backlog

	mu      sync.Mutex
	current Progress
	// waiting is what the sink knows that it waits for, and lock what the target says.
	waiting, lock sinkstate.Waiting
	// signsOfLife counts the commits and heartbeats.
	signsOfLife int
	// loader is the pipeline that Loading tells of.
	loader *pipeline
}

func (r *reporter) update(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.current)
	shown := cmp.Or(r.lock, r.waiting)
	r.current.Waiting, r.current.WaitingFor, r.current.BlockingPID = shown.Text, shown.For, shown.BlockingPID
	r.current.PendingSince = r.backlog.oldest()
	if r.onProgress != nil {
		r.onProgress(r.current)
	}
}

// opened reports where a new session begins.
func (r *reporter) opened(session *sinkstate.Session) {
	r.committed(sinkstate.Advance{Position: session.Position(), CommitTime: session.CommitTime()})
	r.waitFor(sinkstate.Waiting{})
}

// saved reports the idle progress that a session may have saved.
func (r *reporter) saved(session *sinkstate.Session) {
	r.mu.Lock()
	known := r.current.Position
	r.signsOfLife++
	r.mu.Unlock()
	if session.Position() != known {
		r.committed(sinkstate.Advance{Position: session.Position()})
	}
}

func (r *reporter) committed(a sinkstate.Advance) {
	r.backlog.committed(a.Position)
	r.update(func(p *Progress) {
		r.signsOfLife++
		r.lock = sinkstate.Waiting{}
		p.Position = a.Position
		p.Transactions += a.Transactions
		p.Changes += a.Changes
		if !a.CommitTime.IsZero() {
			p.CommitTime = a.CommitTime
		}
		p.Err = nil
	})
}

// loading reports how far a pipeline has got with some tables, or without any that it is done.
func (r *reporter) loading(by *pipeline, tables string, rows int64) {
	r.update(func(p *Progress) {
		if tables != "" {
			r.loader, p.Loading, p.SnapshotRows = by, tables, rows
		} else if r.loader == by {
			r.loader, p.Loading = nil, ""
		}
	})
}

func (r *reporter) retrying(err error) {
	r.update(func(p *Progress) {
		p.Retries++
		p.Err = err
	})
}

func (r *reporter) waitFor(what sinkstate.Waiting) { r.update(func(*Progress) { r.waiting = what }) }

// state returns what the sink knows that it waits for, and its signs of life.
func (r *reporter) state() (sinkstate.Waiting, int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting, r.signsOfLife
}

// watched reports the lock that the sink waits for, if any, and a backlog that has
// begun since the last report.
func (r *reporter) watched(lock sinkstate.Waiting) {
	r.mu.Lock()
	changed := lock != r.lock || !r.backlog.oldest().Equal(r.current.PendingSince)
	r.mu.Unlock()
	if changed {
		r.update(func(*Progress) { r.lock = lock })
	}
}
