package consumer

// Delivering a mark's schema changes, or stopping where they cannot be ignored.

import (
	"context"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// deliverMigration delivers a commit with DDL. changes is nil if it has no record for this consumer.
func (s *stream) deliverMigration(ctx context.Context, changes changeReader, after assemble.Point) (err error) {
	m := after.Mark.Migration
	d := &delivery{changes: changes, txn: unbottle.Transaction{
		XID: m.Commit.XID, LSN: m.Commit.LSN, Time: assemble.TimeOf(m.Commit), Removes: s.subscription.Filter(m.Removed),
	}}
	stop := slices.IndexFunc(m.Stops, func(stop wire.Stop) bool { return s.subscription.Has(stop.Table) })
	switch {
	case s.config.SchemaChanges:
		if d.txn.SchemaChanges, err = s.unpack(after.Mark, m.Changes); err != nil {
			return err
		}
	case stop >= 0 && !s.config.ChangesOnly:
		return &unbottle.SchemaChangeError{LSN: m.Commit.LSN, XID: m.Commit.XID, Table: m.Stops[stop].Table, Kind: m.Stops[stop].Kind}
	case changes == nil && len(d.txn.Removes) == 0:
		return s.deliverIdle(ctx, after)
	}
	return s.handOver(ctx, d, after)
}

func (s *stream) unpack(mark *wire.Mark, packed wire.Packed) ([]unbottle.SchemaChange, error) {
	changes, err := packed.Unpack()
	if err != nil {
		return nil, runs.Loss(s.client.MarksPartition(), mark.At, "%v", err)
	}
	return changes, nil
}

// awaitSchema returns once the newest snapshot of all tables has the schema.
func (c *Consumer) awaitSchema(ctx context.Context) error {
	var head *wire.Mark
	var state *wire.State
	err := c.client.Retry(ctx, "reading the namespace's state", func() (err error) {
		conn := c.client.Conn()
		if head, err = c.client.ReadHead(ctx, conn); err == nil {
			state, err = conn.Marks.State(ctx, head)
		}
		return err
	})
	if err != nil || state.Capture != nil {
		return err
	}
	return c.awaitMark(ctx, head, "waiting for a snapshot with the schema, which the producer takes when it is started with producer.Config.DDL",
		func(mark *wire.Mark) bool { return mark.Snapshot != nil && mark.Snapshot.Schema != nil })
}
