package producer

import (
	"context"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// surveyEvery is how soon a change is noticed that the tripwire misses.
	surveyEvery = time.Second
	// remindEvery is how often a table's problem is looked at and logged again.
	remindEvery = 30 * time.Second
	// rejoinEvery is the same for a table that is stale until it can be listed.
	rejoinEvery = 2 * time.Second
	// visibilityTries gives a commit about five seconds to show in the catalog.
	visibilityTries = 100
)

// surveyor compares the live tables with the source's catalog.
//
// The catalog is ahead of the stream, by a little or by hours, so a difference
// cannot be placed in the stream. It need not be: the table is stale from now
// until it is copied at a point that the stream has yet to reach.
type surveyor struct {
	*session
	catalog           *pgcatalog.Catalog
	version, tripwire pgcatalog.Version
	glances           pacer
	// published has the tables that can be published, and byRelation the same
	// under their own and their partitions' OIDs.
	published  []*pgcatalog.Table
	byRelation map[uint32]*pgcatalog.Table
	// complete is set if every table that the source makes is among them.
	complete bool
	// differs is set if tables have come or gone, and so a snapshot is due.
	differs bool
	// joining are tables that belong in the publication's list and are not yet in it.
	joining []unbottle.TableName
	// generation counts the catalogs, so that what was derived from one expires.
	generation int

	surveyed, troubled time.Time
}

// survey reads the catalog if it has changed, and keeps the publication in line.
func (s *surveyor) survey(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	s.surveyed = time.Now()
	version, err := pgcatalog.ReadVersion(ctx, s.source.Conn)
	if err != nil {
		return err
	}
	remind := !s.troubled.IsZero() && time.Since(s.troubled) > remindEvery || len(s.joining) > 0 && time.Since(s.troubled) > rejoinEvery
	if version.Fingerprint == s.version.Fingerprint && !remind {
		s.version = version
		return nil
	}
	catalog, err := s.keepPublication(ctx)
	if err == nil {
		err = s.adopt(ctx, catalog)
	}
	if err == nil {
		err = catalog.SetTripwire(ctx, s.source.Conn)
	}
	s.version = version
	return err
}

// surveyAfter makes sure that the catalog shows what a transaction did.
func (s *surveyor) surveyAfter(ctx context.Context, xid uint32) error {
	return untilSeen(ctx, &s.version, xid, s.survey)
}

// glanceAfter is the quick form, for every commit. Without it, transactions that
// follow a migration could be marked as whole before the migration is noticed.
func (s *surveyor) glanceAfter(ctx context.Context, xid uint32) error {
	if s.version.Sees(xid) {
		return nil
	}
	return untilSeen(ctx, &s.tripwire, xid, s.glance)
}

func (s *surveyor) glance(ctx context.Context) error {
	if err := s.glances.wait(ctx); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	tripwire, err := pgcatalog.ReadTripwire(bounded, s.source.Conn)
	if err == nil && tripwire.Fingerprint != s.tripwire.Fingerprint {
		err = s.survey(ctx)
	}
	s.tripwire = tripwire
	return err
}

func untilSeen(ctx context.Context, version *pgcatalog.Version, xid uint32, look func(context.Context) error) error {
	for tries := 0; !version.Sees(xid); tries++ {
		if tries == visibilityTries {
			return fmt.Errorf("transaction %d is committed but not yet visible: check the source's synchronous standbys", xid)
		}
		if tries > 1 {
			_ = retry.Sleep(ctx, time.Duration(tries)*time.Millisecond) // the look notices if ctx has ended
		}
		if err := look(ctx); err != nil {
			return err
		}
	}
	return nil
}

// keepPublication adds new tables to the publication. A table that cannot be
// added does not stop the others' stream, but is logged until it is dealt with.
func (s *surveyor) keepPublication(ctx context.Context) (*pgcatalog.Catalog, error) {
	catalog, err := pgcatalog.Read(ctx, s.source.Conn, s.policy.Publication)
	if err != nil {
		return nil, err
	}
	plan := s.policy.Plan(catalog, s.server)
	for _, statement := range plan.Statements {
		if _, err := s.source.Conn.Exec(ctx, statement); s.source.Conn.IsClosed() {
			return nil, err
		} else if err != nil {
			plan.Problems = append(plan.Problems, fmt.Errorf("%s: %w", statement, err))
		} else {
			s.log.Info("changed the source", "statement", statement)
		}
	}
	s.troubled = time.Time{}
	for _, problem := range plan.Problems {
		s.log.Error("a table needs attention", "problem", problem)
		s.troubled = time.Now()
	}
	if len(plan.Statements) == 0 {
		return catalog, nil
	}
	return pgcatalog.Read(ctx, s.source.Conn, s.policy.Publication)
}

// load takes a catalog as the current one.
func (s *surveyor) load(catalog *pgcatalog.Catalog) error {
	if catalog.Publication == nil {
		return pgsource.ErrPublicationMissing
	}
	if err := catalog.Publication.Check(); err != nil {
		return retry.Permanent(err)
	}
	s.catalog, s.version, s.generation = catalog, pgcatalog.Version{}, s.generation+1
	s.tripwire = pgcatalog.Version{}
	s.published, s.byRelation = nil, map[uint32]*pgcatalog.Table{}
	s.complete = catalog.Publication.AllTables && s.policy.Selection.IsAll()
	clear(s.types)
	for _, t := range catalog.Published(s.policy.Selection) {
		if !s.live.holds(t) && len(t.Problems(s.server.Role)) > 0 {
			s.complete = false
			continue
		}
		s.published = append(s.published, t)
		for _, oid := range t.Relations() {
			s.byRelation[oid] = t
		}
	}
	return nil
}
