package producer

// A namespace's start, also after a reseeding. It is the only code that makes the
// publication and the slot, and it removes them again unless a mark may name them.

import (
	"context"
	"slices"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

type newSlot struct {
	session *session
	// These are what it has made in the source and no mark names yet.
	publication bool
	slot        string
}

// create returns the mark that names the slot, once that counts.
func (f *newSlot) create(ctx context.Context) (*wire.Mark, error) {
	s := f.session
	s.meter.setPhase(PhaseCopying)
	plan, err := catalogwatch.PlanFirst(ctx, s.source.Conn, s.server, s.policy)
	if err != nil {
		return nil, err
	}
	f.publication = plan.Create != ""
	if err := s.catalog.Prepare(ctx, plan); err != nil {
		return nil, err
	}
	if err := s.dropAbandonedSlots(ctx, ""); err != nil {
		return nil, err
	}
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Warn("Postgres makes the slot once the transactions that are writing now have ended; see pg_stat_activity and pg_prepared_xacts")
	})
	f.slot = pgsource.SlotName(s.cfg.Namespace, s.open.Namespace.String(), s.open.Epoch)
	start, timeline, err := s.source.CreateSlot(ctx, f.slot)
	slow.Stop()
	if err != nil {
		return nil, err
	}
	s.tables.Seed(tables.Origin{
		Source: wire.Source(s.server.Source), Timeline: timeline, Slot: f.slot,
		Publication: s.policy.Publication, OwnsPublication: s.policy.OwnsPublication,
	})
	part := &batch.Part{}
	s.tables.End(part, start, wire.Commit{})

	// From here on the mark may count without our knowing, so its slot must stay.
	f.publication = false
	f.slot = ""
	return s.sendAndWait(ctx, part)
}

// undo removes what an unfinished attempt has made, even if ctx has ended.
func (f *newSlot) undo(ctx context.Context) {
	if !f.publication && f.slot == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := f.remove(ctx); err != nil {
		f.session.log.Warn("could not clean up after a failed start; the next start or `unbottle drop` will",
			"slot", f.slot, "error", err)
	}
}

func (f *newSlot) remove(ctx context.Context) error {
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
