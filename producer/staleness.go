package producer

import (
	"context"
	"reflect"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

const reasonJoins = "it joins the stream, perhaps with rows in it"

// adopt loads a catalog, and marks as stale whatever it shows to need a copy.
func (s *surveyor) adopt(ctx context.Context, catalog *pgcatalog.Catalog) error {
	if err := s.load(catalog); err != nil {
		return err
	}
	if s.live.state.Everything && !s.complete {
		s.live.state.Everything, s.live.stateChanged = false, true
	}
	s.joining = s.policy.Plan(catalog, s.server).Joining
	for _, name := range s.joining {
		s.goStale(name, reasonJoins)
	}
	for name, live := range s.live.byName {
		// Nothing is known of what happened to it before it went.
		if t := s.byRelation[live.Storage.OID]; t == nil || t.OID != live.Storage.OID || t.Name != name {
			s.goStale(name, "it was dropped, renamed or is no longer published")
		} else if err := s.compare(ctx, t); err != nil {
			return err
		}
	}
	s.differs = false
	for _, t := range s.published {
		if s.live.holds(t) {
			continue
		}
		if s.differs = true; !s.born(t) {
			s.goStale(t.Name, reasonJoins)
		}
	}
	return nil
}

// born reports whether all of a table that is not live is still to come in the stream.
func (s *surveyor) born(t *pgcatalog.Table) bool {
	for _, oid := range t.Relations() {
		if _, known := s.live.byRelation[oid]; known {
			return false
		}
	}
	return s.live.admitsBirth(t.Name) && t.Pristine()
}

// compare either marks a live table as stale or brings its description up to date.
func (s *surveyor) compare(ctx context.Context, t *pgcatalog.Table) error {
	if s.live.isStale(t.Name) {
		return nil
	}
	live := s.live.byName[t.Name]
	drift, err := s.catalog.Compare(ctx, s.source.Conn, t, live.Storage)
	if err != nil {
		return err
	}
	for _, oid := range t.Leaves() {
		if name, known := s.live.byRelation[oid]; known && name != t.Name {
			drift = pgcatalog.Drift{Reason: "it has taken over rows of " + name.String()}
		}
	}
	for oid := range live.Storage.Leaves {
		if detached := s.byRelation[oid]; detached != nil && detached != t {
			s.goStale(detached.Name, reasonJoins)
		}
	}
	if s.react(t.Name, drift); s.live.isStale(t.Name) {
		return nil
	}
	now := live
	now.Storage, now.FullIdentity = t.Storage(live.Storage), t.FullIdentity()
	if !reflect.DeepEqual(now, live) {
		s.live.put(now)
	}
	return nil
}

func (s *surveyor) react(name unbottle.TableName, drift pgcatalog.Drift) {
	switch {
	case drift.Migration && s.cfg.OnRewrite == RewriteWarn:
		s.log.Warn("rows have changed without being logged; change them downstream too, or run `unbottle snapshot --tables`",
			"table", name, "reason", drift.Reason)
	case drift.Reason != "":
		s.goStale(name, drift.Reason)
	}
}

// vanished deals with changes to a relation that was made and dropped while the
// stream was behind, and reports whether to publish them under its own name.
func (s *surveyor) vanished(r *relation) bool {
	mayBePartition := false
	for name, live := range s.live.byName {
		if pgcatalog.MayHaveHeld(live.Storage, r.Columns) {
			s.goStale(name, "it may have had a partition that has come and gone: "+r.Name.String())
			mayBePartition = true
		}
	}
	if mayBePartition || !s.policy.Selection.Matches(r.Name) {
		return false
	}
	publish := s.live.admitsBirth(r.Name)
	s.goStale(r.Name, "it has been dropped since")
	return publish
}

func (s *surveyor) goStale(name unbottle.TableName, reason string) {
	if !s.live.isStale(name) {
		s.log.Info("a table is stale until the next snapshot", "table", name, "reason", reason)
		s.live.markStale(name)
	}
}
