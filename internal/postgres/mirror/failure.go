package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Conflict is a change that does not fit the target's rows.
type Conflict struct {
	Table  unbottle.TableName
	Op     unbottle.Op
	Key    string
	LSN    unbottle.LSN
	XID    uint32
	Reason string
	Source unbottle.TableName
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
	if !exact && inStep && t.options.Reorder && failed.binding.foldable && failed.binding.target.collidesBeyondKey() {
		if code := pgdial.Code(err); code == uniqueViolation || code == exclusionViolation {
			return Outcome{Restart: Collided}, nil
		}
	}
	if !exact {
		return Outcome{BatchFailure: Printable(err.Error())}, nil
	}
	if inStep {
		return t.explain(ctx, failed)
	}
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if _, staging := errors.AsType[stagingError](err); staging || !refused {
		return Outcome{}, err
	}
	found, lookupErr := t.findObstacle(ctx, refusal, nil)
	return Outcome{}, cmp.Or(lookupErr, fmt.Errorf("commit in the target what follows %s: %w%s; %s",
		t.session.Position().LSN(), err, detail(err), found.remedy(refusal)))
}

// explain says what a step's failure means, when it is known to be the step's own.
func (t *Target) explain(ctx context.Context, e *stepError) (Outcome, error) {
	name, snapshot := e.binding.target.name, len(e.txn.Replaces) > 0
	refusal, refused := errors.AsType[*pgconn.PgError](e.err)
	switch {
	case refused && strings.Contains(refusal.Message, incomplete):
		return Outcome{}, retry.Permanent(incompleteError(name))
	case !refused && snapshot:
		return Outcome{}, retry.Permanentf("load %s from the snapshot at %s: the target took %d of %d rows: look for a trigger or rule that drops rows",
			name, e.txn.LSN, e.got, e.want)
	case !refused && e.change.Op == unbottle.Insert:
		return t.conflict(e, "a trigger or rule kept the row out"), nil
	case !refused && e.got == 0:
		return t.conflict(e, "the target has no such row"), nil
	case !refused:
		return t.conflict(e, fmt.Sprintf("the target has %d such rows", e.got)), nil
	}
	for _, place := range e.binding.computed {
		if complaint.FindString(refusal.Message) == miscomputed+strconv.Itoa(place) {
			c := e.binding.columns[place]
			return Outcome{Divergence: &Divergence{name, c.Name, c.Generated}}, nil
		}
	}
	found, err := t.findObstacle(ctx, refusal, e.binding.target)
	if err != nil {
		return Outcome{}, err
	}
	remedy := found.remedy(refusal)
	if snapshot {
		return Outcome{}, retry.Permanentf("load %s from the snapshot at %s: %w%s; %s", name, e.txn.LSN, e.err, detail(e.err), remedy)
	}
	if refusal.Code == uniqueViolation || refusal.Code == exclusionViolation {
		if found.Drop == "" || refusal.Code == uniqueViolation && found.enforcesKey(e.binding) {
			return t.conflict(e, fmt.Sprintf("it collides with a row of the target under %q", refusal.ConstraintName)), nil
		}
		// Nothing in the stream says whether the source has this constraint too.
		remedy = fmt.Sprintf("if the source has that constraint too, run `unbottle snapshot --tables %s` and then start again with MirrorOptions.Repair %s; %s",
			suggest.ShellWord(t.session.Names.Source(name).String()), suggest.ShellWord(name.String()), remedy)
	}
	return Outcome{}, retry.Permanentf("apply the %s of %s %s in the commit at %s (xid %d): %w%s; %s",
		e.change.Op, name, e.binding.keyOf(e.change), e.txn.LSN, e.txn.XID, e.err, detail(e.err), remedy)
}

var complaint = regexp.MustCompile(miscomputed + `\d+`)

func (t *Target) conflict(e *stepError, reason string) Outcome {
	return Outcome{Conflict: &Conflict{
		Table: e.binding.target.name, Op: e.change.Op, Key: e.binding.keyOf(e.change), LSN: e.txn.LSN, XID: e.txn.XID, Reason: reason,
		Source: t.session.Names.Source(e.binding.target.name),
	}}
}

func unusable(txn *unbottle.Transaction, change *unbottle.Change, flaw string) error {
	return retry.Permanentf("cannot apply the %s of %s in the commit at %s (xid %d): %s; give the source's table REPLICA IDENTITY FULL, "+
		"then copy it again with `unbottle snapshot --tables` and MirrorOptions.Repair", change.Op, change.Table.TableName, txn.LSN, txn.XID, flaw)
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
		return Printable(b.columns[place].Name) + "=" + value
	}) + ")"
}

func detail(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Detail != "" {
		return fmt.Sprintf(" (%.300s)", Printable(refusal.Detail))
	}
	return ""
}

// Printable keeps names and values from steering a terminal.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
