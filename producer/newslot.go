package producer

// A namespace's start, also after a reseeding. It is the only code that makes the
// publication and the slot, and it removes them again if the start fails.

import (
	"context"
	"slices"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// trialTime is how long a new namespace has too little to lose to leave a slot behind.
const trialTime = time.Minute

type newSlot struct {
	session *session
	// These are what it has made in the source.
	publication bool
	slot        string
	// namedAt is when a mark that names them was sent. It may count without our knowing.
	namedAt time.Time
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
	if err := s.setUpTriggers(ctx, true); err != nil {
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
	f.namedAt = time.Now()
	return s.sendAndWait(ctx, part)
}

// undo removes what a start has made that ended with this error, even if ctx has ended.
// Once a mark names the slot it stays, so that the snapshot resumes, unless a new
// namespace has at once run into something that its user must mend.
func (f *newSlot) undo(ctx context.Context, ended error) (removed bool) {
	s, named := f.session, !f.namedAt.IsZero()
	refused := ctx.Err() == nil && !retry.Transient(ended) && s.open.BaseAt == wire.None && s.tables.Seeding() && time.Since(f.namedAt) < trialTime
	if !f.publication && f.slot == "" || named && !refused {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	var err error
	if named {
		err = f.disown(ctx)
	}
	if err == nil {
		err = f.remove(ctx)
	}
	if err != nil {
		s.log.Warn("could not clean up after a failed start; the next start or `unbottle drop` will", "slot", f.slot, "error", err)
	}
	return err == nil
}

// disown opens an epoch whose state has no slot.
func (f *newSlot) disown(ctx context.Context) error {
	s := f.session
	head, err := s.marks.Head(ctx)
	if err != nil {
		return err
	}
	if head.Mark == nil || head.Mark.Epoch != s.open.Epoch {
		return marklog.ErrFenced
	}
	writer, err := s.marks.Open(ctx, head, s.open.Namespace, s.open.State)
	if err == nil {
		s.open = writer.Last()
	}
	return err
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
	if err := s.removeTriggers(ctx, source); err != nil {
		return err
	}
	return source.DropPublication(ctx, s.policy.Publication)
}
