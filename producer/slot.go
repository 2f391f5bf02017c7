package producer

// The replication slot: taking hold of it, and dropping abandoned ones. It
// touches only the source; package startup judges what it finds.

import (
	"context"
	"errors"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

// holdSlot starts the stream, once it has shown that the slot and the source's
// history continue the marks up to from. It returns the slot's own position.
func (s *session) holdSlot(ctx context.Context, state *wire.State, from unbottle.LSN) (*pgsource.Stream, unbottle.LSN, error) {
	lookUp := func() (*pgsource.Slot, error) { return s.source.Slot(ctx, s.cfg.Namespace, state.Slot) }
	check := func() (*pgsource.Slot, error) {
		slot, err := lookUp()
		if err != nil {
			return nil, err
		}
		return slot, startup.CheckSlot(state.Slot, slot, from)
	}
	if _, err := check(); err != nil {
		return nil, 0, err
	}
	stream, err := s.source.Stream(ctx, state.Slot, s.policy.Publication, lookUp)
	// Only while we hold the slot can no one else move it. And if we could not take
	// it, Postgres has several ways to say that it is gone or invalid.
	slot, slotErr := check()
	if err != nil {
		return nil, 0, errors.Join(slotErr, err)
	}
	if slotErr != nil {
		stream.Close()
		return nil, 0, slotErr
	}
	if err := stream.History.Contains(state.Timeline, from); err != nil {
		stream.Close()
		return nil, 0, startup.CannotResume("%w", err)
	}
	stream.ReadBacklogsInBulk(ctx, s.bulkRest, s.log)
	return stream, slot.Confirmed, nil
}

// dropAbandonedSlots drops what earlier epochs left, other than keep.
func (s *session) dropAbandonedSlots(ctx context.Context, keep string) error {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	slots, err := s.source.Slots(ctx, s.cfg.Namespace)
	for _, name := range s.plan.Abandoned(slots, s.cfg.Namespace, s.open, keep) {
		if err := s.source.DropSlot(ctx, name); err != nil {
			s.log.Warn("an abandoned slot holds back the source's WAL; drop it by hand", "slot", name, "error", err)
		} else {
			s.log.Info("dropped an abandoned slot", "slot", name)
		}
	}
	return err
}
