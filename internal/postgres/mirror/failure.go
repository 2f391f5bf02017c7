package mirror

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// Conflict is a change that does not fit the target's rows.
type Conflict struct {
	Table  unbottle.TableName
	Op     unbottle.Op
	Key    string
	LSN    unbottle.LSN
	XID    uint32
	Reason string
}

// diagnose says what the failure of a write means.
func (t *Target) diagnose(ctx context.Context, err error, exact bool) (Outcome, error) {
	if unmet, ok := errors.AsType[unmetError](err); ok {
		return Outcome{Restart: unmet.restart}, nil
	}
	failed, inStep := errors.AsType[*stepError](err)
	if miscount := inStep && failed.err == nil; !miscount && retry.Transient(err) {
		return Outcome{}, err
	}
	if err := t.session.RollBack(ctx); err != nil {
		return Outcome{}, err
	}
	if inStep && !t.writer.altered {
		switch now, err := describe(ctx, t.session.Conn, failed.binding.target.name); {
		case err != nil:
			return Outcome{}, err
		case now.Version != failed.binding.target.Version:
			return Outcome{Restart: Altered}, nil
		}
	}
	switch {
	case !exact:
		return Outcome{BatchFailure: printable(err.Error())}, nil
	case inStep:
		conflict, err := failed.explain()
		return Outcome{Conflict: conflict}, retry.Permanent(err)
	}
	return Outcome{}, fmt.Errorf("commit in the target what follows %s: %w%s", t.session.Position().LSN(), err, detail(err))
}

// explain says what a step's failure means, when it is known to be the step's own.
func (e *stepError) explain() (*Conflict, error) {
	refusal, _ := errors.AsType[*pgconn.PgError](e.err)
	name, snapshot := e.binding.target.name, len(e.txn.Replaces) > 0
	var reason string
	switch {
	case snapshot && refusal == nil:
		return nil, fmt.Errorf("load %s from the snapshot at %s: the target took %d of %d rows: look for a trigger or rule that drops rows", name, e.txn.LSN, e.got, e.want)
	case snapshot:
		return nil, fmt.Errorf("load %s from the snapshot at %s: %w%s; make the target's table accept the source's rows", name, e.txn.LSN, e.err, detail(e.err))
	case refusal == nil && e.change.Op == unbottle.Insert:
		reason = "a trigger or rule kept the row out"
	case refusal == nil && e.got == 0:
		reason = "the target has no such row"
	case refusal == nil:
		reason = fmt.Sprintf("the target has %d such rows", e.got)
	case refusal.Code == "23505" || refusal.Code == "23P01":
		reason = fmt.Sprintf("it collides with a row of the target under %q", refusal.ConstraintName)
	default:
		return nil, fmt.Errorf("apply the %s of %s %s in the commit at %s (xid %d): %w%s; make the target's table accept the source's rows",
			e.change.Op, name, e.binding.keyOf(e.change), e.txn.LSN, e.txn.XID, e.err, detail(e.err))
	}
	return &Conflict{Table: name, Op: e.change.Op, Key: e.binding.keyOf(e.change), LSN: e.txn.LSN, XID: e.txn.XID, Reason: reason}, nil
}

func unusable(txn *unbottle.Transaction, change *unbottle.Change, flaw string) error {
	return retry.Permanentf("cannot apply the %s of %s in the commit at %s (xid %d): %s; give the source's table REPLICA IDENTITY FULL, "+
		"then copy it again with `unbottle snapshot --tables` and `unbottle apply --repair`", change.Op, change.Table.TableName, txn.LSN, txn.XID, flaw)
}

// keyOf prints which row a change is about, briefly.
func (b *Binding) keyOf(change *unbottle.Change) string {
	values := change.Before.Values()
	if change.Op == unbottle.Insert {
		values = change.After.Values()
	}
	if change.Op == unbottle.Truncate {
		return "(all rows)"
	}
	return "(" + list(b.identity[:min(len(b.identity), 8)], func(place int) string {
		value := "NULL"
		if values[place].Kind == unbottle.Present {
			value = fmt.Sprintf("%.80q", values[place].Text)
		}
		return printable(b.columns[place].Name) + "=" + value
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
