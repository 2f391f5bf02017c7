package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// OnStale is a policy for the time in which a subscribed table is stale: the source has
// changed its rows without logging them, and its snapshot is still to come.
type OnStale string

const (
	// StaleDeliver goes on, and leaves it to the caller to mind [unbottle.Transaction.Stale].
	StaleDeliver OnStale = "deliver"
	// StaleWait delivers nothing until no table is stale, and then all that came meanwhile as one
	// transaction, which is [unbottle.Merged] if it stands for several. So each transaction
	// ends in a state that the source had. It cannot go with Config.SchemaChanges,
	// ChangesOnly or Messages.
	StaleWait OnStale = "wait"
	// StaleFail ends the loop with [unbottle.ErrStale].
	StaleFail OnStale = "fail"
)

func (c Config) checkOnStale() error {
	switch {
	case !slices.Contains([]OnStale{"", StaleDeliver, StaleWait, StaleFail}, c.OnStale):
		return fmt.Errorf("Config.OnStale is %q: choose StaleDeliver, StaleWait or StaleFail", c.OnStale)
	case c.OnStale == StaleWait && c.SchemaChanges:
		return errors.New("Config.OnStale is StaleWait, which merges commits, and Config.SchemaChanges needs each statement in its own commit: choose one")
	case c.OnStale == StaleWait && (c.ChangesOnly || c.MessagesOnly || len(c.Messages) > 0):
		return errors.New("Config.OnStale is StaleWait, which merges commits and leaves out what a snapshot replaces, " +
			"so it cannot deliver each event: leave it out, or read the events with another consumer")
	}
	return nil
}

// firstMergedSeq keeps the idempotency keys of merged changes apart from all others.
const firstMergedSeq = 1 << 62

// hold is a stream's wait for stale tables. It keeps no changes: it reads on to the end
// of the wait, and they are read again from Kafka when the caller asks for them.
type hold struct {
	consumer *Consumer
	// The stream began at start, and before is where it has last delivered, if it has.
	start  assemble.Start
	before unbottle.Position

	waiting bool
	// first and last are the positions of the held transactions, if any is not idle.
	first, last unbottle.Position
	sum         unbottle.Transaction
}

func (c *Consumer) newHold(start assemble.Start) *hold {
	if c.config.OnStale != StaleWait {
		return nil
	}
	return &hold{consumer: c, start: start}
}

// mindStale reports whether a delivery is held back. One that ends a wait is made to
// stand for all of it.
func (s *stream) mindStale(ctx context.Context, d *delivery, after assemble.Point) (held bool, err error) {
	h, stale := s.hold, len(after.Stale) > 0
	switch {
	case stale && s.config.OnStale == StaleFail:
		return false, fmt.Errorf("%w: the source has changed %s without logging it: set Config.OnStale to StaleWait, "+
			"or run `unbottle snapshot` and start again from that snapshot", unbottle.ErrStale, after.Stale)
	case h == nil:
		return false, nil
	case stale:
		if !h.waiting {
			s.config.Logger.Info("waiting for a snapshot of stale tables", "tables", after.Stale)
		}
		h.waiting = true
		h.add(&d.txn)
		if !d.txn.Idle {
			if h.last = after.Position; h.first.IsZero() {
				h.first = after.Position
			}
		}
		return true, nil
	case !h.first.IsZero():
		err = h.merge(ctx, d, after.Mark)
	case h.waiting:
		d.txn.Altered = append(h.sum.Altered, d.txn.Altered...)
	}
	*h = hold{consumer: h.consumer, before: after.Position}
	return false, err
}

// add notes all of a transaction but its changes and its stale tables' part.
func (h *hold) add(txn *unbottle.Transaction) {
	update := func(sum, tables []*unbottle.Table) []*unbottle.Table {
		for _, table := range tables {
			if !slices.Contains(txn.Stale, table.TableName) {
				sum = append(slices.DeleteFunc(sum, func(t *unbottle.Table) bool { return t.TableName == table.TableName }), table)
			}
		}
		return sum
	}
	h.sum.Replaces, h.sum.Altered = update(h.sum.Replaces, txn.Replaces), update(h.sum.Altered, txn.Altered)
	for _, name := range txn.Removes {
		if !slices.Contains(h.sum.Removes, name) {
			h.sum.Removes = append(h.sum.Removes, name)
		}
	}
	if !txn.Idle {
		h.sum.LSN, h.sum.Time = txn.LSN, txn.Time
	}
}

func (h *hold) merge(ctx context.Context, d *delivery, end *wire.Mark) error {
	h.add(&d.txn)
	txn := h.sum
	txn.Merged, txn.Position, txn.Joining = true, d.txn.Position, d.txn.Joining
	d.txn, d.changes = txn, mergedChanges{ctx, *h, d.changes}
	if len(txn.Removes) == 0 {
		return nil
	}
	// A table that was removed may have come back.
	client := h.consumer.client
	return client.Retry(ctx, "reading the list of tables", func() error {
		state, err := client.Conn().Marks.State(ctx, end)
		if err == nil {
			d.txn.Removes = slices.DeleteFunc(d.txn.Removes, func(name unbottle.TableName) bool {
				return slices.ContainsFunc(state.Tables, func(live wire.LiveTable) bool { return live.Table == name })
			})
		}
		return err
	})
}

// mergedChanges are those of the held transactions, and then those of the one that ends the wait.
type mergedChanges struct {
	ctx    context.Context // the stream's, since the caller's iterator takes none
	held   hold
	ending changeReader // nil for none
}

func (m mergedChanges) each(emit func(unbottle.Change) bool) error {
	seq, wanted := int64(firstMergedSeq), true
	renumber := func(change unbottle.Change) bool {
		change.Seq = seq
		seq++
		wanted = emit(change)
		return wanted
	}
	if err := m.held.each(m.ctx, renumber); err != nil || !wanted || m.ending == nil {
		return err
	}
	return m.ending.each(renumber)
}

// each reads the held transactions again, in a stream whose progress nobody sees.
func (h *hold) each(ctx context.Context, emit func(unbottle.Change) bool) (err error) {
	start := h.start
	if !h.before.IsZero() {
		if start, err = h.consumer.locate(ctx, h.before); err != nil {
			return err
		}
	}
	var failure error
	_, err = h.consumer.streamTo(ctx, start, &progress{}, nil, recipient{loop: func(txn *unbottle.Transaction) bool {
		if txn.Position.Compare(h.first) < 0 { // it was before the time to start from
			return true
		}
		for change, err := range txn.Changes() {
			if failure = err; err != nil || !slices.Contains(txn.Stale, change.Table.TableName) && !emit(change) {
				return false
			}
		}
		return txn.Position.Compare(h.last) < 0
	}})
	switch {
	case errors.Is(context.Cause(ctx), errDeposed):
		return errDeposed
	case errors.Is(err, errBreak):
		return failure
	}
	return err
}
