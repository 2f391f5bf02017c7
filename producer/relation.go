package producer

// Readying a relation of the stream for encoding. For a new one, or after a
// migration, this waits for the source's catalog, Kafka and both registries.

import (
	"context"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// relation is a table or partition as the stream last described it.
type relation struct {
	described *pgsource.Relation
	events    bool // it is the table of the source's triggers
	// look is the number of the look by which the rest was worked out, or zero.
	look    int
	route   *tables.Route // nil if its changes are discarded
	encoder *encode.Table
}

func (st *streamer) described(r *pgsource.Relation) {
	st.relations[r.OID] = &relation{described: r, events: st.session.cfg.DDL && r.Name == pgcatalog.Events}
	st.justDescribed = r.OID
}

// prepareRelation returns at once if nothing has changed since the relation's
// last change. Otherwise it decides its route, and makes what that needs.
func (st *streamer) prepareRelation(ctx context.Context, oid uint32) (*relation, error) {
	s, r := st.session, st.relations[oid]
	if r == nil {
		return nil, fmt.Errorf("the source sent a change to relation %d without describing it", oid)
	}
	if r.events || r.look == s.tables.Looks() {
		return r, nil
	}
	// Postgres describes a relation again after every migration on it.
	if r.look == 0 {
		if err := s.catalog.RefreshAfter(ctx, st.commit.XID); err != nil {
			return nil, err
		}
	}
	r.look = s.tables.Looks()
	r.route = s.tables.Route(r.described, st.commit.LSN)
	if r.route == nil {
		return r, nil
	}
	if !r.route.New && r.route.Table.Topic == "" { // it has just been renamed
		renamed, err := s.withTopic(ctx, r.route.Table.Table)
		if err != nil {
			return nil, err
		}
		r.route.Table = renamed.Table
	}
	table, err := s.catalog.Describe(ctx, r.route.Table.Table, r.route.Columns, r.route.Key, r.described.FullIdentity)
	if err != nil {
		return nil, err
	}
	if r.route.New {
		if err := s.addTable(ctx, table, &r.route.Table); err != nil {
			return nil, err
		}
	}
	r.encoder, err = s.encoderFor(ctx, table, r.route.Table, r.route.Columns)
	if err != nil || !r.route.New {
		return r, err
	}
	// Consumers may still have the rows of an earlier table of this name.
	defer st.records.Synthesized(st.records.Len())
	return r, st.records.Truncate(r.encoder)
}

// addTable gives a new table its topic, and makes it live.
func (s *session) addTable(ctx context.Context, table *unbottle.Table, live *wire.LiveTable) error {
	if err := s.schemas.Announce(ctx, table); err != nil {
		return err
	}
	if err := s.topics.Assign(ctx, s.tables.WithTopics(), live); err != nil {
		return err
	}
	s.tables.Add(*live)
	return s.announcer.Tables(ctx, s.tables.WithTopics())
}

// storeSchemas stores those of a table as the catalog has it.
func (s *session) storeSchemas(ctx context.Context, described tables.Described) (*encode.Table, error) {
	table, err := s.describe(ctx, described)
	if err != nil {
		return nil, err
	}
	return s.encoderFor(ctx, table, described.Table, described.Source.Columns)
}

// encoderFor stores a table's schemas, and returns the encoder for rows with these columns.
func (s *session) encoderFor(ctx context.Context, table *unbottle.Table, live wire.LiveTable, columns []pgcatalog.Column) (*encode.Table, error) {
	encoder, err := s.schemas.Store(ctx, table, live)
	if err != nil {
		return nil, err
	}
	return encoder.Hiding(columns, s.hiding.Key()), nil
}

func (s *session) describe(ctx context.Context, described tables.Described) (*unbottle.Table, error) {
	source := described.Source
	return s.catalog.Describe(ctx, source.Name, source.Columns, source.Key, source.FullIdentity())
}

// prepareTables gives tables their topics, registers them, and returns their encoders.
func (s *session) prepareTables(ctx context.Context, described []tables.Described) ([]*encode.Table, error) {
	all, toAssign := s.tables.WithTopics(), make([]*wire.LiveTable, len(described))
	var added []*wire.LiveTable
	for i := range described {
		if toAssign[i] = &described[i].Table; toAssign[i].Topic != "" {
			continue
		}
		added = append(added, toAssign[i])
		table, err := s.describe(ctx, described[i])
		if err != nil {
			return nil, err
		}
		if err := s.schemas.Announce(ctx, table); err != nil {
			return nil, err
		}
	}
	if err := s.topics.Assign(ctx, all, toAssign...); err != nil {
		return nil, err
	}
	encoders := make([]*encode.Table, len(described))
	for i, table := range described {
		var err error
		if encoders[i], err = s.storeSchemas(ctx, table); err != nil {
			return nil, err
		}
	}
	if len(added) == 0 {
		return encoders, nil
	}
	for _, table := range added {
		all = append(all, *table)
	}
	return encoders, s.announcer.Tables(ctx, all)
}
