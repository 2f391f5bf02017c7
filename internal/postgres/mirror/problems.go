package mirror

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Problem is something that would stop a mirror, and the SQL that fixes it, if
// any does. Both may hold any character that a name can.
type Problem struct{ Text, Fix string }

const insufficientPrivilege = "42501"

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

// tableProblems lists why tables cannot be written to, and puts first the one fix for
// all obstacles.
func tableProblems(conn *pgx.Conn, targets []*table) (problems []Problem) {
	if i := slices.IndexFunc(targets, func(t *table) bool { return len(t.Obstacles) > 0 }); i >= 0 {
		fix := "GRANT SET ON PARAMETER session_replication_role TO " + quote(targets[i].Role) + ";"
		if pgdial.MajorVersion(conn.PgConn()) < 15 {
			fix = "ALTER ROLE " + quote(targets[i].Role) + " SET session_replication_role = replica;"
		}
		problems = append(problems, Problem{"the role may not set session_replication_role, which would make the triggers, rules and foreign keys that follow harmless", fix})
	}
	for _, t := range targets {
		problems = append(problems, t.problems()...)
	}
	return problems
}

func distinct(problems []Problem) []Problem {
	seen := map[Problem]bool{}
	return slices.DeleteFunc(problems, func(p Problem) bool {
		repeated := seen[p]
		seen[p] = true
		return repeated
	})
}

// Summary returns what the problems are, and the SQL that fixes them all.
func Summary(problems []Problem) (text, fix string) {
	var texts, fixes []string
	for _, p := range distinct(problems) {
		texts = append(texts, p.Text)
		if !slices.Contains(fixes, p.Fix) {
			fixes = append(fixes, p.Fix)
		}
	}
	return strings.Join(texts, "; "), strings.Join(fixes, " ")
}

func refusal(problems []Problem) error {
	var text strings.Builder
	for _, problem := range distinct(problems) {
		text.WriteString("\n  " + Printable(problem.Text))
		if problem.Fix != "" {
			text.WriteString("\n    " + Printable(problem.Fix))
		}
	}
	return retry.Permanentf("the target is not ready to be mirrored into:%s", &text)
}
