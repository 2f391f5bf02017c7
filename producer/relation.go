package producer

// Readying a relation of the stream for encoding. For a new one, or after a
// migration, this waits for the source's catalog, Kafka and both registries.

import (
	"context"
	"fmt"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// relation is a table or partition as the stream last described it.
type relation struct {
	described *pgsource.Relation
	// look is the number of the look by which the rest was worked out, or zero.
	look    int
	route   *tables.Route // nil if its changes are discarded
	encoder *encode.Table
}

func (st *streamer) described(r *pgsource.Relation) {
	st.relations[r.OID] = &relation{described: r}
	st.justDescribed = r.OID
}

// prepareRelation returns at once if nothing has changed since the relation's
// last change. Otherwise it decides its route, and makes what that needs.
func (st *streamer) prepareRelation(ctx context.Context, oid uint32) (*relation, error) {
	s, r := st.session, st.relations[oid]
	if r == nil {
		return nil, fmt.Errorf("the source sent a change to relation %d without describing it", oid)
	}
	if r.look == s.tables.Looks() {
		return r, nil
	}
	// Postgres describes a relation again after every migration on it. A pending
	// snapshot's catalog already covers all that can come before its point.
	if r.look == 0 && !st.snapshots.pending() {
		if err := s.catalog.RefreshAfter(ctx, st.commit.XID); err != nil {
			return nil, err
		}
	}
	r.look = s.tables.Looks()
	r.route = s.tables.Route(r.described, st.commit.LSN)
	if r.route == nil {
		return r, nil
	}
	if r.route.New {
		if err := s.addTable(ctx, &r.route.Table); err != nil {
			return nil, err
		}
	}
	table, err := s.catalog.Describe(ctx, r.route.Table.Table, r.route.Columns, r.route.Key, r.described.FullIdentity)
	if err != nil {
		return nil, err
	}
	r.encoder, err = s.schemas.Store(ctx, table, r.route.Table)
	if err != nil || !r.route.New {
		return r, err
	}
	// Consumers may still have the rows of an earlier table of this name.
	return r, st.records.Truncate(r.encoder)
}

// addTable gives a new table its topic, and makes it live.
func (s *session) addTable(ctx context.Context, table *wire.LiveTable) error {
	if err := s.topics.Assign(ctx, s.tables.Live(), table); err != nil {
		return err
	}
	s.tables.Add(*table)
	return s.announcer.Tables(ctx, s.tables.Live())
}

// storeSchemas stores those of a table as the catalog has it.
func (s *session) storeSchemas(ctx context.Context, source *pgcatalog.Table, live wire.LiveTable) (*encode.Table, error) {
	table, err := s.catalog.Describe(ctx, source.Name, source.Columns, source.Key, source.FullIdentity())
	if err != nil {
		return nil, err
	}
	return s.schemas.Store(ctx, table, live)
}

// sendEnd queues a part that may end a mark. Its mark names the schemas of the
// tables whose columns have changed, since a quiet table has no record to do that.
func (s *session) sendEnd(ctx context.Context, part *batch.Part) error {
	for _, altered := range s.tables.TakeAltered() {
		encoder, err := s.storeSchemas(ctx, altered.Source, altered.Table)
		if err != nil {
			return err
		}
		part.End.Altered = append(part.End.Altered, wire.AlteredTable{Table: altered.Table.Table, Prefix: encoder.ValuePrefix})
	}
	return s.publisher.Send(ctx, part)
}
