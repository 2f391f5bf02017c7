package producer

// The backfills' turn between two commits: package tables says which begin and end,
// and package backfill what to read. It touches the source's catalog, and every server
// for a table that begins.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/backfill"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

const (
	// askEvery is how often a quiet stream is asked how far it is, while that is awaited.
	askEvery = 10 * time.Millisecond
	// Each beginning and end writes the whole state, so with many tables they are gathered.
	restPerTable = time.Millisecond
	// Even asking what may end visits every table.
	askPerTable = 5 * time.Microsecond
	// beginAtOnce bounds how long the stream waits for tables' topics and schemas.
	beginAtOnce = 200
	reviewEvery = time.Second
	remindEvery = 30 * time.Second
)

type backfills struct {
	*chunks
	stream *pgsource.Stream
	schema schemaDumps

	// The stream gets as much time between turns as the last one took, if it needs it.
	turnNotBefore                time.Time
	beginNotBefore, endNotBefore time.Time
	reviewedAt, remindedAt       time.Time
	flushed                      unbottle.LSN
	ask                          *time.Timer
	prepared                     map[unbottle.TableName]bool
}

func newBackfills(s *session, from *wire.Mark, stream *pgsource.Stream) *backfills {
	return &backfills{
		chunks: newChunks(s, from, stream.Wake), stream: stream, ask: time.AfterFunc(askEvery, stream.Wake),
		prepared: map[unbottle.TableName]bool{}, schema: schemaDumps{session: s, wake: stream.Wake},
	}
}

// resume opens those that the state lists, and that the first look has left standing.
func (b *backfills) resume(ctx context.Context) error {
	b.forgetClosed()
	for _, name := range b.session.tables.Backfilling() {
		open, table := b.session.tables.Backfill(name)
		encoder, err := b.session.storeSchemas(ctx, table)
		if err != nil {
			return err
		}
		b.open(table.Source, encoder, open.Progress)
	}
	return nil
}

// changed takes a change that has been encoded.
func (b *backfills) changed(name unbottle.TableName, change backfill.Change) error {
	b.forgetClosed()
	err := b.rules.Changed(name, change, time.Now)
	if errors.Is(err, backfill.ErrUncountable) {
		b.session.tables.BeginAgain(name, err.Error())
		return nil
	}
	return err
}

// turn does what has become possible, now that every commit before reached is handled.
func (b *backfills) turn(ctx context.Context, reached unbottle.LSN) error {
	s := b.session
	if s.requests.Waiting() {
		s.tables.Request(s.requests.Take())
	}
	if s.baseAges.Load() && s.baseAges.Swap(false) {
		s.log.Info("restating all tables, since their last snapshot has had half its retention")
		s.tables.Restate()
	}
	if !s.tables.Busy() {
		return nil
	}
	begun := time.Now()
	if begun.Before(b.turnNotBefore) && !b.stream.Drained() {
		return nil
	}
	b.review()
	for _, step := range []func(context.Context, unbottle.LSN) error{b.place, b.end, b.begin, b.start, b.await} {
		b.forgetClosed()
		if err := step(ctx, max(reached, b.out.to)); err != nil {
			return err
		}
	}
	b.turnNotBefore = time.Now().Add(time.Since(begun))
	return nil
}

// end writes a snapshot mark, if one is due even after a look at the catalog. That look
// comes after every read, so it shows any migration that one of them has met.
func (b *backfills) end(ctx context.Context, reached unbottle.LSN) error {
	s := b.session
	if time.Now().Before(b.endNotBefore) {
		return nil
	}
	ending := s.tables.Ending(reached, b.rules.Complete, b.schema.good(reached))
	if ending.WantsSchema {
		if err := b.schema.want(ctx); err != nil {
			return err
		}
	}
	if !ending.Due() {
		b.endNotBefore = b.after(askPerTable)
		return nil
	}
	if err := s.catalog.Refresh(ctx); err != nil {
		return err
	}
	if ending = s.tables.Ending(reached, b.rules.Complete, b.schema.good(reached)); !ending.Due() {
		return nil
	}
	encoders, err := s.prepareTables(ctx, ending.Tables)
	if err != nil {
		return err
	}
	prefixes := make([][]byte, len(encoders))
	for i, encoder := range encoders {
		prefixes[i] = encoder.ValuePrefix
	}
	part := s.tables.EndSnapshot(ending, prefixes, reached, b.out.last)
	b.forgetClosed()
	if snapshot := part.End.Snapshot; snapshot != nil {
		b.logEnd(snapshot, reached)
		if snapshot.Schema != nil {
			b.schema.done, b.schema.tries = nil, 0
			b.out.sequences.repeat()
			if part.End.Sequences, err = b.out.sequences.sample(ctx, s); err != nil {
				return err
			}
		}
		if err := s.announcer.Tables(ctx, s.tables.WithTopics()); err != nil {
			return err
		}
	}
	b.endNotBefore = b.after(restPerTable)
	return b.out.send(ctx, part)
}

func (b *backfills) logEnd(snapshot *wire.Snapshot, at unbottle.LSN) {
	if len(snapshot.Tables) > 0 {
		b.session.log.Info("a snapshot is complete", "tables", len(snapshot.Tables), "rows", b.copied, "at", at)
	} else if b.session.tables.Count() == 0 {
		b.session.log.Warn("there is no table to publish yet")
	}
}

func (b *backfills) after(perTable time.Duration) time.Time {
	return time.Now().Add(time.Duration(b.session.tables.Count()) * perTable)
}

// begin opens the backfills that may begin. Its mark claims progress, so that too
// follows a look at the catalog.
func (b *backfills) begin(ctx context.Context, reached unbottle.LSN) error {
	s := b.session
	if err := s.catalog.PollWriters(ctx); err != nil || time.Now().Before(b.beginNotBefore) || len(s.tables.Beginning(reached)) == 0 {
		return err
	}
	if some := b.unprepared(s.tables.Beginning(reached)); len(some) > beginAtOnce {
		return b.prepare(ctx, some[:beginAtOnce])
	}
	if err := s.catalog.Refresh(ctx); err != nil {
		return err
	}
	beginning := s.tables.Beginning(reached)
	if len(beginning) == 0 {
		return nil
	}
	if !s.tables.Seeding() {
		beginning = fewWithoutTopics(beginning)
	}
	encoders, err := s.prepareTables(ctx, beginning)
	if err != nil {
		return err
	}
	after, err := b.out.drain(ctx, reached)
	if err != nil {
		return err
	}
	s.logEvents()
	s.log.Info("taking a snapshot", "tables", len(beginning), "first", beginning[0].Table.Table, "from", after.To)
	b.forgetClosed()
	for i, table := range beginning {
		s.tables.Begin(table, encoders[i].ValuePrefix, after)
		open, _ := s.tables.Backfill(table.Table.Table)
		b.open(table.Source, encoders[i], open.Progress)
	}
	b.beginNotBefore = b.after(restPerTable)
	return b.out.advance(ctx, &batch.Part{Alone: true}, reached)
}

// unprepared returns the tables that have topics, which this process is yet to check.
func (b *backfills) unprepared(beginning []tables.Described) []tables.Described {
	return slices.DeleteFunc(beginning, func(table tables.Described) bool { return table.Table.Topic == "" || b.prepared[table.Table.Table] })
}

// prepare does ahead, between two commits, what would keep the stream waiting if many
// tables began at once.
func (b *backfills) prepare(ctx context.Context, some []tables.Described) error {
	for _, table := range some {
		b.prepared[table.Table.Table] = true
	}
	_, err := b.session.prepareTables(ctx, some)
	b.beginNotBefore = time.Now().Add(askEvery)
	return err
}

func fewWithoutTopics(beginning []tables.Described) []tables.Described {
	count := 0
	return slices.DeleteFunc(beginning, func(table tables.Described) bool {
		if table.Table.Topic == "" {
			count++
		}
		return table.Table.Topic == "" && count > beginAtOnce
	})
}

// await sees to it that the stream gets to where reads and tables wait for it.
func (b *backfills) await(ctx context.Context, reached unbottle.LSN) error {
	awaited := max(b.rules.Awaited(), b.session.tables.Awaited(), b.schema.awaited())
	if now := time.Now(); awaited > reached || now.Before(b.beginNotBefore) || now.Before(b.endNotBefore) {
		b.ask.Reset(askEvery)
	}
	if awaited <= max(reached, b.flushed) {
		return nil
	}
	b.flushed = awaited
	return b.session.source.Flush(ctx, awaited)
}

// review says which backfills are not getting anywhere.
func (b *backfills) review() {
	s, now := b.session, time.Now()
	if now.Sub(b.reviewedAt) < reviewEvery {
		return
	}
	b.reviewedAt = now
	if s.cfg.Retention > 0 {
		for _, name := range s.tables.Expire(now.Add(-s.cfg.Retention / 2)) {
			s.log.Error("a table's backfill has taken half the retention, and begins again: raise Config.Retention or Config.CopyBytesPerSecond", "table", name)
		}
	}
	b.forgetClosed()
	stalled := slices.Concat(b.rules.Stalled(now), s.tables.Stalled(now.Add(-backfill.StalledAfter)))
	slices.SortStableFunc(stalled, func(a, b wire.StalledTable) int { return pgcatalog.CompareNames(a.Table, b.Table) })
	stalled = slices.CompactFunc(stalled, func(a, b wire.StalledTable) bool { return a.Table == b.Table })
	if s.tables.SetStalled(stalled) || now.Sub(b.remindedAt) >= remindEvery {
		b.remindedAt = now
		for _, table := range stalled {
			s.log.Warn("a table's backfill is not getting anywhere", "table", table.Table, "reason", table.Reason)
		}
	}
}
