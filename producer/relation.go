package producer

import (
	"cmp"
	"context"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
)

// relation ties a table or partition of the stream to the table that consumers see.
type relation struct {
	*pgsource.Relation
	// generation is that of the catalog by which the rest was worked out, or zero.
	generation int
	shape      *shape // nil if its changes are discarded
	newborn    bool   // its table has just gone live
	// order gives, for each of the shape's columns, its place in the relation's
	// rows. It is nil if they agree, as they do outside partitions.
	order []int
	cells [2][]pgtext.Cell
}

// relation returns what is known about the relation that a change names.
func (s *streamer) relation(ctx context.Context, oid uint32) (*relation, error) {
	r := s.relations[oid]
	if r == nil {
		return nil, retry.Permanentf("the source sent a change to relation %d without describing it", oid)
	}
	if r.generation == s.generation {
		return r, nil
	}
	// Postgres describes a relation again after every migration on it. A pending
	// snapshot's catalog already covers all that can come before its point.
	if r.generation == 0 && s.pending == nil {
		if err := s.surveyAfter(ctx, s.txn.commit.XID); err != nil {
			return nil, err
		}
	}
	r.generation, r.shape = s.generation, nil
	live, isLive, err := s.liveTableOf(ctx, r)
	if err != nil || !isLive {
		return r, err
	}
	s.react(live.Table, pgcatalog.CompareColumns(r.Columns, live.Storage))
	columns, key := r.Columns, r.Key
	if t := s.byRelation[oid]; t != nil {
		if columns = r.arrange(t); r.FullIdentity {
			key = t.Key
		}
	} else {
		r.order = nil
	}
	table, err := s.types.Shape(ctx, s.source.Conn, live.Table, columns, key, r.FullIdentity)
	if err == nil {
		r.shape, err = s.shapeOf(ctx, table, live)
	}
	if err == nil && r.newborn {
		// Consumers may still have the rows of an earlier table of this name.
		r.newborn, err = false, s.txn.add(r.shape, &rowcodec.Change{Op: rowcodec.Truncate})
	}
	return r, err
}

// liveTableOf finds the table that a relation's changes go to, bringing it to
// life if this is the first change since its birth.
func (s *streamer) liveTableOf(ctx context.Context, r *relation) (live wire.LiveTable, isLive bool, err error) {
	if name, known := s.live.byRelation[r.OID]; known {
		return s.live.byName[name], s.policy.Selection.Matches(name), nil
	}
	name, storage, fullIdentity := r.Name, wire.Storage{OID: r.OID}, r.FullIdentity
	switch t := s.byRelation[r.OID]; {
	case t != nil && s.live.holds(t):
		return s.live.byName[t.Name], true, nil
	case t != nil && s.born(t):
		name, storage, fullIdentity = t.Name, t.Storage(wire.Storage{}), t.FullIdentity()
	case t != nil:
		s.goStale(t.Name, reasonJoins)
		return live, false, nil
	case s.catalog.Has(r.OID) || !s.vanished(r):
		return live, false, nil
	}
	assigned, err := s.topics.assign(ctx, []unbottle.TableName{name}, s.live.byName)
	if err != nil {
		return live, false, err
	}
	live = assigned[0]
	live.Storage, live.FullIdentity = storage, fullIdentity
	s.live.put(live)
	r.newborn = true
	s.log.Info("a new table is live", "table", name, "topic", live.Topic)
	return live, true, s.registrar.register(ctx, s.live.list(), false)
}

// arrange returns the relation's columns in its table's order.
func (r *relation) arrange(t *pgcatalog.Table) []pgcatalog.Column {
	if r.order = nil; t.OID == r.OID {
		return r.Columns
	}
	places := map[string]int{}
	for i, c := range t.Columns {
		places[c.Name] = i - len(t.Columns) // columns that it no longer has come last
	}
	order := make([]int, len(r.Columns))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(places[r.Columns[a].Name], places[r.Columns[b].Name]) })
	columns := make([]pgcatalog.Column, len(order))
	for i, from := range order {
		columns[i] = r.Columns[from]
	}
	if !slices.IsSorted(order) {
		r.order = order
	}
	return columns
}

// rows returns a change's rows in the shape's order.
func (r *relation) rows(m *pgsource.Message) (before, after []pgtext.Cell, err error) {
	rows := [2][]pgtext.Cell{m.Old, m.New}
	for i, row := range rows {
		if row != nil && len(row) != len(r.Columns) {
			return nil, nil, retry.Permanentf("the source sent %d values for the %d columns of %s", len(row), len(r.Columns), r.Name)
		}
		if row != nil && r.order != nil {
			r.cells[i] = r.cells[i][:0]
			for _, from := range r.order {
				r.cells[i] = append(r.cells[i], row[from])
			}
			rows[i] = r.cells[i]
		}
	}
	return rows[0], rows[1], nil
}
