// Package consumertest builds transactions from plain Go values, for tests of
// handlers that need neither Kafka nor a source database.
//
// Describe tables with [Table], make changes with [Insert], [Update], [Delete] and
// [Truncate], and add them to a [Source]. Each addition returns a transaction to
// pass to a handler, and the Source can feed package pgsink.
package consumertest

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
)

// Source is a history of transactions, with XIDs, LSNs, times and positions that
// are the same in every run. The zero Source is empty and ready for concurrent use.
type Source struct {
	mu      sync.Mutex
	history []*unbottle.Transaction
	closed  bool
	grown   chan struct{} // closed at the next addition; nil if nobody waits
}

// Commit adds a transaction.
func (s *Source) Commit(changes ...Change) *unbottle.Transaction {
	return s.Add(unbottle.Transaction{}, changes...)
}

// Snapshot adds a snapshot of the tables, whose rows are the given inserts.
func (s *Source) Snapshot(tables []*unbottle.Table, inserts ...Change) *unbottle.Transaction {
	return s.Add(unbottle.Transaction{Replaces: tables}, inserts...)
}

var epoch = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// Add adds any kind of transaction: it takes Replaces, Removes, Stale, Idle and Time
// from txn, and fills in the rest. A snapshot gets its Truncates by itself.
func (s *Source) Add(txn unbottle.Transaction, changes ...Change) *unbottle.Transaction {
	var truncates []Change
	for _, table := range txn.Replaces {
		truncates = append(truncates, Truncate(table))
	}
	changes = slices.Concat(truncates, changes)
	txn.Changes = func() iter.Seq2[unbottle.Change, error] {
		return func(yield func(unbottle.Change, error) bool) {
			for seq, c := range changes {
				if c.err != nil {
					yield(unbottle.Change{}, c.err)
					return
				}
				if c.change.Seq = int64(seq); c.message == nil && !yield(c.change, nil) {
					return
				}
			}
		}
	}
	txn.Messages = func() iter.Seq2[unbottle.Message, error] {
		return func(yield func(unbottle.Message, error) bool) {
			for seq, c := range changes {
				if c.message != nil && !yield(unbottle.Message{Seq: int64(seq), Prefix: c.message.Prefix, Content: c.message.Content}, nil) {
					return
				}
			}
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	n := len(s.history) + 1
	txn.XID, txn.LSN = 0, unbottle.LSN(n)<<8
	next := txn.LSN
	if txn.Time.IsZero() && !txn.Idle {
		txn.Time = epoch.Add(time.Duration(n) * time.Second)
	}
	if txn.Idle {
		txn.LSN = 0
	} else if len(txn.Replaces)+len(txn.Removes) == 0 {
		txn.XID, next = uint32(1000+n), next+1
	}
	txn.Position = unbottle.Position(position.Hide(position.Fields{Namespace: 1, Mark: int64(n), LSN: uint64(next)}))
	s.history = append(s.history, &txn)
	s.wake()
	return &txn
}

// Close makes Follow end after the last transaction, and so makes a sink return.
func (s *Source) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wake()
}

func (s *Source) wake() {
	if s.grown != nil {
		close(s.grown)
		s.grown = nil
	}
}

// Follow yields the transactions after from, and waits for more until the Source
// is closed or ctx ends.
func (s *Source) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		for i := 0; ; i++ {
			txn, err := s.await(ctx, i)
			if err != nil {
				yield(nil, err)
				return
			}
			if txn == nil || txn.Position.Compare(from) > 0 && !yield(txn, nil) {
				return
			}
		}
	}
}

// await returns the i-th transaction, or nil if there will be none.
func (s *Source) await(ctx context.Context, i int) (*unbottle.Transaction, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		if i < len(s.history) {
			return s.history[i], nil
		}
		if s.closed {
			return nil, nil
		}
		if s.grown == nil {
			s.grown = make(chan struct{})
		}
		grown := s.grown
		s.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return nil, ctx.Err()
}
