package pgsink

// The steps of a pipeline that follow schema changes. Each needs the session to itself.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/describe"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/replay"
	"github.com/unbottle/unbottle/internal/retry"
)

// ReplayError reports a schema change that the target refuses, or after which it differs
// from the source. Nothing of its transaction is applied.
type ReplayError struct {
	// ID is for [MirrorOptions.SkipDDL].
	ID  string
	LSN unbottle.LSN
	XID uint32 // zero in a snapshot
	// Command, Statement and Role are those of the [unbottle.SchemaChange].
	Command, Statement, Role string
	Reason                   string

	hint string
	err  error
}

func (e *ReplayError) Error() string {
	what := fmt.Sprintf("%.1000q", e.Statement)
	if e.Statement == "" {
		what = fmt.Sprintf("%q", e.Command)
	}
	where := describe.Transaction(&unbottle.Transaction{LSN: e.LSN, XID: e.XID})
	if e.Role != "" {
		where += fmt.Sprintf(", run by %q", e.Role)
	}
	remedy := "mend the target and start again, or make this change there by hand and start with MirrorOptions.SkipDDL " + e.ID
	if e.Command == wire.EndOfSchema {
		what, remedy = "the schema", "use an empty database, or make the target's schema equal (`unbottle verify --schema` compares them); MirrorOptions.SkipDDL "+e.ID+" skips this check"
	}
	if e.hint != "" {
		remedy = e.hint + "; " + remedy
	}
	return fmt.Sprintf("cannot follow %s of %s: %s; %s", what, where, mirror.Printable(e.Reason), remedy)
}

// Unwrap returns the target's own error, if it gave one.
func (e *ReplayError) Unwrap() error { return e.err }

var changeID = regexp.MustCompile(`^[0-9A-F]{1,8}/[0-9A-F]{1,8}:[1-9]\d*$`)

func (o MirrorOptions) validate() error {
	for _, id := range o.SkipDDL {
		if !changeID.MatchString(strings.ToUpper(id)) {
			return fmt.Errorf("%q does not name a schema change: write it as the error does, such as 16/B374D848:2", id)
		}
	}
	switch {
	case o.DDL && o.Evolve:
		return errors.New("a mirror cannot both follow DDL and evolve its tables: choose one")
	case !o.DDL && (o.AllowSuperuser || o.CreateRoles || len(o.SkipDDL) > 0):
		return errors.New("allowing a superuser, creating roles and skipping DDL are only for a mirror that follows DDL")
	}
	return nil
}

// schemaFollower is a pipeline's state for schema changes.
type schemaFollower struct {
	session *replay.Session // nil unless it follows them
	skip    []string
	// next is the first of the latest transaction's that is yet to be applied.
	next int
	// sequences has the values that go with the next write.
	sequences map[unbottle.TableName]int64
}

// beginSchemaChanges commits all that came before, so that a stop loses none of it.
func (p *pipeline) beginSchemaChanges(ctx context.Context, txn *unbottle.Transaction) *stop {
	p.schema.next = 0
	switch {
	case p.schema.session == nil && len(txn.SchemaChanges) > 0:
		return errorStop(retry.Permanentf("the source delivers schema changes, and the mirror would ignore them: " +
			"set MirrorOptions.DDL, or unset consumer.Config.SchemaChanges"))
	case p.schema.session == nil:
		return nil
	case position.Reveal(position.Opaque(txn.Position)).Subscription != 0:
		return errorStop(retry.Permanentf("a mirror that follows DDL needs the whole namespace, since tables change their names: " +
			"choose no tables or shard here, and leave tables out at the producer"))
	case len(txn.SchemaChanges) == 0 && len(txn.Replaces) > 0 && p.latest == nil && !p.session.HasApplied():
		return errorStop(retry.Permanentf("the snapshot at %s has no schema: run the producer with producer.Config.DDL, "+
			"and in a program set consumer.Config.SchemaChanges and start with consumer.FromSchema", txn.LSN))
	case len(txn.SchemaChanges) == 0:
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil || txn.XID != 0 {
		return stopped
	}
	// A snapshot builds the schema in a target that lacks it. Any other is only checked.
	last := len(txn.SchemaChanges) - 1
	end, err := p.change(txn, last)
	exists := p.session.HasApplied()
	if err == nil && !exists {
		exists, err = p.schema.session.HasAny(ctx, end.Objects)
	}
	if err != nil || !exists {
		return errorStop(err)
	}
	p.log.Warn("the target has a schema already, so its tables, types and functions are only checked; `unbottle verify --schema` compares the rest", "lsn", txn.LSN)
	p.schema.next = last
	p.pending.midway = true
	return p.replayBefore(ctx, txn, math.MaxInt64)
}

// replayBefore applies the schema changes that come before a change.
func (p *pipeline) replayBefore(ctx context.Context, txn *unbottle.Transaction, seq int64) *stop {
	for ; p.schema.next < len(txn.SchemaChanges) && txn.SchemaChanges[p.schema.next].Seq <= seq; p.schema.next++ {
		if stopped := p.settle(ctx); stopped != nil {
			return stopped
		}
		if outcome, err := p.target.BeginDDL(ctx); !outcome.OK() || err != nil {
			return stopAt(txn, outcome, err)
		}
		if err := p.replay(ctx, txn, p.schema.next); err != nil {
			return &stop{err: err, at: txn}
		}
	}
	return nil
}

func idOf(txn *unbottle.Transaction, index int) string { return fmt.Sprintf("%s:%d", txn.LSN, index+1) }

func (p *pipeline) change(txn *unbottle.Transaction, index int) (replay.Change, error) {
	source := txn.SchemaChanges[index]
	change := replay.Change{Role: source.Role, Stale: txn.Stale, Log: p.log.With("change", idOf(txn, index), "command", source.Command)}
	if err := json.Unmarshal(source.Replay, &change.Replay); err != nil {
		return change, retry.Permanentf("schema change %s does not say how to repeat it (%w): pass it on as the consumer gave it", idOf(txn, index), err)
	}
	return change, nil
}

func (p *pipeline) replay(ctx context.Context, txn *unbottle.Transaction, index int) error {
	source, id := txn.SchemaChanges[index], idOf(txn, index)
	if p.schema.skips(id) {
		p.log.Warn("skipping a schema change, as asked", "change", id, "command", source.Command, "statement", source.Statement)
		return nil
	}
	change, err := p.change(txn, index)
	if err == nil {
		err = p.schema.session.Apply(ctx, change)
	}
	if refusal, refused := errors.AsType[*replay.Refusal](err); refused {
		if index > 0 && txn.XID != 0 {
			refusal.Hint = strings.TrimPrefix(refusal.Hint+"; the transaction's earlier statements, from "+idOf(txn, 0)+
				" on, are rolled back too, so any that you make by hand must be skipped as well", "; ")
		}
		return retry.Permanent(&ReplayError{
			ID: id, LSN: txn.LSN, XID: txn.XID, Command: source.Command, Statement: source.Statement, Role: source.Role,
			Reason: refusal.Reason, hint: refusal.Hint, err: refusal.Err,
		})
	}
	if err != nil {
		return fmt.Errorf("follow schema change %s (%s): %w", id, source.Command, err)
	}
	if txn.XID != 0 && change.Skipped == "" {
		change.Log.Info("followed a schema change")
	}
	return nil
}

func (f *schemaFollower) skips(id string) bool {
	return slices.ContainsFunc(f.skip, func(given string) bool { return strings.EqualFold(given, id) })
}

// endSchemaChanges does what is left of them before a transaction counts as whole.
func (p *pipeline) endSchemaChanges(ctx context.Context, txn *unbottle.Transaction) *stop {
	f := &p.schema
	if f.session == nil {
		return nil
	}
	if stopped := p.replayBefore(ctx, txn, math.MaxInt64); stopped != nil {
		return stopped
	}
	for _, sequence := range txn.Sequences {
		if f.sequences == nil {
			f.sequences = map[unbottle.TableName]int64{}
		}
		f.sequences[sequence.Name] = sequence.Value
		p.pending.midway = true // so that even idle progress is committed
	}
	if !consistent(txn) || !f.session.Owes() {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	return stopAt(txn, mirror.Outcome{}, f.session.Settle(ctx))
}

// addLabelsAhead comes before a stretch of transactions that will commit as one.
func (p *pipeline) addLabelsAhead(ctx context.Context, migrations []*unbottle.Transaction) *stop {
	if p.schema.session == nil || len(migrations) == 0 {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil || p.session.InTransaction() {
		return stopped
	}
	for _, txn := range migrations {
		for i := range txn.SchemaChanges {
			change, err := p.change(txn, i)
			if err == nil && change.Early && !p.schema.skips(idOf(txn, i)) {
				err = p.schema.session.Ahead(ctx, change)
			}
			if err != nil {
				return &stop{err: err, at: txn}
			}
		}
	}
	return nil
}

// altersType reports whether a transaction is worth keeping for addLabelsAhead.
func altersType(txn *unbottle.Transaction) bool {
	return slices.ContainsFunc(txn.SchemaChanges, func(c unbottle.SchemaChange) bool { return c.Command == "ALTER TYPE" })
}
