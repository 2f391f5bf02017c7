package consumer

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/reorder"
	"github.com/unbottle/unbottle/internal/retry"
)

var errTooLate = retry.Permanentf("a transaction's changes can be read only until the next one is asked for: " +
	"read them inside the loop, and keep those that you need")

// changeSource emits changes until emit returns false, and can be run again.
type changeSource interface {
	each(emit func(unbottle.Change) bool) error
}

// delivery is a transaction while the caller has it.
type delivery struct {
	txn     unbottle.Transaction
	source  changeSource // nil for no changes
	over    atomic.Bool
	changes int64
	failure error
}

func (d *delivery) iterator() iter.Seq2[unbottle.Change, error] { return d.iterate }

func (d *delivery) iterate(yield func(unbottle.Change, error) bool) {
	if d.source == nil {
		return
	}
	if d.over.Load() {
		yield(unbottle.Change{}, errTooLate)
		return
	}
	var count int64
	err := d.source.each(func(change unbottle.Change) bool {
		count++
		return yield(change, nil)
	})
	if d.changes = max(d.changes, count); err != nil {
		d.failure = err
		yield(unbottle.Change{}, err)
	}
}

// hand gives a transaction to the caller, and moves on to next if it is handled.
func (s *stream) hand(d *delivery, next point) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if s.life.Err() != nil { // Close reaches s.ctx a moment later
		return errClosed
	}
	if err := s.rehearse(d); err != nil {
		return err
	}
	d.txn.Position, d.txn.Stale, d.txn.Changes = next.position, next.stale, d.iterator
	defer d.over.Store(true)
	if !s.deliver(&d.txn) {
		return errBreak
	}
	if d.failure != nil { // even if the caller took no notice
		return d.failure
	}
	if !d.txn.Idle {
		s.progress.transactions.Add(1)
		s.progress.changes.Add(d.changes)
	}
	s.progress.moveTo(next)
	return nil
}

// rehearse reads changes ahead of the caller while there is a later snapshot to
// skip to. A loss that only reading them shows would end the caller's loop first.
func (s *stream) rehearse(d *delivery) error {
	if !s.config.Resnapshot || d.source == nil {
		return nil
	}
	var superseded bool
	s.progress.locked(func() { superseded = s.progress.head.BaseAt > s.mark.At })
	if !superseded {
		return nil
	}
	return d.source.each(func(unbottle.Change) bool { return true })
}

func (s *stream) idle(next point) error {
	return s.hand(&delivery{txn: unbottle.Transaction{Idle: true}}, next)
}

func (s *stream) deliverTransaction(held *reorder.Transaction, next point) error {
	defer held.Close()
	return s.hand(&delivery{
		txn:    unbottle.Transaction{XID: held.XID, LSN: held.LSN, Time: time.UnixMicro(held.Time).UTC()},
		source: heldChanges{s, held},
	}, next)
}

// heldChanges decodes a buffered transaction.
type heldChanges struct {
	*stream
	held *reorder.Transaction
}

func (h heldChanges) each(emit func(unbottle.Change) bool) error {
	// A key change is a delete and then a create. The delete waits here to see
	// whether this shard has the create too.
	var leaving unbottle.Change
	for record, err := range h.held.Records {
		if err != nil {
			return h.sources.explain(err)
		}
		change, keyChange, err := h.sources.byIndex[record.Origin].change(record)
		if err != nil {
			return err
		}
		if leaving.Op != 0 {
			if keyChange && change.Op == unbottle.Insert && change.Seq == leaving.Seq+1 && change.Table == leaving.Table {
				change.Op, change.Before, change.Seq = unbottle.Update, leaving.Before, leaving.Seq
			} else if !emit(leaving) {
				return nil
			}
			leaving = unbottle.Change{}
		}
		if keyChange && change.Op == unbottle.Delete {
			leaving = change
		} else if !emit(change) {
			return nil
		}
	}
	if leaving.Op != 0 {
		emit(leaving)
	}
	return nil
}

// change decodes a record of a transaction.
func (s *source) change(record reorder.Record) (change unbottle.Change, keyChange bool, err error) {
	decoded, err := s.decode(record.Offset, record.Body)
	if err != nil {
		return change, false, err
	}
	change = unbottle.Change{Table: s.decoder.Table(), Before: decoded.Before, After: decoded.After, Seq: record.Seq}
	switch decoded.Op {
	case rowcodec.Create:
		change.Op = unbottle.Insert
	case rowcodec.Update:
		change.Op = unbottle.Update
	case rowcodec.Delete:
		change.Op = unbottle.Delete
	case rowcodec.Truncate:
		change.Op = unbottle.Truncate
	default:
		err = loss(s.partition, record.Offset, "a transaction has a record with the operation %q", decoded.Op)
	}
	if s.lacksOldRows && (change.Op == unbottle.Update || change.Op == unbottle.Delete) {
		err = noOldRows(change.Table.TableName)
	}
	return change, decoded.KeyChange, err
}
