package pgsink

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// pending holds the changes that await writing, and knows how many of them may be
// committed. It does no I/O.
type pending struct {
	ops []mirror.Op
	// The first whole of ops can be committed, with the advance ready.
	whole int
	ready *sinkstate.Advance
	// tally counts what lies past ready, and midway says whether anything does.
	tally   sinkstate.Advance
	midway  bool
	changes int64 // of the transaction being read
	// idle is progress without changes that follows all else, or zero.
	idle unbottle.Position
}

func (p *pending) begin(txn *unbottle.Transaction) {
	p.changes = 0
	p.midway = p.midway || !txn.Idle
}

func (p *pending) add(op mirror.Op) {
	p.ops = append(p.ops, op)
	p.changes++
}

func (p *pending) end(txn *unbottle.Transaction) {
	p.tally.Include(txn, p.changes)
	switch {
	case !consistent(txn):
	case !p.midway && p.ready == nil:
		p.idle = txn.Position
	default:
		if p.ready == nil {
			p.ready = new(sinkstate.Advance)
		}
		p.ready.Add(p.tally)
		p.whole = len(p.ops)
		p.tally = sinkstate.Advance{}
		p.midway = false
		p.idle = unbottle.Position{} // it may compare as later, if the namespace was made anew
	}
}

// dropUnfinished forgets what cannot be committed.
func (p *pending) dropUnfinished() { p.ops = p.ops[:p.whole] }

// split returns the ops to commit, if ready is set, and those that follow them.
func (p *pending) split() (whole, rest []mirror.Op) { return p.ops[:p.whole], p.ops[p.whole:] }

// written forgets the ops.
func (p *pending) written() {
	clear(p.ops)
	p.ops = p.ops[:0]
	p.whole = 0
	p.ready = nil
}
