package consumer

// Finding where changes or messages may be missing, for the consumers that no snapshot makes whole.

import (
	"context"
	"errors"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/pattern"
)

func (c *Config) heedsGaps() bool { return c.ChangesOnly || len(c.Messages) > 0 }

// checkEvents refuses what cannot go with messages, or with changes only.
func (c *Config) checkEvents() error {
	switch {
	case c.MessagesOnly && (len(c.Messages) == 0 || len(c.Tables)+len(c.Exclude)+len(c.RequireOldRows) > 0):
		return errors.New("Config.MessagesOnly needs Messages, and goes with neither Tables, Exclude nor RequireOldRows")
	case len(c.Messages) > 0 && c.Shard.Count > 1:
		return errors.New("Config.Messages cannot go with a Shard, since a message has no key that would choose one: read messages with a consumer of their own")
	case c.ChangesOnly && (c.Start.kind == fromFreshSnapshot || c.Start.kind == fromSchema):
		return errors.New("Config.ChangesOnly delivers no snapshot, so Start cannot wait for one: leave it zero, or use FromNow, FromTime or FromPosition")
	case c.OnGap != nil && !c.heedsGaps():
		return errors.New("Config.OnGap would never be called: set ChangesOnly or Messages")
	}
	return wire.CheckPrefixes(c.Messages)
}

// report returns nil if the caller accepts the gap.
func (c *Config) report(ctx context.Context, gap *unbottle.GapError) error {
	if c.OnGap == nil {
		return gap
	}
	if err := c.OnGap(ctx, gap); err != nil {
		return refusedGap{err}
	}
	return nil
}

// refusedGap is OnGap's error, which Resnapshot must not take for one of the stream.
type refusedGap struct{ err error }

func (e refusedGap) Error() string { return e.err.Error() }
func (e refusedGap) Unwrap() error { return e.err }

// reportSkip reports that all which is subscribed to is missing in a range.
func (c *Config) reportSkip(ctx context.Context, from, to unbottle.LSN, reason string) error {
	if !c.heedsGaps() {
		return nil
	}
	if from > to { // the source was restored
		from = 0
	}
	gap := &unbottle.GapError{Prefixes: slices.Clone(c.Messages), From: from, To: to, Reason: reason}
	if c.ChangesOnly && !c.MessagesOnly {
		gap.Tables = c.namedTables()
		gap.AllTables = gap.Tables == nil
	}
	return c.report(ctx, gap)
}

// namedTables returns nil if the subscription is open to tables that it does not name.
func (c *Config) namedTables() (names []unbottle.TableName) {
	choice, _ := pattern.Parse(c.Tables, c.Exclude) // Open has checked them
	for _, table := range choice.Include {
		if !table.IsName() {
			return nil
		}
		if choice.Has(table.Name) {
			names = append(names, table.Name)
		}
	}
	return names
}

// locateBeginning finds the namespace's first mark or, if that has expired, its newest snapshot.
func (c *Consumer) locateBeginning(ctx context.Context, conn *fetch.Conn, head *wire.Mark) (assemble.Start, error) {
	first, err := conn.Marks.Search(ctx, func(*wire.Mark) bool { return true })
	if err != nil || first != nil && first.Previous == wire.None {
		return assemble.Start{Mark: first}, err
	}
	return c.locateSnapshot(ctx, conn, head)
}

// reportAtStart reports what lies before the start, and was not the caller's choice to go without.
func (c *Consumer) reportAtStart(ctx context.Context, start assemble.Start, from unbottle.Position) error {
	if !c.config.ChangesOnly {
		return nil
	}
	if start.AllTables {
		return c.config.reportSkip(ctx, 0, start.Mark.To, "the namespace's beginning has expired, so this consumer starts at its newest snapshot")
	}
	if from.IsZero() {
		from = c.startPoint().Position
	}
	if joining := c.subscription.Filter(start.Mark.Joining); len(joining) > 0 && !from.IsZero() && fieldsOf(from).Subscription != c.subscription.Digest() {
		return c.config.report(ctx, &unbottle.GapError{Tables: joining, To: from.LSN(), Reason: "the position was saved by a consumer that left them to a snapshot"})
	}
	return nil
}

// gapWatch is what the next mark is compared with.
type gapWatch struct {
	mark  *wire.Mark // the last whose gaps have been accepted
	state *wire.State
}

func (s *stream) watchGaps(ctx context.Context, start assemble.Start) error {
	if !s.config.heedsGaps() {
		return nil
	}
	if start.Resumed || start.AllTables {
		s.gaps.mark = start.Mark
	}
	return s.client.Retry(ctx, "reading the namespace's state", func() (err error) {
		s.gaps.state, err = s.client.Conn().Marks.State(ctx, start.Mark)
		return err
	})
}

// reportGaps comes before the first delivery of each mark.
func (s *stream) reportGaps(ctx context.Context, mark *wire.Mark) error {
	before := s.gaps
	if before.state == nil || mark == nil || mark == before.mark {
		return nil
	}
	s.gaps.mark = mark
	var gaps []*unbottle.GapError
	if state := mark.State; state != nil {
		s.gaps.state = state
		from := mark.From
		if before.mark != nil {
			from = before.mark.To
		}
		if state.Slot != "" && state.Slot != before.state.Slot && from != 0 {
			if err := s.finishEarlier(); err != nil {
				return err
			}
			if err := s.config.reportSkip(ctx, from, mark.To, "the namespace was reseeded"); err != nil {
				return err
			}
		}
		dropped := slices.DeleteFunc(slices.Clone(s.config.Messages), func(prefix string) bool {
			return slices.Contains(state.Prefixes(), prefix) || !slices.Contains(before.state.Prefixes(), prefix)
		})
		if len(dropped) > 0 {
			gaps = append(gaps, &unbottle.GapError{Prefixes: dropped, From: mark.To, Reason: "the producer was started without them"})
		}
	}
	if s.config.ChangesOnly && !s.config.MessagesOnly {
		ofTables, err := s.gapsOfTables(mark)
		if err != nil {
			return err
		}
		gaps = append(gaps, ofTables...)
	}
	for _, gap := range gaps {
		if err := s.finishEarlier(); err != nil {
			return err
		}
		if err := s.config.report(ctx, gap); err != nil {
			return err
		}
	}
	return nil
}

// gapsOfTables returns one gap for each reason that a mark gives.
func (s *stream) gapsOfTables(mark *wire.Mark) (gaps []*unbottle.GapError, err error) {
	add := func(table unbottle.TableName, from, to unbottle.LSN, reason string) {
		if !s.subscription.Has(table) {
			return
		}
		i := slices.IndexFunc(gaps, func(gap *unbottle.GapError) bool { return gap.Reason == reason })
		if i < 0 {
			i, gaps = len(gaps), append(gaps, &unbottle.GapError{From: from, To: to, Reason: reason})
		}
		gaps[i].Tables, gaps[i].From = append(gaps[i].Tables, table), min(gaps[i].From, from)
	}
	var removed []unbottle.TableName
	if snapshot := mark.Snapshot; snapshot != nil {
		removed = snapshot.Removed
		for _, gap := range snapshot.Gaps {
			if gap.Under == (unbottle.TableName{}) || !s.subscription.Has(gap.Under) {
				add(gap.Table, gap.From, mark.To, gap.Reason)
			}
		}
		for _, table := range snapshot.Tables {
			if !snapshot.Accounted && !table.Restated {
				add(table.Table, 0, mark.To, "they were copied by an earlier release, which does not say whether it missed any")
			}
		}
	}
	if m := mark.Migration; m != nil && !s.config.SchemaChanges {
		removed = m.Removed
		changes, err := s.unpack(mark, m.Changes)
		if err != nil {
			return nil, err
		}
		for _, change := range changes {
			if change.Command == "TRUNCATE TABLE" && len(change.Effects) > 0 {
				add(change.Effects[0].Table, m.Commit.LSN, mark.To, "only a schema change stands for the truncation of some partitions")
			}
			for _, effect := range change.Effects {
				if from, to, moved := movedRows(effect); moved && !s.subscription.Has(from) {
					add(to, 0, mark.To, "they were published under an earlier name")
				}
			}
		}
	}
	for _, table := range removed {
		if !s.subscription.AllTables() { // or else it follows a table to its new name
			add(table, mark.From, 0, "nothing is published under that name any more")
		}
	}
	return gaps, nil
}

// movedRows reports whether an effect brings one table's rows under another's name.
func movedRows(effect unbottle.Effect) (from, to unbottle.TableName, moved bool) {
	if effect.Kind == unbottle.PartitionAttached {
		return effect.Other, effect.Table, true
	}
	return effect.Table, effect.Other, effect.Kind == unbottle.TableRenamed || effect.Kind == unbottle.PartitionDetached
}

// deliverRemovals is what a consumer of changes only gets of a snapshot.
func (s *stream) deliverRemovals(ctx context.Context, snapshot *assemble.Snapshot, after assemble.Point) error {
	if len(snapshot.Removes) == 0 {
		return s.deliverIdle(ctx, after)
	}
	return s.handOver(ctx, &delivery{txn: unbottle.Transaction{LSN: snapshot.Mark.To, Time: snapshot.Mark.Time, Removes: snapshot.Removes}}, after)
}
