package pgsink

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// before ends all at the first point with no stale table at which every commit
// before limit has been yielded. Zero is no limit.
func before(limit unbottle.LSN, all transactions) transactions {
	if limit == 0 {
		return all
	}
	return func(yield func(*unbottle.Transaction, error) bool) {
		stale := false
		for txn, err := range all {
			if err != nil {
				yield(nil, err)
				return
			}
			if !stale && len(txn.Stale) == 0 && txn.XID != 0 && txn.LSN >= limit {
				txn = idleBefore(txn)
			}
			stale = len(txn.Stale) > 0
			last := !stale && sinkstate.Reached(txn.Position, limit)
			if !yield(txn, nil) || last {
				return
			}
		}
	}
}

// idleBefore reports the progress that a commit's arrival proves.
func idleBefore(commit *unbottle.Transaction) *unbottle.Transaction {
	at := position.Reveal(position.Opaque(commit.Position))
	at.LSN = uint64(commit.LSN)
	return &unbottle.Transaction{Idle: true, Position: unbottle.Position(position.Hide(at))}
}

// repairing is a source whose tables count as stale until a snapshot replaces or
// removes them.
type repairing struct {
	Source
	tables []unbottle.TableName
	// mendedAt outlasts an iteration, since the next may start on either side.
	mendedAt map[unbottle.TableName]unbottle.Position
}

func (r *repairing) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		broken := slices.DeleteFunc(slices.Clone(r.tables), func(name unbottle.TableName) bool {
			at, mended := r.mendedAt[name]
			// Another life of the namespace starts with a snapshot of every table.
			return mended && (at.Compare(from) <= 0 || namespaceOf(at) != namespaceOf(from))
		})
		for txn, err := range r.Source.Follow(ctx, from) {
			if err == nil && len(broken) > 0 {
				broken = slices.DeleteFunc(broken, func(name unbottle.TableName) bool { return r.mends(txn, name) })
				marked := *txn
				marked.Stale, txn = slices.Concat(txn.Stale, broken), &marked
			}
			if !yield(txn, err) {
				return
			}
		}
	}
}

func namespaceOf(p unbottle.Position) uint64 { return position.Reveal(position.Opaque(p)).Namespace }

func (r *repairing) mends(txn *unbottle.Transaction, name unbottle.TableName) bool {
	mended := slices.Contains(txn.Removes, name) ||
		slices.ContainsFunc(txn.Replaces, func(t *unbottle.Table) bool { return t.TableName == name })
	if mended {
		r.mendedAt[name] = txn.Position
	}
	return mended
}

// scouting is a source that yields a stretch with stale tables only once it has
// seen its end, by reading ahead and going back. A mirror would otherwise wait
// with a transaction open, holding its locks, and on the source's own server it
// would block the very snapshot that it waits for.
type scouting struct {
	Source
	sink *sink
}

func (s scouting) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		scouted := false // the end of the stretch at hand has been seen
		for again := true; again; {
			ahead := false
			again = false
			for txn, err := range s.Source.Follow(ctx, from) {
				if err != nil {
					yield(nil, err)
					return
				}
				stale := len(txn.Stale) > 0
				if ahead && !stale {
					scouted, again = true, true
					s.sink.waitingFor("")
					break
				}
				if !stale {
					scouted = false
				} else if !ahead && !scouted {
					ahead = true
					s.announce(txn.Stale)
				}
				if ahead {
					continue
				}
				if from = txn.Position; !yield(txn, nil) {
					return
				}
			}
		}
	}
}

func (s scouting) announce(stale []unbottle.TableName) {
	what := fmt.Sprintf("a snapshot of %s", stale)
	s.sink.Logger.Info("waiting for " + what + "; the producer takes one after a migration, and `unbottle snapshot --tables` asks for one")
	s.sink.waitingFor(what)
}
