package producer

// The DDL of the transaction that is being received: package recipe says how to repeat each
// statement, and package tables what it did. It touches every server for a new table's topic.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/recipe"
	"github.com/unbottle/unbottle/producer/internal/startup"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

type migration struct {
	finder  recipe.Finder
	changes wire.Packer
	count   int64
	touched bool // some table may have been
	// last is the event whose rows may follow, and emptied has the encoders for those.
	last    *capture.Event
	emptied map[uint32]*encode.Table
	// recent has the last transactions that had DDL.
	recent []uint32
}

const recentMigrations = 64

// event takes a change of the table of events.
func (st *streamer) event(ctx context.Context, m *pgsource.Message) error {
	s := st.session
	if m.Kind != pgsource.Insert {
		return nil
	}
	row, err := capture.ParseRow(m.New)
	if err != nil || row.Event != nil && row.Event.Tag != "REFRESH MATERIALIZED VIEW" && row.Event.Tag != "REINDEX" {
		st.backfills.schema.outdate()
	}
	switch {
	case !s.tables.Told():
		return nil
	case errors.Is(err, wire.ErrNewerFormat):
		return err
	case err != nil:
		return startup.CannotResume("an event of the source's triggers cannot be read: %w", err)
	case row.Event == nil:
		return st.loggedRows(row)
	}
	change, statement := st.migration.finder.Read(row.Event)
	if change.Replay.Gap != "" {
		s.log.Error("a statement cannot be repeated, so mirrors of the schema will stop at it", "command", change.Command, "lsn", st.commit.LSN, "reason", change.Replay.Gap)
	}
	change.Replay.Raced = slices.ContainsFunc(st.migration.recent, func(xid uint32) bool { return !row.Event.Saw(xid) })
	statement.Commit = st.commit.LSN
	outcome := s.tables.Follow(row.Event, statement)
	st.migration.touched = st.migration.touched || len(row.Event.Relations)+len(row.Event.Dropped)+len(row.Event.Uses) > 0 || row.Event.Fault != ""
	if err := st.addSchemaChange(change, outcome); err != nil {
		return err
	}
	st.migration.last, st.migration.emptied = row.Event, map[uint32]*encode.Table{}
	defer st.records.Synthesized(st.records.Len())
	for _, name := range outcome.Emptied {
		table, err := s.withTopic(ctx, name)
		if err != nil {
			return err
		}
		encoder, err := s.storeSchemas(ctx, table)
		if err != nil {
			return err
		}
		st.migration.emptied[table.Source.OID] = encoder
		if err := st.records.Truncate(encoder); err != nil {
			return err
		}
	}
	return nil
}

func (st *streamer) addSchemaChange(change wire.SchemaChange, outcome tables.Outcome) error {
	change.Seq, change.Effects, change.Replay.Replaced = st.records.Len(), outcome.Effects, outcome.Replaced
	st.migration.count++
	if err := st.migration.changes.Add(&change); err != nil {
		return startup.CannotResume("the commit at %s: %w", st.commit.LSN, err)
	}
	return nil
}

// loggedRows adds a rewritten table's rows as inserts.
func (st *streamer) loggedRows(row capture.Row) error {
	encoder := st.migration.emptied[row.RowsOf]
	if encoder == nil { // it is another namespace's, or will be copied
		return nil
	}
	root := st.migration.last.Relation(row.RowsOf)
	if !root.Created { // what CREATE TABLE AS computes is new to all
		defer st.records.Synthesized(st.records.Len())
	}
	present := slices.DeleteFunc(slices.Clone(root.Columns), func(c capture.Column) bool { return c.Dropped })
	var places []int
	for _, column := range st.session.tables.Live(root.Name).Source.Columns {
		places = append(places, slices.IndexFunc(present, func(c capture.Column) bool { return c.Number == column.Number }))
	}
	after := make([]pgtext.Cell, len(places))
	err := capture.EachRow(row.Rows, func(cells []pgtext.Cell) error {
		if len(cells) != max(len(present), 1) || slices.Contains(places, -1) {
			return fmt.Errorf("a logged row has %d values for the %d columns of %s", len(cells), len(present), root.Name)
		}
		for i, place := range places {
			after[i] = cells[place]
		}
		return st.records.Add(encoder, encode.Change{After: after, Insert: true})
	})
	if _, overLimit := errors.AsType[*encode.TopicLimitError](err); err != nil && !overLimit {
		return startup.RowInTheWay(err)
	}
	return err
}

// truncatePartitions adds the schema change for a truncation that spares some of a table.
func (st *streamer) truncatePartitions(table wire.LiveTable, oids []uint32) error {
	var partitions []unbottle.TableName
	for _, oid := range oids {
		if leaf, has := table.Storage.Leaves[oid]; has {
			partitions = append(partitions, leaf.Name)
		}
	}
	return st.addSchemaChange(recipe.Truncation(partitions), st.session.tables.FollowTruncation(table.Table, oids))
}

// withTopic describes a table that DDL has made live, and gives it a topic if it has none.
func (s *session) withTopic(ctx context.Context, name unbottle.TableName) (tables.Described, error) {
	described := s.tables.Live(name)
	if described.Table.Topic != "" {
		return described, nil
	}
	table, err := s.describe(ctx, described)
	if err == nil {
		err = s.schemas.Announce(ctx, table)
	}
	if err == nil {
		err = s.topics.Assign(ctx, s.tables.WithTopics(), &described.Table)
	}
	if err == nil {
		s.tables.SetTopic(described.Table)
	}
	return described, err
}

// endMigration returns what the commit's mark must say of its DDL, or nil if it had none.
func (st *streamer) endMigration(ctx context.Context) (*wire.Migration, error) {
	s, m := st.session, &st.migration
	if m.changes.Empty() {
		return nil, nil
	}
	// Backfills and audits rely on a look that shows all the DDL so far.
	if m.touched {
		if err := s.catalog.LookAfter(ctx, st.commit.XID); err != nil {
			return nil, err
		}
	}
	for _, name := range s.tables.WithoutTopics() {
		if _, err := s.withTopic(ctx, name); err != nil {
			return nil, err
		}
	}
	if s.tables.StateChanged() {
		if err := s.announcer.Tables(ctx, s.tables.WithTopics()); err != nil {
			return nil, err
		}
	}
	ended := s.tables.TakeMigration()
	ended.Commit, ended.Changes = st.commit, m.changes.Take()
	s.meter.update(func(stats *Stats) { stats.SchemaChanges += m.count })
	m.finder, m.count, m.touched, m.last, m.emptied = recipe.Finder{}, 0, false, nil, nil
	m.recent = append(m.recent[max(0, len(m.recent)-recentMigrations):], st.commit.XID)
	st.out.sequences.repeat()
	return ended, nil
}
