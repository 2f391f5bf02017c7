package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

// seedTraces is what a seeding has made in the source and no mark names yet.
type seedTraces struct {
	publication bool
	slot        string
}

// seedPlan is a pgcatalog.Plan with no problems.
type seedPlan struct {
	statements     []string
	newPublication bool
	unlogged       []string
}

func (s *session) planSeed(ctx context.Context) (seedPlan, error) {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	catalog, err := pgcatalog.Read(ctx, s.source.Conn, s.policy.Publication)
	if err != nil {
		return seedPlan{}, err
	}
	plan := s.policy.FirstPlan(catalog, s.server)
	return seedPlan{plan.Statements, catalog.Publication == nil, catalog.Unlogged(s.policy.Selection)},
		retry.Permanent(errors.Join(plan.Problems...))
}

// seed makes the publication and a slot, copies every table at the slot's start,
// and returns the snapshot's mark once it counts.
func (s *session) seed(ctx context.Context) (*wire.Mark, error) {
	s.meter.setPhase(PhaseCopying)
	if err := s.preparePublication(ctx); err != nil {
		return nil, err
	}
	if err := s.dropEarlierSlots(ctx, ""); err != nil {
		return nil, err
	}
	requests := s.requests.pending()
	s.seeded.slot = pgsource.SlotName(s.cfg.Namespace, s.open.Namespace, s.open.Epoch)
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Warn("Postgres makes the slot once the transactions that are writing now have ended; see pg_stat_activity and pg_prepared_xacts")
	})
	snapshot, err := s.source.CreateSlot(ctx, s.seeded.slot)
	if slow.Stop(); err != nil {
		return nil, err
	}
	defer snapshot.Close()

	catalog, err := pgcatalog.Read(ctx, snapshot.Conn, s.policy.Publication)
	if err != nil {
		return nil, err
	}
	surveyed := &surveyor{session: s}
	if err := surveyed.load(catalog); err != nil {
		return nil, err
	}
	if len(surveyed.published) == 0 {
		s.log.Warn("there is no table to publish yet")
	}
	state := &s.live.state
	state.Source, state.Timeline, state.Slot = s.server.Source, snapshot.Timeline, s.seeded.slot
	state.Publication, state.OwnsPublication = s.policy.Publication, s.policy.OwnsPublication
	end, err := surveyed.copy(ctx, snapshot, requests, true)
	if err != nil {
		return nil, err
	}

	// From here on the mark may count without our knowing, so its slot must stay.
	s.seeded, end.counted = seedTraces{}, make(chan *wire.Mark, 1)
	if err := s.out.send(ctx, &piece{boundary: end}); err != nil {
		return nil, err
	}
	select {
	case mark := <-end.counted:
		s.reseeding = false
		return mark, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// preparePublication comes before the slot, which cannot decode what is older.
func (s *session) preparePublication(ctx context.Context) error {
	plan, err := s.planSeed(ctx)
	if err != nil {
		return err
	}
	if len(plan.unlogged) > 0 {
		s.log.Warn("unlogged tables cannot be published", "tables", strings.Join(plan.unlogged, ", "))
	}
	s.seeded.publication = plan.newPublication
	err = pgx.BeginFunc(ctx, s.source.Conn, func(tx pgx.Tx) error {
		for _, statement := range plan.statements {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%.200s: %w", statement, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("set up the publication: %w", err)
	}
	for _, statement := range plan.statements {
		s.log.Info("changed the source", "statement", statement)
	}
	return nil
}

// dropEarlierSlots drops what earlier epochs left, which no mark can name now.
// A later epoch's slot is never touched: we may have been fenced already.
func (s *session) dropEarlierSlots(ctx context.Context, keep string) error {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	slots, err := s.source.Slots(ctx, s.cfg.Namespace)
	for _, slot := range slots {
		ours := slot.Name == pgsource.SlotName(s.cfg.Namespace, s.open.Namespace, slot.Epoch)
		// One with another id was made before the marks were lost.
		if slot.Name == keep || ours && slot.Epoch >= s.open.Epoch || !ours && !s.reseeding {
			continue
		}
		if err := s.source.DropSlot(ctx, slot.Name); err != nil {
			s.log.Warn("an abandoned slot holds back the source's log; drop it by hand", "slot", slot.Name, "error", err)
		} else {
			s.log.Info("dropped an abandoned slot", "slot", slot.Name)
		}
	}
	return err
}

// undoSeed removes what a seeding that failed has made, even if ctx has ended.
func (s *session) undoSeed(ctx context.Context) {
	if s.seeded == (seedTraces{}) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := s.removeTraces(ctx); err != nil {
		s.log.Warn("could not clean up after an unfinished snapshot; the next start or `unbottle drop` will",
			"slot", s.seeded.slot, "error", err)
	}
}

func (s *session) removeTraces(ctx context.Context) error {
	source, err := pgsource.Connect(ctx, s.cfg.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := source.DropSlot(ctx, s.seeded.slot); err != nil || !s.seeded.publication {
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
