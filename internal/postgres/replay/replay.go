// Package replay repeats the source's schema changes on a target, inside the caller's
// transaction, and checks what they have made against the source's catalog.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Options say what may be done beyond repeating statements.
type Options struct {
	AllowSuperuser, CreateRoles bool
	Log                         *slog.Logger
}

// Refusal is why a change cannot be repeated, or has not made the target equal.
type Refusal struct {
	Reason string
	// Hint is a remedy that is particular to it, if there is one.
	Hint string
	Err  error
}

func (r *Refusal) Error() string { return r.Reason }

// Change is one schema change.
type Change struct {
	pgstored.Replay
	Role string
	// Stale lists the tables whose rows are not the source's, and are to be replaced.
	Stale []unbottle.TableName
	// Log says which change it is.
	Log *slog.Logger
}

// Session is a target's connection, under the replica role.
type Session struct {
	conn    *pgx.Conn
	options Options
	// usual has the session's own values of all that a change may set.
	usual pgdial.Settings
	// These are the foreign keys and the materialized views that wait for a stale table's rows.
	unvalidated []foreignKey
	unrefreshed []uint32
	// lifted has the statements that put back the checks of liftChecks.
	lifted []string
}

// always undoes what a mirror sets for finding single rows. A function's body was checked on
// the source, perhaps against a temporary table.
var always = pgdial.Settings{
	"enable_seqscan": "on", "enable_indexscan": "on", "random_page_cost": "4", "client_min_messages": "error", "check_function_bodies": "off",
}

// Open fails unless the role is fit to run the source's DDL.
func Open(ctx context.Context, conn *pgx.Conn, options Options) (*Session, error) {
	problems, err := Problems(ctx, conn, options.AllowSuperuser)
	if err != nil || len(problems) > 0 {
		return nil, cmp.Or(err, retry.Permanent(errors.Join(problems...)))
	}
	s := &Session{conn: conn, options: options}
	names := slices.Concat(capture.Settings, slices.Collect(maps.Keys(always)), []string{"role"})
	err = conn.QueryRow(ctx, "SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name)) FROM pg_catalog.unnest($1::text[]) name", names).Scan(&s.usual)
	if err != nil {
		return nil, fmt.Errorf("read the target's settings: %w", err)
	}
	return s, nil
}

// Apply repeats a change. It returns a *Refusal for what trying again cannot cure, after
// which the transaction must be rolled back.
func (s *Session) Apply(ctx context.Context, c Change) error {
	switch {
	case c.Gap != "":
		return &Refusal{Reason: c.Gap, Hint: "`unbottle verify --schema` shows what it changed"}
	case c.Skipped != "":
		c.Log.Info("a schema change is left out", "reason", c.Skipped)
		return nil
	}
	err := s.apply(ctx, c)
	if refusal, refused := errors.AsType[*pgconn.PgError](err); refused && !retry.Transient(err) {
		return &Refusal{Reason: describe(refusal), Err: err}
	}
	return err
}

func describe(refusal *pgconn.PgError) string {
	return strings.TrimSpace(fmt.Sprintf("%s (SQLSTATE %s) %.300s", refusal.Message, refusal.Code, refusal.Detail))
}

func (s *Session) apply(ctx context.Context, c Change) error {
	if err := s.restoreChecks(ctx); err != nil {
		return err
	}
	lacking, err := s.provideRoles(ctx, c)
	if err != nil {
		return err
	}
	widths, err := s.widths(ctx, c.Fills)
	if err != nil {
		return err
	}
	switch err := s.run(ctx, c); {
	case err == nil:
	case !refused(err):
		return err
	case c.Privileges:
		c.Log.Warn("an owner or a privilege could not be set as in the source", "statement", c.SQL, "error", err, "missing_roles", lacking)
	case len(lacking) > 0 && pgdial.Code(err) == undefinedObject:
		return &Refusal{Reason: err.Error(), Err: err, Hint: fmt.Sprintf("the target lacks the roles %q: create them, or use MirrorOptions.CreateRoles", lacking)}
	default:
		return err
	}
	if err := s.disown(ctx, c); err != nil {
		return err
	}
	if err := s.fill(ctx, c, widths); err != nil {
		return err
	}
	if err := s.noteViews(ctx, c); err != nil {
		return err
	}
	if err := s.check(ctx, c); err != nil {
		return err
	}
	return s.liftChecks(ctx, slices.Concat(c.Replaced, c.Stale))
}

const (
	undefinedObject     = "42704"
	foreignKeyViolation = "23503"
)

// refused reports whether the target has said no, and the transaction can go on.
func refused(err error) bool { return pgdial.Code(err) != "" && !retry.Transient(err) }

// run leaves out the rows that are to be replaced, on which the statement would call the user's
// functions a second time. Yet a foreign key may need them, and stale rows may be in its way.
func (s *Session) run(ctx context.Context, c Change) error {
	tries := [][]unbottle.TableName{c.Replaced}
	if len(c.Replaced) > 0 {
		tries = append(tries, nil)
	}
	if len(c.Stale) > 0 && !c.Privileges {
		tries = append(tries, slices.Concat(c.Replaced, c.Stale))
	}
	var first error
	for _, emptied := range tries {
		err := s.runWithout(ctx, c, emptied)
		if !refused(err) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// runWithout first empties some tables, and leaves no trace if it fails.
func (s *Session) runWithout(ctx context.Context, c Change, emptied []unbottle.TableName) error {
	_, err := s.conn.Exec(ctx, "SAVEPOINT emptied")
	for i := 0; i < len(emptied) && err == nil; i++ {
		err = s.empty(ctx, emptied[i])
	}
	if err == nil {
		err = s.runAsAnyone(ctx, c)
	}
	if pgdial.Code(err) == foreignKeyViolation {
		err = s.runUnvalidated(ctx, c, err)
	}
	if toCome := slices.Concat(emptied, c.Stale); pgdial.Code(err) == foreignKeyViolation && len(toCome) > 0 {
		if err = s.invalidate(ctx, toCome); err == nil {
			err = s.runAsAnyone(ctx, c)
		}
	}
	end := "RELEASE emptied"
	if refused(err) {
		end = "ROLLBACK TO emptied; " + end
	} else if err != nil {
		return err
	}
	_, failed := s.conn.Exec(ctx, end)
	return cmp.Or(failed, err)
}

// runAsAnyone falls back on the sink's own role, since roles' attributes and memberships are not carried.
func (s *Session) runAsAnyone(ctx context.Context, c Change) error {
	if c.Role == "" {
		return s.try(ctx, c.Settings, "", c.SQL...)
	}
	if err := s.try(ctx, c.Settings, c.Role, c.SQL...); !refused(err) {
		return err
	}
	settings := pgdial.Settings{}
	maps.Copy(settings, c.Settings)
	if path, set := settings["search_path"]; set {
		settings["search_path"] = strings.ReplaceAll(path, `"$user"`, pgdial.Quote(c.Role))
	}
	if err := s.try(ctx, settings, "", c.SQL...); err != nil {
		return err
	}
	return s.handOver(ctx, c)
}

// try runs statements under some settings and a role, and leaves no trace if one fails.
// The extended protocol refuses a second statement within a text.
func (s *Session) try(ctx context.Context, settings pgdial.Settings, role string, statements ...string) error {
	var batch pgconn.Batch
	set := func(name, value string) {
		batch.ExecParams("SELECT pg_catalog.set_config($1, $2, true)", [][]byte{[]byte(name), []byte(value)}, nil, nil, nil)
	}
	changed := pgdial.Settings{"role": cmp.Or(role, s.usual["role"])}
	for _, name := range capture.Settings {
		if value, given := settings[name]; given {
			changed[name] = value
		}
	}
	maps.Copy(changed, always)
	maps.DeleteFunc(changed, func(name, value string) bool { return s.usual[name] == value })

	batch.ExecParams("SAVEPOINT replay", nil, nil, nil, nil)
	for name, value := range changed {
		set(name, value)
	}
	for _, statement := range statements {
		batch.ExecParams(statement, nil, nil, nil, nil)
	}
	for name := range changed {
		set(name, s.usual[name])
	}
	batch.ExecParams("RELEASE replay", nil, nil, nil, nil)
	err := s.conn.PgConn().ExecBatch(ctx, &batch).Close()
	if refused(err) {
		if _, failed := s.conn.Exec(ctx, "ROLLBACK TO replay; RELEASE replay"); failed != nil {
			return failed
		}
	}
	return err
}

// Ahead commits by itself a change that is Early, if the target takes it yet. Postgres lets no
// row have a label until the transaction that added it has committed.
func (s *Session) Ahead(ctx context.Context, c Change) error {
	return pgx.BeginFunc(ctx, s.conn, func(pgx.Tx) error {
		if err := s.runAsAnyone(ctx, c); !refused(err) {
			return err
		}
		return nil
	})
}
