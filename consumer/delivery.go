package consumer

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/retry"
)

var errTooLate = retry.Permanentf("a transaction's changes can be read only until the next one is asked for: " +
	"read them inside the loop, and keep those that you need")

// changeReader emits changes until emit returns false, and can be run again.
type changeReader interface {
	each(emit func(unbottle.Change) bool) error
}

// delivery is a transaction while the caller has it.
type delivery struct {
	txn     unbottle.Transaction
	changes changeReader // nil for none
	over    atomic.Bool
	count   int64 // of the changes that were read
	failure error
}

func (d *delivery) iterator() iter.Seq2[unbottle.Change, error] { return d.iterate }

func (d *delivery) iterate(yield func(unbottle.Change, error) bool) {
	if d.changes == nil {
		return
	}
	if d.over.Load() {
		yield(unbottle.Change{}, errTooLate)
		return
	}
	var count int64
	err := d.changes.each(func(change unbottle.Change) bool {
		count++
		return yield(change, nil)
	})
	d.count = max(d.count, count)
	if err != nil {
		d.failure = err
		yield(unbottle.Change{}, err)
	}
}

func (s *stream) deliverTransaction(ctx context.Context, txn *assemble.Transaction, after assemble.Point) error {
	defer txn.Close()
	if after.Mark.Migration != nil {
		return s.deliverMigration(ctx, transactionChanges{s.reader, txn}, after)
	}
	return s.handOver(ctx, &delivery{
		txn:     unbottle.Transaction{XID: txn.Header.XID, LSN: txn.LSN(), Time: txn.Header.Time()},
		changes: transactionChanges{s.reader, txn},
	}, after)
}

func (s *stream) deliverIdle(ctx context.Context, after assemble.Point) error {
	if after.Position == s.progress.point().Position { // the caller resumed here
		s.progress.moveTo(after)
		return nil
	}
	if after.Mark.Seeding && !s.config.ChangesOnly {
		return nil
	}
	return s.handOver(ctx, &delivery{txn: unbottle.Transaction{Idle: true}}, after)
}

// handOver gives a transaction to the caller, and moves the position if it is handled.
func (s *stream) handOver(ctx context.Context, d *delivery, after assemble.Point) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.client.Life().Err() != nil { // Close reaches ctx a moment later
		return fetch.ErrClosed
	}
	if err := s.prevalidate(d); err != nil {
		return err
	}
	altered, err := s.alteredTables(ctx, after)
	if err != nil {
		return err
	}
	d.txn.Altered = altered
	if s.config.SchemaChanges && after.Position.LSN() == after.Mark.To {
		d.txn.Sequences = after.Mark.Sequences
	}
	d.txn.Position = after.Position
	d.txn.Stale, d.txn.Joining = after.Stale, after.Joining
	if held, err := s.mindStale(ctx, d, after); held || err != nil {
		return err
	}
	d.txn.Changes, d.txn.Messages = d.iterator, d.messages()
	defer d.over.Store(true)
	if s.pool != nil {
		return s.pool.take(d, after)
	}
	if !s.deliver(&d.txn) {
		return errBreak
	}
	if d.failure != nil { // even if the caller took no notice
		return d.failure
	}
	if d.txn.Idle {
		s.progress.moveTo(after)
	} else {
		s.progress.pass(d.count, after)
	}
	return nil
}

// alteredTables returns those that a mark names, with its last delivery.
func (s *stream) alteredTables(ctx context.Context, after assemble.Point) (tables []*unbottle.Table, err error) {
	for _, altered := range after.Mark.Altered {
		if !s.subscription.Has(altered.Table) || after.Position.LSN() != after.Mark.To || slices.Contains(after.Joining, altered.Table) {
			continue
		}
		schema, err := s.reader.FetchSchema(ctx, s.client.MarksPartition(), after.Mark.At, altered.Prefix)
		if err != nil {
			return nil, err
		}
		tables = append(tables, schema.Decoder.Table())
	}
	return tables, nil
}

// prevalidate reads changes ahead of the caller while there is a later snapshot to
// skip to. A loss that only reading them shows would end the caller's loop first.
func (s *stream) prevalidate(d *delivery) error {
	if !s.config.Resnapshot || d.changes == nil || s.client.LastHead().BaseAt <= s.assembler.Current().At {
		return nil
	}
	return d.changes.each(func(unbottle.Change) bool { return true })
}
