package mirror

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// Problem is something that would stop a mirror, and the SQL that fixes it, if
// any does. Both may hold any character that a name can.
type Problem struct{ Text, Fix string }

const insufficientPrivilege = "42501"

// Check returns what would keep a mirror from applying these tables to a target,
// with or without Evolve. It changes nothing. A table whose columns are not known
// may be given by its name alone.
func Check(ctx context.Context, url string, tables []*unbottle.Table, evolve bool) ([]Problem, error) {
	conn, err := pgdial.Connect(ctx, "target", url, pgdial.Settings{"jit": "off"})
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(conn)
	general, err := checkDatabase(ctx, conn)
	if err != nil {
		return nil, err
	}
	if _, err := becomeReplica(ctx, conn); err != nil {
		return nil, err
	}
	targets := make([]*table, len(tables))
	var problems []Problem
	for i, source := range tables {
		if targets[i], err = describe(ctx, conn, source.TableName); err != nil {
			return nil, err
		}
		gaps, err := checkColumns(ctx, conn, source, targets[i], evolve)
		if err != nil {
			return nil, err
		}
		problems = append(append(problems, targets[i].problems()...), gaps...)
	}
	return append(general, summarise(conn, targets, problems)...), nil
}

func checkDatabase(ctx context.Context, conn *pgx.Conn) (problems []Problem, err error) {
	var readOnly bool
	if err := conn.QueryRow(ctx, "SELECT pg_catalog.current_setting('transaction_read_only')::bool").Scan(&readOnly); err != nil {
		return nil, fmt.Errorf("check the target: %w", err)
	}
	if readOnly {
		problems = append(problems, Problem{Text: "the target is read-only: connect to a primary, with default_transaction_read_only off"})
	}
	grants, err := sinkstate.MissingGrants(ctx, conn)
	if grants != "" {
		problems = append(problems, Problem{"the role cannot keep a position in the schema unbottle", grants})
	}
	return problems, err
}

func checkColumns(ctx context.Context, conn *pgx.Conn, source *unbottle.Table, t *table, evolve bool) (problems []Problem, err error) {
	m := migration{ctx: ctx, conn: conn, log: slog.New(slog.DiscardHandler), source: source, target: t}
	switch {
	case evolve && !t.exists() && !t.CanCreate:
		fix := "GRANT USAGE, CREATE ON SCHEMA " + quote(t.name.Schema) + " TO " + quote(t.Role) + ";"
		if !t.HasSchema {
			fix = "CREATE SCHEMA " + quote(t.name.Schema) + " AUTHORIZATION " + quote(t.Role) + ";"
		}
		return []Problem{{"the role cannot create tables in the schema " + quote(t.name.Schema), fix}}, nil
	case evolve && t.exists() && t.lacks(source) && !t.Owned:
		return []Problem{{"the role cannot add columns to " + t.name.String(), m.alter("OWNER TO " + quote(t.Role) + ";")}}, nil
	case evolve:
		return nil, nil
	case len(source.Columns) == 0 && !t.exists():
		return []Problem{{Text: "the target lacks " + t.name.String() + ": create it, or use --evolve"}}, nil
	case len(source.Columns) == 0:
		return nil, nil
	case t.lacks(source):
		statements, err := m.additions()
		if err != nil {
			return nil, err
		}
		problems = append(problems, Problem{"the target lacks " + t.name.String() + " or some of its columns", script(statements)})
	}
	for _, c := range t.Columns {
		if c.NotNull && m.isLeftover(c.Name) {
			problems = append(problems, Problem{
				fmt.Sprintf("column %s of %s is NOT NULL with no default, and the source has no value for it", quote(c.Name), t.name),
				m.alter("ALTER COLUMN " + quote(c.Name) + " DROP NOT NULL;"),
			})
		}
	}
	return problems, nil
}

func script(statements []string) string { return strings.Join(statements, "; ") + ";" }

// becomeReplica silences triggers, rules and foreign keys, whose effects are in
// the stream already, and reports whether the role may.
func becomeReplica(ctx context.Context, conn *pgx.Conn) (bool, error) {
	_, err := conn.Exec(ctx, "SET session_replication_role = replica")
	replica := err == nil
	if pgdial.Code(err) == insufficientPrivilege { // an administrator may have set it for the role
		err = conn.QueryRow(ctx, "SELECT pg_catalog.current_setting('session_replication_role') = 'replica'").Scan(&replica)
	}
	if err != nil {
		return false, fmt.Errorf("set session_replication_role in the target: %w", err)
	}
	return replica, nil
}

// problems lists why an existing table cannot be written to.
func (t *table) problems() []Problem {
	if !t.exists() {
		return nil
	}
	if t.Kind != "r" && t.Kind != "p" {
		return []Problem{{Text: "the target's " + t.name.String() + " is not a table: put a table in its place"}}
	}
	problems := slices.Clone(t.Obstacles)
	if !t.Granted {
		problems = append(problems, Problem{"the role may not read and write " + t.name.String(),
			fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %[2]s;", quote(t.name.Schema), quote(t.Role), t.quoted())})
	}
	if t.RowSecurity {
		problems = append(problems, Problem{"row-level security would hide rows of " + t.name.String(), "ALTER ROLE " + quote(t.Role) + " BYPASSRLS;"})
	}
	return problems
}

// summarise drops repeats, and puts first the one fix for all obstacles.
func summarise(conn *pgx.Conn, targets []*table, problems []Problem) (summary []Problem) {
	if i := slices.IndexFunc(targets, func(t *table) bool { return len(t.Obstacles) > 0 }); i >= 0 {
		fix := "GRANT SET ON PARAMETER session_replication_role TO " + quote(targets[i].Role) + ";"
		if pgdial.MajorVersion(conn.PgConn()) < 15 {
			fix = "ALTER ROLE " + quote(targets[i].Role) + " SET session_replication_role = replica;"
		}
		summary = append(summary, Problem{"the role may not set session_replication_role, which would make the triggers, rules and foreign keys that follow harmless", fix})
	}
	seen := map[Problem]bool{}
	for _, problem := range problems {
		if !seen[problem] {
			summary, seen[problem] = append(summary, problem), true
		}
	}
	return summary
}

func refusal(conn *pgx.Conn, targets []*table, problems []Problem) error {
	var text strings.Builder
	for _, problem := range summarise(conn, targets, problems) {
		text.WriteString("\n  " + printable(problem.Text))
		if problem.Fix != "" {
			text.WriteString("\n    " + printable(problem.Fix))
		}
	}
	return retry.Permanentf("the target is not ready to be mirrored into:%s", &text)
}
