// Package mirror is the SQL that applies changes to the same-named tables of a
// Postgres database. It starts no goroutine and never calls its caller.
//
// The caller has [Target.Bind] match each table to the target's, turns changes into
// ops with [Binding.Op], and has [Target.Write] run a [Plan] of them. A plan writes
// the net change of each key in bulk where the target has that key and no trigger looks
// on, and otherwise has a statement for each change.
//
// A snapshot's rows go through a [Load], and [Target.Replace] writes those that differ.
//
// Nothing is repaired in place. After an error, or an [Outcome] that is not OK, the
// caller gives up the session, and starts again from the saved position.
package mirror

import (
	"context"
	"log/slog"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Settings are for the sessions that Open gets.
var Settings = pgdial.Settings{
	// A crash loses the position with the rows.
	"synchronous_commit": "off",
	// A table can grow from nothing to millions of rows in one transaction, under a
	// plan that was made at its start.
	"enable_seqscan":   "off",
	"random_page_cost": "1",
}

// Altered means that DDL on the target has outdated the bindings.
const Altered sinkstate.Restart = "a table of the target was altered"

// Collided means that the changes must be applied again without [Options.Reorder].
const Collided sinkstate.Restart = "a unique value may have passed from one row to another"

// Options are those of pgsink.MirrorOptions that concern the target, and what
// outlasts a session.
type Options struct {
	Evolve, Replace bool
	// DDL says that the caller keeps the target's schema equal to the source's.
	DDL        bool
	AcceptLoss Columns
	// Reorder bets that no update takes a unique value from another updated row, and
	// so folds updates in any order. The target's index tells if the bet is lost.
	Reorder bool
	// Diverging holds each [Outcome.Divergence] of earlier sessions.
	Diverging map[Divergence]bool
	// Warned holds what has been logged, in this session or an earlier one.
	Warned map[Problem]bool
	Log    *slog.Logger
}

// Outcome says why a Target cannot go on. At most one field is set.
type Outcome struct {
	Restart sinkstate.Restart
	// Unfit lists tables for which the target [Target.Needs] DDL.
	Unfit      []Unfit
	Divergence *Divergence
	// BatchFailure is the error of a plan that cannot tell which change is at fault.
	// Applying the same changes one by one will.
	BatchFailure string
	Conflict     *Conflict
}

// Divergence is a column in which the target put another value than it was given,
// because it is generated or else by a trigger.
type Divergence struct {
	Table     unbottle.TableName
	Column    string
	Generated bool
}

// OK reports whether the work was done.
func (o Outcome) OK() bool {
	return o.Restart == "" && len(o.Unfit) == 0 && o.Divergence == nil && o.BatchFailure == "" && o.Conflict == nil
}

// Target is the database as one session sees it. Only Binding may be called
// during a Write.
type Target struct {
	session  *sinkstate.Session
	options  Options
	writer   writer
	bindings map[*unbottle.Table]*Binding
	// mirrored holds the sink's tables as far as they have been met, and replaced
	// those that this session was allowed to empty.
	mirrored, replaced map[unbottle.TableName]bool
	// lifted lists the foreign keys that Evolve has dropped until the commit.
	lifted []foreignKey
	// locks has the most that each table met may take of lockTable.
	locks     map[unbottle.TableName]int
	lockTable lockTable
	// stages counts those that exist, and mostStages those that have at one time.
	stages, mostStages int
}

// Open readies a session for mirroring.
func Open(ctx context.Context, session *sinkstate.Session, options Options) (*Target, error) {
	replica, err := becomeReplica(ctx, session.Conn)
	if err != nil {
		return nil, err
	}
	room, err := readLockTable(ctx, session.Conn)
	if err != nil {
		return nil, err
	}
	return &Target{
		locks: map[unbottle.TableName]int{}, lockTable: room,
		session: session, options: options, bindings: map[*unbottle.Table]*Binding{},
		mirrored: map[unbottle.TableName]bool{}, replaced: map[unbottle.TableName]bool{},
		writer: writer{session: session, replica: replica, verified: map[*table]bool{}, prepared: map[string]string{}},
	}, nil
}

// BeginDDL readies the open transaction, or a new one, for DDL of the caller's. Every table
// must then be bound anew.
func (t *Target) BeginDDL(ctx context.Context) (Outcome, error) {
	clear(t.bindings)
	if !t.session.InTransaction() {
		if err := t.writer.begin(ctx); err != nil {
			return outcomeOf(err)
		}
	}
	t.writer.altered = true
	return Outcome{}, nil
}

// Write runs a plan in the open transaction or a new one. With an advance, it
// then moves the sink's position and commits. Stages alone begin no transaction.
func (t *Target) Write(ctx context.Context, plan Plan, advance *sinkstate.Advance) (Outcome, error) {
	steps := plan.steps
	if err := t.makeStages(ctx, plan.stages...); err != nil {
		return Outcome{}, err
	}
	if advance == nil && plan.Snapshot && !slices.ContainsFunc(steps, func(s step) bool { return s.binding != nil }) {
		if err := t.writer.run(ctx, steps, false); err != nil {
			return t.diagnose(ctx, err, true)
		}
		return Outcome{}, nil
	}
	if advance != nil && len(t.lifted) > 0 {
		if outcome, err := t.Write(ctx, plan, nil); !outcome.OK() || err != nil {
			return outcome, err
		}
		if err := t.restoreForeignKeys(ctx); err != nil {
			return Outcome{}, err
		}
		steps = nil
	}
	if err := t.writer.write(ctx, steps, advance, plan.exact); err != nil {
		return t.diagnose(ctx, err, plan.exact)
	}
	return Outcome{}, nil
}
