package producer

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// resume takes hold of the slot and proves that its stream continues the marks.
// It returns the stream and the first message that is not yet published.
func (s *streamer) resume(ctx context.Context, group *errgroup.Group) (*pgsource.Stream, *pgsource.Message, error) {
	if _, err := s.checkSlot(ctx); err != nil {
		return nil, nil, err
	}
	stream, err := s.source.Stream(ctx, s.live.state.Slot, s.policy.Publication, func(pid uint32) error {
		slot, err := s.readSlot(ctx)
		if err == nil && slot.Holder != pid {
			err = errors.New("the source has dropped the connection without a word")
		}
		return err
	})
	if err != nil {
		// Postgres has several ways to say that a slot is gone or invalid.
		_, slotErr := s.checkSlot(ctx)
		return nil, nil, errors.Join(slotErr, err)
	}
	group.Go(func() error { return stream.KeepAlive(ctx) })

	// Only now that we hold the slot can no one else move it.
	slot, err := s.checkSlot(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := stream.History.Contains(s.live.state.Timeline, s.to); err != nil {
		return nil, nil, cannotResume("%w", err)
	}
	next, err := s.skipPublished(stream, slot.Confirmed)
	if err != nil {
		return nil, nil, err
	}
	if stream.History.Timeline != s.live.state.Timeline {
		s.live.state.Timeline, s.live.stateChanged = stream.History.Timeline, true
	}
	stream.Confirm(s.to)
	s.out.stream.Store(stream)
	return stream, next, s.dropEarlierSlots(ctx, s.live.state.Slot)
}

func (s *streamer) readSlot(ctx context.Context) (*pgsource.Slot, error) {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	slot, err := s.source.Slot(ctx, s.cfg.Namespace, s.live.state.Slot)
	if err == nil && slot == nil {
		err = cannotResume("replication slot %s is gone: it was dropped, or left behind in a failover or restore", s.live.state.Slot)
	}
	return slot, err
}

func (s *streamer) checkSlot(ctx context.Context) (*pgsource.Slot, error) {
	slot, err := s.readSlot(ctx)
	switch {
	case err != nil:
		return nil, err
	case slot.Lost:
		return nil, cannotResume("Postgres has invalidated replication slot %s, most likely because it fell more than "+
			"max_slot_wal_keep_size behind", slot.Name)
	case slot.Confirmed > s.to:
		return nil, cannotResume("replication slot %s is at %s but the marks end at %s: something else has advanced "+
			"the slot, or Kafka has lost marks", slot.Name, slot.Confirmed, s.to)
	}
	return slot, nil
}

// skipPublished discards the transactions that marks already cover. The last of
// them must be the one that the marks name: a source restored from a disk copy
// passes every other check once it has written enough log of its own.
func (s *streamer) skipPublished(stream *pgsource.Stream, slotAt unbottle.LSN) (*pgsource.Message, error) {
	var current, discarded wire.Commit
	for inTxn := false; ; {
		m, err := stream.Next()
		if err != nil {
			return nil, err
		}
		switch m.Kind {
		case pgsource.Begin:
			current, inTxn = m.Commit, true
		case pgsource.Describe:
			s.relations[m.Relation.OID] = &relation{Relation: m.Relation}
		case pgsource.Insert, pgsource.Update, pgsource.Delete, pgsource.Truncate:
			discarded = current
		case pgsource.Commit:
			inTxn = false
		}
		if (m.Kind != pgsource.Begin || current.LSN < s.to) && (m.Kind != pgsource.Keepalive || inTxn || m.End < s.to) {
			continue
		}
		if discarded != s.last && (discarded != wire.Commit{} || s.last.LSN >= slotAt) {
			return nil, cannotResume("the source has another past than the one that was published, as after a restore from an "+
				"older copy: its last commit before %s is %s, not %s", s.to, describeCommit(discarded), describeCommit(s.last))
		}
		return m, nil
	}
}

func describeCommit(c wire.Commit) string {
	if c == (wire.Commit{}) {
		return "none"
	}
	return fmt.Sprintf("transaction %d at %s", c.XID, c.LSN)
}
