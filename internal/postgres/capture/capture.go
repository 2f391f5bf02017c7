// Package capture installs, checks and removes the event triggers that log a source's DDL,
// and reads their events. The SQL files have the triggers. One installation serves all of a
// database's namespaces.
package capture

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/shape"
	"github.com/unbottle/unbottle/internal/retry"
)

// Settings are those of a session that decide what a statement means.
var Settings = []string{
	"search_path", "DateStyle", "IntervalStyle", "TimeZone", "timezone_abbreviations", "extra_float_digits", "bytea_output",
	"standard_conforming_strings", "backslash_quote", "array_nulls", "transform_null_equals", "xmloption", "xmlbinary", "row_security",
	"default_table_access_method", "default_toast_compression", "default_text_search_config",
}

var (
	//go:embed install.sql
	installSQL string
	//go:embed tables.sql
	tablesSQL string
	//go:embed events.sql
	eventsSQL string
)

// Script returns the SQL that installs the triggers, or installs them anew, for a producer
// with this role.
func Script(role string) string {
	whole := strings.NewReplacer("{{tables}}", tablesSQL, "{{events}}", eventsSQL).Replace(installSQL)
	return strings.NewReplacer("{{shape}}", shape.SQL, "{{settings}}", "{"+strings.Join(Settings, ",")+"}", "{{grant}}", Grant(role)).Replace(whole)
}

// Grant returns the SQL that lets a producer with this role use triggers that are installed.
func Grant(role string) string {
	return "GRANT EXECUTE ON FUNCTION unbottle.ddl_register(name, jsonb) TO " + pgdial.Quote(role) + ";"
}

// RemovalScript removes the triggers and all that they use.
const RemovalScript = `DO $$ DECLARE routine regprocedure; BEGIN
  PERFORM pg_catalog.set_config('unbottle.capturing', 'on', true);
  FOR routine IN SELECT p.oid FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace WHERE nspname = 'unbottle' AND proname LIKE 'ddl\_%' LOOP
    EXECUTE pg_catalog.format('DROP ROUTINE %s CASCADE', routine);
  END LOOP;
  DROP TABLE IF EXISTS unbottle.ddl, unbottle.ddl_publications, unbottle.ddl_identities;
  DROP SEQUENCE IF EXISTS unbottle.ddl_count;
  BEGIN DROP SCHEMA IF EXISTS unbottle; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END;
END $$;`

var (
	functionPattern = regexp.MustCompile(`(?s)CREATE FUNCTION unbottle\.(\w+)\(.*?\$\$(.*?)\$\$;`)
	triggerPattern  = regexp.MustCompile(`CREATE EVENT TRIGGER "(\w+)" ON (\w+) .*unbottle\.(\w+)\(\);`)
)

// Installation is the state of the triggers.
type Installation struct {
	// Present is set if any part of them is there.
	Present bool
	// Faults say how they differ from what Script installs.
	Faults []string
	// Carried is set if the publication has their events, and MayRegister if the role can see to that.
	Carried, MayRegister bool
	// Digest changes if they, the publication's options or their place in it are touched, even if that is undone.
	Digest string
}

const digestQuery = `
SELECT left(encode(sha256(convert_to(coalesce(string_agg(row, ' ' ORDER BY row), ''), 'UTF8')), 'hex'), 16) FROM (
  SELECT concat(oid, '.', xmin) FROM pg_event_trigger WHERE starts_with(evtname, '0_unbottle_')
  UNION ALL
  SELECT concat(oid, '.', CASE WHEN proname <> 'ddl_register' THEN xmin END) FROM pg_proc
  WHERE proname >= 'ddl_' AND proname < 'ddm' AND pronamespace = to_regnamespace('unbottle')
  UNION ALL
  SELECT concat(oid, '.', xmin) FROM pg_publication WHERE pubname = $1 -- its options decide whether events are sent
  UNION ALL
  SELECT concat_ws('.', c.oid, relnatts, relchecks, relpersistence, relreplident, relhastriggers, relhasrules, relrowsecurity,
    (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = c.oid AND pubname = $1))
  FROM pg_class c WHERE relname = 'ddl' AND relnamespace = to_regnamespace('unbottle')) rows (row)`

// Digest is that of [Inspect], and cheaper.
func Digest(ctx context.Context, conn *pgx.Conn, publication string) (digest string, err error) {
	if err := conn.QueryRow(ctx, digestQuery, publication).Scan(&digest); err != nil {
		return "", fmt.Errorf("look at the source's event triggers: %w", err)
	}
	return digest, nil
}

const inspectQuery = `
SELECT (SELECT jsonb_object_agg(proname, prosrc) FROM pg_proc WHERE starts_with(proname, 'ddl_') AND pronamespace = to_regnamespace('unbottle')),
  (SELECT jsonb_object_agg(evtname, concat_ws(' ', evtenabled, evtevent, proname)) FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
    WHERE starts_with(evtname, '0_unbottle_')),
  ARRAY(SELECT relname::text FROM pg_class WHERE starts_with(relname, 'ddl') AND relnamespace = to_regnamespace('unbottle') AND relpersistence = 'p'),
  EXISTS (SELECT FROM pg_publication p WHERE pubname = $1 AND (puballtables OR EXISTS (SELECT FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid
    WHERE prpubid = p.oid AND relname = 'ddl' AND relnamespace = to_regnamespace('unbottle')))),
  EXISTS (SELECT FROM pg_proc WHERE proname = 'ddl_register' AND pronamespace = to_regnamespace('unbottle')
    AND has_function_privilege(oid, 'EXECUTE') AND has_schema_privilege(pronamespace, 'USAGE'))`

// Inspect changes nothing, and needs no privilege. conn needs pgdial.Reading.
func Inspect(ctx context.Context, conn *pgx.Conn, publication string) (in Installation, err error) {
	if in.Digest, err = Digest(ctx, conn, publication); err != nil {
		return in, err
	}
	var functions, triggers map[string]string
	var relations []string
	if err := conn.QueryRow(ctx, inspectQuery, publication).Scan(&functions, &triggers, &relations, &in.Carried, &in.MayRegister); err != nil {
		return in, fmt.Errorf("look at the source's event triggers: %w", err)
	}
	in.Present = len(functions)+len(triggers)+len(relations) > 0
	in.Faults = faults(functions, triggers, relations)
	return in, nil
}

func faults(functions, triggers map[string]string, relations []string) (found []string) {
	script := Script("")
	for _, match := range triggerPattern.FindAllStringSubmatch(script, -1) {
		switch has := triggers[match[1]]; {
		case has == "":
			found = append(found, "event trigger "+match[1]+" is missing")
		case has != "A "+match[2]+" "+match[3]:
			found = append(found, "event trigger "+match[1]+" is disabled or changed")
		}
	}
	for _, match := range functionPattern.FindAllStringSubmatch(script, -1) {
		// An editor or a terminal may have changed the script's line ends.
		if !slices.Equal(strings.Fields(functions[match[1]]), strings.Fields(match[2])) {
			found = append(found, "function unbottle."+match[1]+" is missing or changed")
		}
	}
	for _, name := range []string{"ddl", "ddl_publications", "ddl_identities", "ddl_count"} {
		if !slices.Contains(relations, name) {
			found = append(found, "unbottle."+name+" is missing or unlogged")
		}
	}
	return found
}

// Install installs the triggers unless they are sound. With dryRun, it only finds out whether it could.
func Install(ctx context.Context, conn *pgx.Conn, role string, dryRun bool) (installed bool, err error) {
	// Two producers must not replace each other's.
	lock := pgdial.LockKey("install event triggers")
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", lock); err != nil {
		return false, fmt.Errorf("install the event triggers: %w", err)
	}
	defer conn.Exec(ctx, "SELECT pg_advisory_unlock($1)", lock) //nolint:errcheck // failing that, the session's end frees it
	in, err := Inspect(ctx, conn, "")
	if err != nil || len(in.Faults) == 0 {
		if err == nil && !in.MayRegister {
			err = retry.Permanentf("role %q may not use the event triggers: run GRANT USAGE ON SCHEMA unbottle TO PUBLIC; %s", role, Grant(role))
		}
		return false, err
	}
	script := Script(role)
	if dryRun {
		script = strings.TrimSuffix(script, "COMMIT;\n") + "ROLLBACK"
	}
	if err = conn.PgConn().Exec(ctx, script).Close(); err == nil {
		return !dryRun, nil
	}
	_, rollbackErr := conn.Exec(ctx, "ROLLBACK")
	if pgdial.Code(err) == "42501" {
		return false, retry.Permanentf("role %q may not install the event triggers (%w): run `unbottle produce --print-sql` with the same settings, "+
			"and have an administrator run what it prints in the source database", role, err)
	}
	return false, fmt.Errorf("install the event triggers: %w", errors.Join(err, rollbackErr))
}

// CheckPublication refuses a user's publication that may not send a table whole.
func CheckPublication(ctx context.Context, conn *pgx.Conn, publication string) error {
	var whole bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication p WHERE pubname = $1 AND puballtables AND NOT pubviaroot
		AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's')`, publication).Scan(&whole)
	if err != nil || whole {
		return err
	}
	return retry.Permanentf("to carry DDL, publication %q must be FOR ALL TABLES, without publish_via_partition_root, and from Postgres 18 "+
		"with publish_generated_columns = stored: make it so, or leave out Config.Publication and choose tables with Config.Tables", publication)
}

// Register has a publication carry the events, and get the new tables that a selection chooses.
func Register(ctx context.Context, conn *pgx.Conn, publication string, selection pgcatalog.Selection) error {
	include, exclude := selection.Like()
	patterns := map[string][][2]string{"include": include, "exclude": exclude}
	if _, err := conn.Exec(ctx, "SELECT unbottle.ddl_register($1::name, $2::jsonb)", publication, patterns); err != nil {
		return fmt.Errorf("add the events to publication %q: %w", publication, err)
	}
	return nil
}

// ErrNotRemoved means that the triggers serve no publication, and an administrator must run RemovalScript.
var ErrNotRemoved = errors.New("the role may not remove the event triggers")

// Remove undoes Register, and then removes the triggers unless another publication carries
// their events. It reports whether it has removed them.
func Remove(ctx context.Context, conn *pgx.Conn, publication string) (removed bool, err error) {
	in, err := Inspect(ctx, conn, publication)
	if err != nil || !in.Present {
		return false, err
	}
	var others bool
	if in.MayRegister {
		err = conn.QueryRow(ctx, "SELECT unbottle.ddl_register($1::name, NULL::jsonb)", publication).Scan(&others)
	}
	if err == nil && !others || pgdial.Code(err) == "42P01" { // with a table missing, they serve no one
		_, err = conn.Exec(ctx, RemovalScript)
	}
	switch {
	case pgdial.Code(err) == "42501":
		return false, ErrNotRemoved
	case err != nil:
		return false, fmt.Errorf("remove the event triggers: %w", err)
	}
	return !others, nil
}
