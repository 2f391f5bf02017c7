package admin

// What a target needs to repeat the source's DDL.

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/replay"
)

func (e *examination) checkReplay(ctx context.Context) error {
	target, err := pgdial.Connect(ctx, "target", e.Target, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(target)
	if _, err := target.Exec(ctx, "SET session_replication_role = replica"); err != nil && pgdial.Code(err) != insufficientPrivilege {
		return fmt.Errorf("set session_replication_role in the target: %w", err)
	}
	problems, err := replay.Problems(ctx, target, e.AllowSuperuser)
	e.problems(problems...)
	if e.problems(err, e.checkAllOrNone(ctx, target)); !e.listed {
		return nil
	}
	source, err := pgdial.Connect(ctx, "source", e.Source, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(source)
	if ours, theirs := pgdial.MajorVersion(source.PgConn()), pgdial.MajorVersion(target.PgConn()); theirs < ours {
		e.add(Problem, "the target runs Postgres %d, which may not understand the DDL of the source's %d: upgrade it, or mirror only rows with --evolve", theirs, ours)
	}
	e.problems(e.checkExtensions(ctx, source, target), e.checkRoles(ctx, source, target))
	return nil
}

const presentQuery = `
WITH present AS (SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace)
SELECT ARRAY(SELECT format('%I.%I', nspname, relname) FROM present WHERE (nspname, relname) IN (SELECT * FROM unnest($1::text[], $2::text[])) ORDER BY 1),
  ('unbottle', 'positions') IN (TABLE present)`

// checkAllOrNone looks at a target in which no sink has run. A first snapshot builds the
// schema only if none of its tables is there.
func (e *examination) checkAllOrNone(ctx context.Context, target *pgx.Conn) error {
	var schemas, names, present []string
	for _, t := range e.tables {
		schemas, names = append(schemas, t.Schema), append(names, t.Name)
	}
	var used bool
	if err := target.QueryRow(ctx, presentQuery, schemas, names).Scan(&present, &used); err != nil {
		return fmt.Errorf("list the target's tables: %w", err)
	}
	if !used && len(present) > 0 && len(present) < len(names) {
		e.add(Problem, "the target has some of the source's tables (%s) and lacks others: use an empty database, or one with the whole schema", some(present))
	}
	return nil
}

// What a provider's administrator may create, no catalog shows.
const extensionsQuery = `
SELECT wanted.name, wanted.schema, current_user::text, v.name IS NOT NULL
FROM unnest($1::text[], $2::text[]) wanted (name, schema)
LEFT JOIN pg_available_extensions a ON a.name = wanted.name
LEFT JOIN pg_available_extension_versions v ON v.name = a.name AND v.version = a.default_version
WHERE NOT EXISTS (SELECT FROM pg_extension WHERE extname = wanted.name) AND (v.name IS NULL OR NOT (
  current_setting('is_superuser')::bool OR NOT v.superuser OR v.trusted AND has_database_privilege(current_database(), 'CREATE') OR EXISTS (
    SELECT FROM pg_roles WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin', 'neon_superuser') AND pg_has_role(oid, 'USAGE'))))`

func (e *examination) checkExtensions(ctx context.Context, source, target *pgx.Conn) error {
	var names, schemas []string
	err := source.QueryRow(ctx, `SELECT array_agg(extname::text ORDER BY x.oid), array_agg(nspname::text ORDER BY x.oid)
		FROM pg_extension x JOIN pg_namespace n ON n.oid = extnamespace`).Scan(&names, &schemas)
	if err != nil {
		return fmt.Errorf("list the source's extensions: %w", err)
	}
	var name, schema, role string
	var available bool
	rows, _ := target.Query(ctx, extensionsQuery, names, schemas) // the error comes from the rows
	_, err = pgx.ForEachRow(rows, []any{&name, &schema, &role, &available}, func() error {
		if !available {
			e.add(Problem, "the source has the extension %q, which the target's server lacks: install its package there", name)
			return nil
		}
		fix := "CREATE EXTENSION IF NOT EXISTS " + pgdial.Quote(name) + " SCHEMA " + pgdial.Quote(schema) + " CASCADE;"
		if schema != "public" && !strings.HasPrefix(schema, "pg_") {
			fix = "CREATE SCHEMA IF NOT EXISTS " + pgdial.Quote(schema) + " AUTHORIZATION " + pgdial.Quote(role) + "; " + fix
		}
		e.add(Problem, "role %q may not create the source's extension %q: have an administrator run\n%s", role, name, fix)
		return nil
	})
	if err != nil {
		return fmt.Errorf("list the target's extensions: %w", err)
	}
	return nil
}

// rolesQuery selects the roles that the carried schema names, and those of them that policies do.
const rolesQuery = `
SELECT array_agg(DISTINCT rolname::text), array_agg(DISTINCT rolname::text) FILTER (WHERE deptype = 'r')
FROM pg_shdepend JOIN pg_roles r ON r.oid = refobjid AND refclassid = 'pg_authid'::regclass
WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND CASE
  WHEN classid = ANY ('{pg_publication,pg_subscription,pg_event_trigger,pg_user_mapping,pg_largeobject}'::regclass[]) THEN false
  WHEN dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) -- another's objects cannot be identified
  THEN (SELECT coalesce(schema, identity) !~ '^(unbottle|pg_temp(_\d+)?)$' FROM pg_identify_object(classid, objid, 0)) END`

const lackingQuery = `
SELECT array_agg(name ORDER BY name), array_agg(name ORDER BY name) FILTER (WHERE name = ANY ($2)),
  current_user::text, (SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user)
FROM unnest($1::text[]) name WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name)`

func (e *examination) checkRoles(ctx context.Context, source, target *pgx.Conn) error {
	var named, inPolicies, lacking, needed []string
	if err := source.QueryRow(ctx, rolesQuery).Scan(&named, &inPolicies); err != nil {
		return fmt.Errorf("list the source's roles: %w", err)
	}
	var role string
	var mayCreate bool
	if err := target.QueryRow(ctx, lackingQuery, named, inPolicies).Scan(&lacking, &needed, &role, &mayCreate); err != nil {
		return fmt.Errorf("list the target's roles: %w", err)
	}
	var fix strings.Builder
	for _, name := range lacking {
		fmt.Fprintf(&fix, "\nCREATE ROLE %s NOLOGIN; GRANT %[1]s TO %s;", pgdial.Quote(name), pgdial.Quote(role))
	}
	switch {
	case len(lacking) == 0 || e.CreateRoles && mayCreate:
	case e.CreateRoles:
		e.add(Problem, "role %q may not create the roles that the target lacks: give it CREATEROLE, or have an administrator run%s", role, &fix)
	case len(needed) > 0:
		e.add(Problem, "the target lacks roles that the source's policies name (%s): pass --create-roles, or run%s", some(needed), &fix)
	default:
		e.add(Warning, "the target lacks roles of the source (%s), so the sink's role would own their objects, and their privileges be left out: "+
			"pass --create-roles, or run%s", some(lacking), &fix)
	}
	return nil
}
