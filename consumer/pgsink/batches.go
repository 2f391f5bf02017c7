package pgsink

// Reading ahead for Run, so that it can commit together what is waiting.

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/keep"
	"github.com/unbottle/unbottle/consumer/internal/schedule"
)

// batches yields an Idle transaction, or one or more others that have the same stale and joining tables.
type batches = iter.Seq2[[]*unbottle.Transaction, error]

// inBatches follows a source, with up to most transactions in a batch.
func inBatches(ctx context.Context, source Source, from unbottle.Position, most int) batches {
	return func(yield func([]*unbottle.Transaction, error) bool) {
		if most <= 1 {
			source.Follow(ctx, from)(func(txn *unbottle.Transaction, err error) bool { return yield([]*unbottle.Transaction{txn}, err) })
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		g := &gatherer{most: most, waiting: make(chan gathered, 1), left: make(chan struct{})}
		var reader sync.WaitGroup
		defer reader.Wait()
		defer cancel()
		defer close(g.left)
		var failure error
		reader.Go(func() {
			defer close(g.waiting)
			failure = g.read(source.Follow(ctx, from))
		})
		for next := range g.waiting {
			if len(next.txns) > 0 && !yield(next.txns, nil) || next.idle != nil && !yield([]*unbottle.Transaction{next.idle}, nil) {
				return
			}
			if next.handled != nil {
				close(next.handled)
			}
		}
		if failure != nil {
			yield(nil, failure)
		}
	}
}

// gathered is a batch, and the progress that has followed it.
type gathered struct {
	txns  []*unbottle.Transaction
	idle  *unbottle.Transaction
	last  *unbottle.Transaction // of them all
	bytes int64
	// handled is set for a transaction that is read straight from the source, which must wait.
	handled chan struct{}
}

// gatherer fills the next batch while the last is written.
type gatherer struct {
	most    int
	waiting chan gathered
	left    chan struct{} // closed once nothing more is taken or read
}

func (g *gatherer) read(all transactions) error {
	for txn, err := range all {
		if err != nil || !g.add(txn) {
			return err
		}
	}
	return nil
}

func (g *gatherer) add(txn *unbottle.Transaction) (goOn bool) {
	if !schedule.Structural(txn) {
		if kept, ok := keep.Transaction(txn, partBytes); ok {
			next := g.reopen(txn)
			next.last, next.idle = kept.Txn, kept.Txn
			if !txn.Idle {
				next.txns, next.bytes, next.idle = append(next.txns, kept.Txn), next.bytes+kept.Bytes, nil
			}
			return g.put(next)
		}
	}
	alone := gathered{txns: []*unbottle.Transaction{txn}, handled: make(chan struct{})}
	if !g.put(alone) {
		return false
	}
	select {
	case <-alone.handled:
		return true
	case <-g.left:
		return false
	}
}

// reopen takes back the waiting batch if txn may join it, and else begins another.
func (g *gatherer) reopen(txn *unbottle.Transaction) gathered {
	select {
	case b := <-g.waiting:
		if len(b.txns) < g.most && b.bytes < batchBytes && slices.Equal(b.last.Stale, txn.Stale) && slices.Equal(b.last.Joining, txn.Joining) {
			return b
		}
		g.waiting <- b
	default:
	}
	return gathered{}
}

func (g *gatherer) put(next gathered) bool {
	select {
	case g.waiting <- next:
		return true
	case <-g.left:
		return false
	}
}
