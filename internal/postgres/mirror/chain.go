package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
)

// shortenChains merges each update into the last change that wrote its row, unless it
// touches a value for which rows compete. It serves tables that cannot be
// folded. Postgres cannot remove the versions that a transaction leaves of a row, and
// steps through all of them at each update, so a long one costs the square of their number.
func (b *Binding) shortenChains(changes []*unbottle.Change) []*unbottle.Change {
	shortened := make([]*unbottle.Change, 0, len(changes))
	writers := map[string]int{} // places in shortened, by the identity of the row that they left
	var identity []byte
	for _, change := range changes {
		at, merged := len(shortened), change
		switch change.Op {
		case unbottle.Truncate:
			clear(writers)
		case unbottle.Update, unbottle.Delete:
			identity = b.appendIdentity(identity[:0], change.Before)
			last, found := writers[string(identity)]
			delete(writers, string(identity))
			if found && change.Op == unbottle.Update && !b.contests(shortened[last].After, change.After) {
				both := *shortened[last]
				both.After = overlay(both.After, change)
				at, merged = last, &both
			}
		case unbottle.Insert:
		}
		if at == len(shortened) {
			shortened = append(shortened, nil)
		}
		shortened[at] = merged
		if !merged.After.IsZero() {
			identity = b.appendIdentity(identity[:0], merged.After)
			writers[string(identity)] = at
		}
	}
	return shortened
}

func (b *Binding) appendIdentity(identity []byte, row unbottle.Row) []byte {
	for _, place := range b.identity {
		value := row.Values()[place]
		identity = append(append(append(identity, byte(value.Kind)), value.Text...), 0) // no text holds a zero
	}
	return identity
}

// contests reports whether an update may change a value of the key, or one under a
// unique or exclusion index.
func (b *Binding) contests(row, updated unbottle.Row) bool {
	before, after := row.Values(), updated.Values()
	return slices.ContainsFunc(b.contested, func(place int) bool { return after[place].Kind != unbottle.Absent && after[place] != before[place] })
}
