package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

func (e *examination) checkSource(ctx context.Context) (string, error) {
	source, err := pgsource.Connect(ctx, e.Source)
	if err != nil {
		return "", err
	}
	defer source.Close()
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	if err != nil {
		return "", err
	}
	serverProblems := server.Problems()
	if e.problems(serverProblems...); len(serverProblems) == 0 {
		e.problems(source.CheckReplication(ctx))
	}
	if server.Standby {
		e.add(Problem, "the source is a standby: point at the primary, or list both and add target_session_attrs=primary")
	}
	if e.entry.Name != "" {
		e.problems(checkSameSource(e.Namespace, wire.Source{SystemID: e.entry.Source.SystemID, Database: e.entry.Source.Database}, wire.Source(server.Source)))
	}
	e.problems(e.checkPatroni(ctx, source.Conn))
	seeded, err := e.checkSlots(ctx, source, server)
	if err != nil {
		return "", err
	}

	policy := e.Policy
	policy.OwnsPublication = policy.Publication == ""
	policy.Publication = cmp.Or(policy.Publication, pgsource.PublicationName(e.Namespace))
	catalog, err := pgcatalog.Read(ctx, source.Conn, policy.Publication)
	if err != nil {
		return "", err
	}
	plan := policy.FirstPlan(catalog, server)
	if seeded {
		plan = policy.Plan(catalog, server)
	}
	e.problems(plan.Problems...)
	e.checkPublication(catalog.Publication, plan.Hazards)
	if err := e.checkOtherPublications(ctx, source.Conn, policy.Publication); err != nil {
		return "", err
	}
	for _, out := range plan.LeftOut {
		if out.Cause != pgcatalog.Unfit { // those are among the problems
			e.add(Warning, "%s is left out: %s", out.Table, out.Reason)
		}
	}
	if err := e.checkHidden(ctx, catalog, policy, server); err != nil {
		return "", err
	}
	types := pgcatalog.Types{}
	var unpaged []string
	for _, t := range policy.Candidates(catalog) {
		if len(t.Key) > 0 && !t.Root.PagesReadable {
			unpaged = append(unpaged, fmt.Sprintf("role %q may not read the ctid of %s, so a backfill reads it in one piece, "+
				"and begins again after any interruption: run\nGRANT SELECT (ctid) ON %s TO %s;",
				server.Role, t.Name, pgx.Identifier{t.Name.Schema, t.Name.Name}.Sanitize(), pgx.Identifier{server.Role}.Sanitize()))
		}
		table, err := types.Describe(ctx, source.Conn, t.Name, t.Columns, t.Key, t.FullIdentity())
		if err != nil {
			return "", err
		}
		e.tables = append(e.tables, table)
	}
	for _, text := range firstFew(unpaged, "and %d more tables need SELECT on ctid") {
		e.add(Warning, "%s", text)
	}
	return fmt.Sprintf("role %q can publish %d tables of database %q", server.Role, len(e.tables), server.Source.Database), nil
}

// checkPublication reports how a publication, which may be nil, harms the application.
func (e *examination) checkPublication(publication *pgcatalog.Publication, hazards []error) {
	level := Problem
	if e.Policy.AllowKeyless { // by which the user says that such tables only get inserts
		level = Warning
	}
	for _, hazard := range hazards {
		e.add(level, "%s", hazard)
	}
	const risk = "so the application's UPDATEs and DELETEs fail on a new table until it has a key"
	switch {
	case publication == nil && e.Policy.AllTables:
		e.add(Warning, "--all-tables makes a publication FOR ALL TABLES, "+risk)
	case publication != nil && publication.TakesNewTables():
		e.add(Warning, "publication %q is FOR ALL TABLES or for whole schemas, "+risk+": the runbook says how to convert it to a list", publication.Name)
	}
}

// checkOtherPublications looks at those of other namespaces, which harm the
// application no less for not being asked about.
func (e *examination) checkOtherPublications(ctx context.Context, conn *pgx.Conn, checked string) error {
	rows, _ := conn.Query(ctx, "SELECT pubname FROM pg_publication WHERE starts_with(pubname, $1) AND pubname <> $2 ORDER BY 1",
		pgsource.PublicationName(""), checked)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return fmt.Errorf("list the source's publications: %w", err)
	}
	for _, name := range names {
		catalog, err := pgcatalog.Read(ctx, conn, name)
		if err != nil {
			return err
		}
		if catalog.Publication != nil {
			e.checkPublication(catalog.Publication, catalog.Hazards())
		}
	}
	return nil
}

func (e *examination) checkSlots(ctx context.Context, source *pgsource.Source, server pgcatalog.Server) (seeded bool, err error) {
	slots, err := source.Slots(ctx, e.Namespace)
	e.slots, e.listed = slots, err == nil
	for _, slot := range slots {
		if slot.Lost {
			e.add(Problem, "Postgres has invalidated slot %s: run `unbottle produce --reseed`", slot.Name)
		}
	}
	const more = "run ALTER SYSTEM SET max_replication_slots to a higher number and restart Postgres, or drop an unused slot"
	switch spare := server.FreeSlots + min(len(slots), 1); {
	case spare < 1:
		e.add(Problem, "no replication slot is free: "+more)
	case spare < 2:
		e.add(Warning, "no replication slot would be left for `unbottle verify`, which needs one to compare a running mirror: "+more)
	}
	if !server.SlotsLimited {
		e.add(Warning, "nothing limits the WAL that a slot keeps, so a stopped producer can fill the disk: "+
			"consider ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'")
	}
	return len(slots) > 0, err
}
