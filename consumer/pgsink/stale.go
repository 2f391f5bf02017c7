package pgsink

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// consistent reports whether the target, after a transaction, is in a state that
// the source had. A mirror commits only there.
func consistent(txn *unbottle.Transaction) bool { return len(txn.Stale) == 0 }

// staleTables decides what a mirror does about stale tables. It does no I/O.
//
// A stretch of transactions with stale tables becomes one target transaction. The
// mirror first reads ahead to the stretch's end, and then goes back to apply it.
// It would otherwise wait with a transaction open, holding its locks, and on the
// source's own server it would block the very snapshot that it waits for.
type staleTables struct {
	// repair lists the tables that count as stale until a snapshot replaces or removes
	// them. repairedAt says where one did, since a later reading may start on either side.
	repair     []unbottle.TableName
	repairedAt map[unbottle.TableName]unbottle.Position
	unrepaired []unbottle.TableName

	lookahead lookahead
}

type lookahead int

const (
	notLooking lookahead = iota
	looking              // for the end of a stretch
	endSeen              // of the stretch that is being applied
)

// staleAction is what to do with a transaction.
type staleAction int

const (
	applyIt        staleAction = iota
	beginLookahead             // skip it, and say that the mirror waits
	lookFurther                // skip it
	goBack                     // read again from the last one that was applied
)

func newStaleTables(repair []unbottle.TableName) *staleTables {
	return &staleTables{repair: repair, repairedAt: map[unbottle.TableName]unbottle.Position{}}
}

// addRepair makes a table count as stale, from the next reading on.
func (s *staleTables) addRepair(name unbottle.TableName) {
	delete(s.repairedAt, name)
	if !slices.Contains(s.repair, name) {
		s.repair = append(slices.Clip(s.repair), name)
	}
}

func (s *staleTables) awaitsRepair(name unbottle.TableName) bool {
	_, repaired := s.repairedAt[name]
	return !repaired && slices.Contains(s.repair, name)
}

// readFrom begins a reading of the source, which may be the one that goBack asked for.
func (s *staleTables) readFrom(from unbottle.Position, wentBack bool) {
	s.lookahead = notLooking
	if wentBack {
		s.lookahead = endSeen
	}
	s.unrepaired = slices.DeleteFunc(slices.Clone(s.repair), func(name unbottle.TableName) bool {
		at, repaired := s.repairedAt[name]
		// Another life of the namespace starts with a snapshot of every table.
		return repaired && !from.IsZero() && (at.Compare(from) <= 0 || !sinkstate.SameNamespace(at, from))
	})
}

// next returns the transaction without its stale tables' part, and what to do with it.
func (s *staleTables) next(txn *unbottle.Transaction) (*unbottle.Transaction, staleAction) {
	s.noteRepairs(txn)
	if len(txn.Stale)+len(s.unrepaired) > 0 {
		txn = without(txn, slices.Concat(txn.Stale, s.unrepaired))
	}
	switch {
	case s.lookahead == looking && consistent(txn):
		return txn, goBack
	case s.lookahead == looking:
		return txn, lookFurther
	case consistent(txn):
		s.lookahead = notLooking
	case s.lookahead == notLooking:
		s.lookahead = looking
		return txn, beginLookahead
	}
	return txn, applyIt
}

func (s *staleTables) noteRepairs(txn *unbottle.Transaction) {
	s.unrepaired = slices.DeleteFunc(s.unrepaired, func(name unbottle.TableName) bool {
		repaired := slices.Contains(txn.Removes, name) ||
			slices.ContainsFunc(txn.Replaces, func(t *unbottle.Table) bool { return t.TableName == name })
		if repaired {
			s.repairedAt[name] = txn.Position
		}
		return repaired
	})
}

// without returns a transaction in which these tables are stale, and have no part.
func without(txn *unbottle.Transaction, stale []unbottle.TableName) *unbottle.Transaction {
	isStale := func(t *unbottle.Table) bool { return slices.Contains(stale, t.TableName) }
	rest := *txn
	rest.Stale = stale
	rest.Replaces = slices.DeleteFunc(slices.Clone(txn.Replaces), isStale)
	rest.Altered = slices.DeleteFunc(slices.Clone(txn.Altered), isStale)
	rest.Changes = func() iter.Seq2[unbottle.Change, error] {
		return func(yield func(unbottle.Change, error) bool) {
			for change, err := range txn.Changes() {
				if (err != nil || !isStale(change.Table)) && !yield(change, err) {
					return
				}
			}
		}
	}
	return &rest
}

// staleSource reads a source as staleTables says.
type staleSource struct {
	source   Source
	tables   *staleTables
	log      *slog.Logger
	progress *reporter

	// news is signalled when a lookahead begins.
	news chan struct{}
	mu   sync.Mutex
	// awaited has the stale tables while it looks ahead. shapes has the tables that it
	// has seen replaced or altered, and migrations the transactions that alter a type.
	awaited    []unbottle.TableName
	shapes     []*unbottle.Table
	migrations []*unbottle.Transaction
}

func (s *staleSource) holding() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.awaited) > 0
}

func (s *staleSource) awaitedTables() map[unbottle.TableName]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return setOf(s.awaited)
}

// ahead returns the tables that the stretch being applied will replace or alter, and its
// transactions that alter a type, without their changes.
func (s *staleSource) ahead() ([]*unbottle.Table, []*unbottle.Transaction) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shapes, s.migrations
}

func (s *staleSource) noteAhead(txn *unbottle.Transaction, action staleAction) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if action == beginLookahead {
		s.shapes, s.migrations = nil, nil
		signal(s.news)
	}
	if altersType(txn) {
		s.migrations = append(s.migrations, &unbottle.Transaction{LSN: txn.LSN, XID: txn.XID, SchemaChanges: txn.SchemaChanges})
	}
	s.awaited = txn.Stale
	s.shapes = append(append(s.shapes, txn.Altered...), txn.Replaces...)
}

func (s *staleSource) Follow(ctx context.Context, from unbottle.Position) transactions {
	return func(yield func(*unbottle.Transaction, error) bool) {
		s.tables.readFrom(from, false)
		defer s.noteAhead(&unbottle.Transaction{}, lookFurther)
	reading:
		for {
			for txn, err := range s.source.Follow(ctx, from) {
				if err != nil {
					yield(nil, err)
					return
				}
				txn, action := s.tables.next(txn)
				if action != applyIt {
					s.noteAhead(txn, action)
				}
				switch action {
				case applyIt:
					from = txn.Position
					if !yield(txn, nil) {
						return
					}
				case beginLookahead:
					what := fmt.Sprintf("a snapshot of %s", txn.Stale)
					s.log.Info("waiting for " + what + "; the producer takes one after a migration, and `unbottle snapshot --tables` asks for one")
					s.progress.waitFor(sinkstate.Waiting{For: sinkstate.ForSnapshot, Text: what})
				case lookFurther:
				case goBack:
					s.progress.waitFor(sinkstate.Waiting{})
					s.tables.readFrom(from, true)
					continue reading
				}
			}
			return
		}
	}
}
