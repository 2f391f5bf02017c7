package startup

import (
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// Replay follows the transactions that a slot repeats and that marks already
// cover. The last of them must be the one that the marks name: a source restored
// from a disk copy passes every other check once it has written enough WAL.
type Replay struct {
	slotAt unbottle.LSN
	marked *wire.Mark

	inTransaction     bool
	current, repeated wire.Commit
}

// NewReplay starts at the slot's own position, and ends at a mark's.
func NewReplay(slotAt unbottle.LSN, marked *wire.Mark) *Replay {
	return &Replay{slotAt: slotAt, marked: marked}
}

// Repeats reports whether the stream's next message is to be discarded. Once it
// is not, the replay is over, and an error means that the source has another past.
func (r *Replay) Repeats(m *pgsource.Message) (bool, error) {
	switch m.Kind {
	case pgsource.Begin:
		if m.Commit.LSN >= r.marked.To {
			return false, r.check()
		}
		r.current = wire.Commit(m.Commit)
		r.inTransaction = true
	case pgsource.Insert, pgsource.Update, pgsource.Delete, pgsource.Truncate:
		r.repeated = r.current
	case pgsource.Logical: // which counted if its prefix was carried then
		if m.Transactional && r.current == r.marked.Last {
			r.repeated = r.current
		}
	case pgsource.Commit:
		r.inTransaction = false
	case pgsource.Keepalive:
		if !r.inTransaction && m.End >= r.marked.To {
			return false, r.check()
		}
	}
	return true, nil
}

func (r *Replay) check() error {
	last := r.marked.Last
	if r.repeated == last || r.repeated == (wire.Commit{}) && last.LSN < r.slotAt {
		return nil
	}
	return CannotResume("the source has another past than the one that was published, as after a restore from an "+
		"older copy: its last commit before %s is %s, not %s", r.marked.To, describe(r.repeated), describe(last))
}

func describe(c wire.Commit) string {
	if c == (wire.Commit{}) {
		return "none"
	}
	return fmt.Sprintf("transaction %d at %s", c.XID, c.LSN)
}
