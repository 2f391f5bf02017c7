package producer

// Taking up the stream where the marks end. It looks at the catalog, opens the
// backfills that the state lists, and passes over what the slot repeats.

import (
	"context"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

// resume returns the first message that no mark covers.
func (st *streamer) resume(ctx context.Context, stream *pgsource.Stream, slotAt unbottle.LSN) (*pgsource.Message, error) {
	s := st.session
	if err := s.catalog.Refresh(ctx); err != nil {
		return nil, err
	}
	if err := st.backfills.resume(ctx); err != nil {
		return nil, err
	}
	first, err := st.skipPublished(stream, slotAt)
	if err != nil {
		return nil, err
	}
	stream.Confirm(st.backfills.rules.Unconfirmed(st.from.To))
	s.stream.Store(stream)
	s.tables.SetTimeline(stream.History.Timeline)
	if err := s.dropAbandonedSlots(ctx, st.from.State.Slot); err != nil {
		return nil, err
	}
	if s.tables.Seeding() {
		s.meter.setPhase(PhaseCopying)
	} else {
		s.announceStreaming(st.from.To)
	}
	return first, nil
}

func (st *streamer) skipPublished(stream *pgsource.Stream, slotAt unbottle.LSN) (*pgsource.Message, error) {
	replay := startup.NewReplay(slotAt, st.from)
	var commit unbottle.LSN
	for {
		m, err := stream.Next()
		if err != nil {
			return nil, err
		}
		if repeats, err := replay.Repeats(m); !repeats {
			return m, err
		}
		switch m.Kind {
		case pgsource.Begin:
			commit = m.Commit.LSN
		case pgsource.Describe:
			st.described(m.Relation)
		case pgsource.Insert, pgsource.Update:
			if err := st.requeue(m, commit); err != nil {
				return nil, err
			}
		}
	}
}

// requeue tells a backfill of a repeated change that lacked large values.
func (st *streamer) requeue(m *pgsource.Message, commit unbottle.LSN) error {
	table, key, open := st.session.tables.BackfillOf(m.OID, commit)
	hasGap := slices.ContainsFunc(m.New, func(c pgtext.Cell) bool { return c.Kind == unbottle.Absent })
	r := st.relations[m.OID]
	if !open || !hasGap || r == nil || m.Old != nil && !m.KeyOnly {
		return nil
	}
	cells := make([]pgtext.Cell, len(key))
	for i, name := range key {
		place := slices.IndexFunc(r.described.Columns, func(c pgcatalog.Column) bool { return c.Name == name })
		if place < 0 || place >= len(m.New) {
			st.session.tables.BeginAgain(table, "its key is not in the stream")
			return nil
		}
		if cells[i] = m.New[place]; cells[i].Kind == unbottle.Absent && m.Old != nil {
			cells[i] = m.Old[place]
		}
	}
	return st.backfills.rules.Repeated(table, commit, cells)
}
