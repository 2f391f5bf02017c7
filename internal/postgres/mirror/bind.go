package mirror

import (
	"context"
	"errors"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// bindingLimit keeps a source that makes new Table values from filling memory.
const bindingLimit = 1 << 14

// Binding returns what Bind has made for a change's table, or nil if it is to be called.
func (t *Target) Binding(txn *unbottle.Transaction, change *unbottle.Change) *Binding {
	b := t.bindings[change.Table]
	if b != nil && change.Op == unbottle.Truncate && b.target.Kind == "p" && b.boundAt != txn {
		return nil // it may have gained a partition that must not be emptied
	}
	return b
}

// Bound returns what Bind has just made for a table.
func (t *Target) Bound(source *unbottle.Table) *Binding { return t.bindings[source] }

// Reacts reports whether a trigger or rule sees the rows that are written.
func (b *Binding) Reacts() bool { return b.target.Reacts }

// Bind matches tables of the source to the target's, and may begin the transaction
// that will write to them. With replacing, their rows are about to go.
func (t *Target) Bind(ctx context.Context, txn *unbottle.Transaction, sources []*unbottle.Table, replacing bool) (Outcome, error) {
	targets, err := t.describeAll(ctx, sources)
	if err == nil {
		t.countLocks(targets)
		err = t.admit(ctx, targets, replacing)
	}
	if err == nil && t.options.Evolve {
		targets, err = t.evolve(ctx, sources, targets, replacing)
	}
	if err != nil {
		return outcomeOf(err)
	}
	var unfit []Unfit
	for i, source := range sources {
		if t.options.DDL && targets[i].lacks(source) {
			return Outcome{}, retry.Permanentf("the target lacks %s or some of its columns at %s, though all DDL before that was followed or skipped: "+
				"make it there as in the source; `unbottle verify --schema` shows how they differ", source.TableName, txn.LSN)
		}
		needs, err := t.migration(ctx, source, targets[i]).needs(replacing)
		if err != nil {
			return Outcome{}, err
		}
		if t.options.Evolve && slices.ContainsFunc(needs, func(n need) bool { return !n.manual }) {
			return Outcome{}, retry.Permanentf("after MirrorOptions.Evolve, %s: shorten the name in the source, or leave the table out; "+
				"a name may have 63 bytes in the target's encoding", needs[0].text)
		}
		if len(needs) > 0 {
			unfit = append(unfit, Unfit{source, replacing})
		}
	}
	if len(unfit) > 0 {
		return Outcome{Unfit: unfit}, nil
	}
	if len(t.bindings) > bindingLimit {
		clear(t.bindings)
	}
	for i, source := range sources {
		t.bindings[source] = newBinding(source, targets[i], t.options.AcceptLoss)
		t.bindings[source].boundAt = txn
		t.bindings[source].ordered = targets[i].collidesBeyondKey() && !t.options.Reorder
		if !t.options.DDL {
			t.warnOnce(t.migration(ctx, source, targets[i]).unfilled()...)
		}
	}
	return Outcome{}, nil
}

// outcomeOf tells an unmet condition from a failure.
func outcomeOf(err error) (Outcome, error) {
	if unmet, ok := errors.AsType[unmetError](err); ok {
		return Outcome{Restart: unmet.restart}, nil
	}
	return Outcome{}, err
}

func (t *Target) describeAll(ctx context.Context, sources []*unbottle.Table) ([]*table, error) {
	targets := make([]*table, len(sources))
	for i, source := range sources {
		var err error
		if targets[i], err = describe(ctx, t.session.Conn, source.TableName); err != nil {
			return nil, err
		}
		if t.options.DDL {
			targets[i].silence()
		}
	}
	return targets, nil
}

// admit checks that the sink may write to the tables, and claims them.
func (t *Target) admit(ctx context.Context, targets []*table, replacing bool) error {
	o := t.owner()
	claims, err := o.claims(ctx, targets)
	if err != nil {
		return err
	}
	problems := append(o.trespasses(targets, claims), tableProblems(o.conn, targets)...)
	if len(problems) == 0 && replacing && !t.options.Replace {
		// What this session has admitted for replacing holds only rows that it wrote.
		unseen := slices.DeleteFunc(slices.Clone(targets), func(target *table) bool { return t.replaced[target.name] })
		if problems, err = o.overwrites(ctx, unseen, claims); err != nil {
			return err
		}
	}
	if len(problems) > 0 {
		return refusal(problems)
	}
	for name, claim := range claims {
		t.mirrored[name] = claim.Mirrored
	}
	var unclaimed []*table
	for _, target := range targets {
		if !claims[target.name].Mirrored {
			unclaimed = append(unclaimed, target)
		}
		t.mirrored[target.name] = true
		t.replaced[target.name] = t.replaced[target.name] || replacing
	}
	if len(unclaimed) == 0 {
		return nil
	}
	if err := t.writer.begin(ctx); err != nil {
		return err
	}
	return t.claim(ctx, unclaimed)
}

// Unfit is a table that Bind could not match.
type Unfit struct {
	source    *unbottle.Table
	replacing bool
}

// Needs returns the DDL that someone has yet to run on the target for a table.
// Call it between transactions.
func (t *Target) Needs(ctx context.Context, unfit Unfit) (problems []Problem, err error) {
	target, err := describe(ctx, t.session.Conn, unfit.source.TableName)
	if err != nil {
		return nil, err
	}
	needs, err := t.migration(ctx, unfit.source, target).needs(unfit.replacing)
	for _, n := range needs {
		if n.manual || !t.options.Evolve {
			problems = append(problems, n.problem())
		}
	}
	return problems, err
}

func (t *Target) migration(ctx context.Context, source *unbottle.Table, target *table) migration {
	return migration{ctx: ctx, conn: t.session.Conn, options: t.options, mirrored: t.mirrored, source: source, target: target}
}

func (t *Target) warnOnce(notes ...Problem) {
	for _, note := range notes {
		if !t.options.Warned[note] {
			t.options.Warned[note] = true
			t.options.Log.Warn(note.Text, "ddl", note.Fix)
		}
	}
}
