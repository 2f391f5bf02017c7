package producer

// A namespace's first snapshot, also after a reseeding. It is the only code that
// makes the publication and the slot, and it removes them again if it fails.

import (
	"context"
	"slices"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

type firstSnapshot struct {
	session *session
	// These are what it has made in the source and no mark names yet.
	publication bool
	slot        string
}

// take copies every table at a new slot's start, and returns the snapshot's mark
// once that counts.
func (f *firstSnapshot) take(ctx context.Context) (*wire.Mark, error) {
	s := f.session
	s.meter.setPhase(PhaseCopying)
	requested := s.requests.Pending()
	snapshot, err := f.createSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	look, err := s.catalog.LookAt(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	plan := s.tables.PlanFirstSnapshot(tables.Origin{
		Source: wire.Source(s.server.Source), Timeline: snapshot.Timeline, Slot: f.slot,
		Publication: s.policy.Publication, OwnsPublication: s.policy.OwnsPublication,
	}, look, requested)
	s.logEvents()
	if len(plan.Copies) == 0 {
		s.log.Warn("there is no table to publish yet")
	}
	end, err := s.copyTables(ctx, snapshot, plan, wire.Commit{})
	if err != nil {
		return nil, err
	}

	// From here on the mark may count without our knowing, so its slot must stay.
	f.publication = false
	f.slot = ""
	if err := s.publisher.Send(ctx, end); err != nil {
		return nil, err
	}
	select {
	case mark := <-s.snapshotMarks:
		return mark, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *firstSnapshot) createSlot(ctx context.Context) (*pgsource.Snapshot, error) {
	s := f.session
	plan, err := catalogwatch.PlanFirst(ctx, s.source.Conn, s.server, s.policy)
	if err != nil {
		return nil, err
	}
	f.publication = plan.Create != ""
	if err := s.catalog.Prepare(ctx, plan); err != nil {
		return nil, err
	}
	if err := s.dropAbandonedSlots(ctx, s.plan.KeepSlot); err != nil {
		return nil, err
	}
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Warn("Postgres makes the slot once the transactions that are writing now have ended; see pg_stat_activity and pg_prepared_xacts")
	})
	defer slow.Stop()
	f.slot = pgsource.SlotName(s.cfg.Namespace, s.open.Namespace.String(), s.open.Epoch)
	return s.source.CreateSlot(ctx, f.slot)
}

// undo removes what an unfinished attempt has made, even if ctx has ended.
func (f *firstSnapshot) undo(ctx context.Context) {
	if !f.publication && f.slot == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := f.remove(ctx); err != nil {
		f.session.log.Warn("could not clean up after an unfinished snapshot; the next start or `unbottle drop` will",
			"slot", f.slot, "error", err)
	}
}

func (f *firstSnapshot) remove(ctx context.Context) error {
	s := f.session
	source, err := pgsource.Connect(ctx, s.cfg.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := source.DropSlot(ctx, f.slot); err != nil || !f.publication {
		return err
	}
	// A rival relies on the publication from its open mark on, and then by its slot.
	if head, err := s.marks.Head(ctx); err != nil || head.Mark != nil && head.Mark.Epoch != s.open.Epoch {
		return err
	}
	slots, err := source.Slots(ctx, s.cfg.Namespace)
	if err != nil || slices.ContainsFunc(slots, func(slot pgsource.Slot) bool { return !slot.Lost }) {
		return err
	}
	return source.DropPublication(ctx, s.policy.Publication)
}
