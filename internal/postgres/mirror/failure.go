package mirror

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// Drift is a change that does not fit the target's rows. Package pgsink turns it
// into its own DriftError.
type Drift struct {
	Table  unbottle.TableName
	Op     unbottle.Op
	Key    string
	LSN    unbottle.LSN
	XID    uint32
	Reason string
}

func (d *Drift) Error() string { return d.Reason }

// writeError is a failure to write changes that end at or before upTo. If exact,
// trying again could tell no more about it.
type writeError struct {
	error
	upTo  unbottle.Position
	exact bool
}

func (e *writeError) Unwrap() error { return e.error }

// missingError is tables that the target lacks, wholly or in part.
type missingError struct {
	lsn    unbottle.LSN
	tables []*unbottle.Table
}

func (e *missingError) Error() string {
	return "the target lacks tables or columns: " + list(e.tables, func(t *unbottle.Table) string { return t.String() })
}

// diagnose turns what ended a pass into what its caller should know.
func (p *pass) diagnose(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failed, inStep := errors.AsType[*stepError](err)
	missing, isMissing := errors.AsType[*missingError](err)
	if miscount := inStep && failed.err == nil; !miscount && !isMissing && retry.Transient(err) {
		return err
	}
	// A rival's commit, or an operator's move, explains any misfit.
	if err := p.rollBack(ctx); err != nil {
		return err
	}
	if err := p.session.Check(ctx); err != nil {
		return err
	}
	if isMissing {
		return p.awaitTables(ctx, missing)
	}
	if inStep && !p.writer.altered {
		switch now, err := describe(ctx, p.session.Conn, failed.shape.target.name); {
		case err != nil:
			return err
		case now.Version != failed.shape.target.Version:
			return ErrAgain
		}
	}
	write, ok := errors.AsType[*writeError](err)
	switch {
	case !ok:
		return err
	case !write.exact:
		p.Log.Warn("a batch failed; applying it change by change", "error", printable(err.Error()))
		p.suspect = write.upTo
		return ErrAgain
	case inStep:
		return retry.Permanent(failed.explain())
	}
	return fmt.Errorf("commit in the target what follows %s: %w%s", p.session.Position().LSN(), err, detail(err))
}

// awaitTables returns ErrAgain once someone has made what the target lacks.
func (p *pass) awaitTables(ctx context.Context, missing *missingError) error {
	var statements []string
	for _, source := range missing.tables {
		target, err := describe(ctx, p.session.Conn, source.TableName)
		if err != nil {
			return err
		}
		additions, err := migration{ctx, p.session.Conn, p.Log, source, target}.additions()
		if err != nil {
			return err
		}
		statements = append(statements, additions...)
	}
	p.Log.Warn(missing.Error()+"; waiting until it has them (or use --evolve)", "lsn", missing.lsn, "ddl", script(statements))
	p.OnWait(missing.Error())

	for rest := missing.tables; len(rest) > 0; {
		target, err := describe(ctx, p.session.Conn, rest[0].TableName)
		if err != nil {
			return err
		}
		if !target.lacks(rest[0]) {
			rest = rest[1:]
			continue
		}
		if err := retry.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
		if err := p.session.Check(ctx); err != nil {
			return err
		}
	}
	p.Log.Info("the target now has the tables and columns; going on")
	return ErrAgain
}

// explain says what a step's failure means, when it is known to be the step's own.
func (e *stepError) explain() error {
	refusal, _ := errors.AsType[*pgconn.PgError](e.err)
	name, snapshot := e.shape.target.name, len(e.txn.Replaces) > 0
	var reason string
	switch {
	case snapshot && refusal == nil:
		return fmt.Errorf("load %s from the snapshot at %s: the target took %d of %d rows: look for a trigger or rule that drops rows", name, e.txn.LSN, e.got, e.want)
	case snapshot:
		return fmt.Errorf("load %s from the snapshot at %s: %w%s; make the target's table accept the source's rows", name, e.txn.LSN, e.err, detail(e.err))
	case refusal == nil && e.change.Op == unbottle.Insert:
		reason = "a trigger or rule kept the row out"
	case refusal == nil && e.got == 0:
		reason = "the target has no such row"
	case refusal == nil:
		reason = fmt.Sprintf("the target has %d such rows", e.got)
	case refusal.Code == "23505" || refusal.Code == "23P01":
		reason = fmt.Sprintf("it collides with a row of the target under %q", refusal.ConstraintName)
	default:
		return fmt.Errorf("apply the %s of %s %s in the commit at %s (xid %d): %w%s; make the target's table accept the source's rows",
			e.change.Op, name, e.shape.keyOf(e.change), e.txn.LSN, e.txn.XID, e.err, detail(e.err))
	}
	return &Drift{Table: name, Op: e.change.Op, Key: e.shape.keyOf(e.change), LSN: e.txn.LSN, XID: e.txn.XID, Reason: reason}
}

func unusable(txn *unbottle.Transaction, change *unbottle.Change, flaw string) error {
	return retry.Permanentf("cannot apply the %s of %s in the commit at %s (xid %d): %s; give the source's table REPLICA IDENTITY FULL, "+
		"then copy it again with `unbottle snapshot --tables` and `unbottle apply --repair`", change.Op, change.Table.TableName, txn.LSN, txn.XID, flaw)
}

// keyOf prints which row a change is about, briefly.
func (s *shape) keyOf(change *unbottle.Change) string {
	values := change.Before.Values()
	if change.Op == unbottle.Insert {
		values = change.After.Values()
	}
	if change.Op == unbottle.Truncate {
		return "(all rows)"
	}
	return "(" + list(s.identity[:min(len(s.identity), 8)], func(place int) string {
		value := "NULL"
		if values[place].Kind == unbottle.Present {
			value = fmt.Sprintf("%.80q", values[place].Text)
		}
		return printable(s.columns[place].Name) + "=" + value
	}) + ")"
}

func detail(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Detail != "" {
		return fmt.Sprintf(" (%.300s)", printable(refusal.Detail))
	}
	return ""
}

// printable keeps names and values from steering a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
