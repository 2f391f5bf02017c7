package admin

// What a source needs for its DDL to be carried.

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

const insufficientPrivilege = "42501"

// captured reports whether the namespace's marks say that it carries DDL.
func (e *examination) captured() bool { return e.state != nil && e.state.Capture != nil }

func (e *examination) carriesDDL() bool { return e.DDL || e.captured() }

func (e *examination) checkDDL(ctx context.Context) (string, error) {
	source, err := pgsource.Connect(ctx, e.Source)
	if err != nil {
		return "", err
	}
	defer source.Close()
	conn := source.Conn
	server, err := pgcatalog.ReadServer(ctx, conn)
	if err != nil {
		return "", err
	}
	publication := cmp.Or(e.Policy.Publication, pgsource.PublicationName(e.Namespace))
	if e.captured() {
		publication = e.state.Publication
	}
	in, err := capture.Inspect(ctx, conn, publication)
	if err != nil {
		return "", err
	}
	e.checkTriggers(ctx, conn, server, in)
	if e.Policy.Publication != "" {
		e.problems(capture.CheckPublication(ctx, conn, e.Policy.Publication))
	}
	_, err = pgdump.Find(ctx, pgdial.MajorVersion(conn.PgConn()))
	e.problems(err, e.checkReadable(ctx, conn, server.Role), e.checkBystanders(ctx, conn, publication))
	if len(in.Faults) == 0 {
		return "the event triggers are installed and sound", e.checkLanguage(ctx, conn)
	}
	if !server.Superuser { // whose installation pins the language
		e.problems(e.checkLanguage(ctx, conn))
	}
	return fmt.Sprintf("role %q can install the event triggers", server.Role), nil
}

func (e *examination) checkTriggers(ctx context.Context, conn *pgx.Conn, server pgcatalog.Server, in capture.Installation) {
	faults := strings.Join(in.Faults[:min(3, len(in.Faults))], "; ")
	switch {
	case e.captured() && in.Digest != e.state.Capture.Triggers:
		if faults == "" && !in.Carried {
			faults = "the publication no longer has unbottle.ddl"
		}
		e.add(Problem, "the event triggers have changed, so DDL may have gone unseen (%s): run `unbottle produce --ddl --reseed`",
			cmp.Or(faults, "they were disabled, altered or installed anew, and look sound now"))
	case in.Present && faults != "":
		e.add(Warning, "the event triggers are not sound (%s): `unbottle produce --ddl` installs them anew", faults)
	}
	if server.Superuser || server.Standby {
		return
	}
	// Managed services grant this in ways that no catalog shows, so it is tried and rolled back.
	if _, err := capture.Install(ctx, conn, server.Role, true); pgdial.Code(err) == insufficientPrivilege {
		e.add(Problem, "role %q may not install the event triggers: have an administrator run, in the source database, "+
			"what `unbottle produce --ddl --print-sql` prints", server.Role)
	} else {
		e.problems(err)
	}
}

// pg_dump locks every table but an extension's, published or not.
const unreadableQuery = `
SELECT array_agg(name ORDER BY name) FILTER (WHERE relkind <> 'S'), array_agg(name ORDER BY name) FILTER (WHERE relkind = 'S')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, format('%I.%I', nspname, relname) name
WHERE c.oid >= 16384 AND relpersistence <> 't' AND nspname NOT IN ('unbottle', 'information_schema') AND CASE
  WHEN relkind = 'S' THEN NOT has_sequence_privilege(c.oid, 'SELECT, USAGE')
  WHEN relkind IN ('r', 'p') THEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') END`

func (e *examination) checkReadable(ctx context.Context, conn *pgx.Conn, role string) error {
	var tables, sequences []string
	if err := conn.QueryRow(ctx, unreadableQuery).Scan(&tables, &sequences); err != nil {
		return fmt.Errorf("read the source role's privileges: %w", err)
	}
	grant := "GRANT pg_read_all_data TO " + pgdial.Quote(role) + ";"
	if len(tables) > 0 {
		e.add(Problem, "pg_dump needs every table, published or not, and role %q may not read %s: run\n%s", role, some(tables), grant)
	}
	if len(sequences) > 0 {
		e.add(Warning, "role %q may not read the sequences %s, so their values are not carried: run\n%s", role, some(sequences), grant)
	}
	return nil
}

// It is the application's sessions whose language counts, so any role's setting does.
const languagesQuery = `
SELECT ARRAY(
  SELECT current_setting('lc_messages')
  UNION
  SELECT substr(setting, length('lc_messages=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
  WHERE starts_with(setting, 'lc_messages=') AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
  ORDER BY 1),
  (SELECT count(*) = 2 FROM pg_proc WHERE pronamespace = to_regnamespace('unbottle') AND proname IN ('ddl_note', 'ddl_end') AND 'lc_messages=C' = ANY (proconfig))`

// english includes the empty setting, which managed services have.
var english = regexp.MustCompile(`(?i)^(|C|POSIX|en|English)([._ -].*)?$`)

func (e *examination) checkLanguage(ctx context.Context, conn *pgx.Conn) error {
	var languages []string
	var pinned bool
	if err := conn.QueryRow(ctx, languagesQuery).Scan(&languages, &pinned); err != nil {
		return fmt.Errorf("read the source's lc_messages: %w", err)
	}
	if languages = slices.DeleteFunc(languages, english.MatchString); len(languages) > 0 && !pinned {
		e.add(Problem, "lc_messages is %q for the server, the database or a role, and the event triggers find DDL within functions and DO blocks only in English: "+
			"set it to C there, or have a superuser run what `unbottle produce --ddl --print-sql` prints", languages[0])
	}
	return nil
}

const bystandersQuery = `
SELECT ARRAY(SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables AND pubname <> $1 AND NOT starts_with(pubname, $2) ORDER BY 1),
  ARRAY(SELECT quote_ident(evtname) FROM pg_event_trigger t WHERE NOT starts_with(evtname, '0_unbottle_')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_event_trigger'::regclass AND objid = t.oid AND deptype = 'e') ORDER BY 1)`

// checkBystanders looks at what others have made in the source.
func (e *examination) checkBystanders(ctx context.Context, conn *pgx.Conn, publication string) error {
	var publications, triggers []string
	if err := conn.QueryRow(ctx, bystandersQuery, publication, pgsource.PublicationName("")).Scan(&publications, &triggers); err != nil {
		return fmt.Errorf("list the source's publications and event triggers: %w", err)
	}
	for _, name := range publications {
		e.add(Warning, "publication %s is FOR ALL TABLES, so it sends unbottle.ddl too, with the whole string that a client sent around each DDL statement, "+
			"passwords included; a subscriber that lacks that table stops: make the publication a list, or have its readers leave the table out", name)
	}
	if len(triggers) > 0 {
		e.add(Warning, "the source's own event triggers are not carried (%s): create them in the target at the cut-over, if it needs them", some(triggers))
	}
	return nil
}

func some(names []string) string { return strings.Join(firstFew(names, "and %d more"), ", ") }
