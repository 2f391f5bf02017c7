package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// bulkFrom is the number of rows at which a statement of their own, planned
// afresh, beats a prepared one for each.
const bulkFrom = 24

// Op is a change on its way to the target.
type Op struct {
	binding *Binding
	change  *unbottle.Change
	txn     *unbottle.Transaction
}

// Op checks that a change, whose table is the binding's, can be applied.
func (b *Binding) Op(txn *unbottle.Transaction, change *unbottle.Change) (Op, error) {
	if flaw := b.flaw(change); flaw != "" {
		return Op{}, unusable(txn, change, flaw)
	}
	return Op{b, change, txn}, nil
}

// Transaction is the one that the change belongs to.
func (o Op) Transaction() *unbottle.Transaction { return o.txn }

// Plan is what to send to the target for some changes.
type Plan struct {
	steps []step
	// exact is set if a step that fails is known to be at fault itself, so that
	// trying again could tell no more.
	exact bool
	// stages must exist before it runs.
	stages []*Stage
	// Snapshot is set if it loads part of one, and SnapshotRows counts those rows.
	Snapshot     bool
	SnapshotRows int64
}

// NewPlan does no I/O, so it may run beside a Write. With oneByOne, each change of
// a commit has its own statement. A snapshot's changes must not be mixed with later ones.
func NewPlan(ops []Op, oneByOne bool) Plan {
	if len(ops) == 0 {
		return Plan{exact: true}
	}
	if len(ops[0].txn.Replaces) == 0 {
		return Plan{steps: planSteps(ops, oneByOne), exact: oneByOne}
	}
	plan := Plan{steps: planSteps(ops, false), exact: true, Snapshot: true}
	for _, o := range ops {
		if o.change.Op == unbottle.Insert {
			plan.SnapshotRows++
		}
	}
	return plan
}

// step is a command for the target, and the number of rows that it must affect. It has
// a binding if it concerns a mirrored table.
type step struct {
	binding *Binding
	want    int64
	// affected, if set, is given the number.
	affected *int64
	// txn is the transaction that the step is wholly a part of, if that is known.
	txn *unbottle.Transaction

	// One of these is set: a statement with a change or arrays, rows to COPY, or
	// a condition.
	statement *statement
	change    *unbottle.Change
	arrays    [][]byte
	copyData  []byte
	copySQL   string
	condition *sinkstate.Condition
}

const anyCount = -1

// planner turns changes into steps.
type planner struct {
	steps   []step
	pattern pattern
}

// planSteps returns steps that have the effect of the changes. With oneByOne, each
// change has its own step, in the source's order.
func planSteps(ops []Op, oneByOne bool) []step {
	var p planner
	// A trigger may look at any table, so it must find all as the source had them.
	if oneByOne || len(ops) < bulkFrom || slices.ContainsFunc(ops, func(o Op) bool { return o.binding.target.Reacts }) {
		p.steps = make([]step, 0, len(ops))
		for _, o := range ops {
			p.row(o.binding, verbs[o.change.Op], o.change)
			p.steps[len(p.steps)-1].txn = o.txn
		}
		return p.steps
	}
	for _, r := range runs(ops) {
		p.run(r.binding, r.changes)
	}
	if txn := ops[0].txn; txn == ops[len(ops)-1].txn {
		for i := range p.steps {
			if p.steps[i].binding != nil {
				p.steps[i].txn = txn
			}
		}
	}
	return p.steps
}

// run is a stretch of one table's changes, all with one binding.
type run struct {
	binding *Binding
	changes []*unbottle.Change
}

// runs sorts changes by table, keeping each table's order.
func runs(ops []Op) (all []*run) {
	latest := map[unbottle.TableName]*run{}
	var r *run
	for _, o := range ops {
		if r == nil || r.binding != o.binding {
			r = latest[o.binding.target.name]
		}
		if r == nil || r.binding != o.binding {
			r = &run{binding: o.binding}
			all = append(all, r)
			latest[o.binding.target.name] = r
		}
		r.changes = append(r.changes, o.change)
	}
	return all
}

func (p *planner) run(b *Binding, changes []*unbottle.Change) {
	if !b.foldable && slices.ContainsFunc(changes, func(c *unbottle.Change) bool { return c.Op == unbottle.Update }) {
		changes = b.shortenChains(changes)
	}
	for len(changes) > 0 {
		inserts := slices.IndexFunc(changes, func(c *unbottle.Change) bool { return c.Op != unbottle.Insert })
		switch {
		case inserts < 0:
			p.insert(b, changes)
			return
		case b.foldable && len(changes) >= bulkFrom && changes[inserts].Op != unbottle.Truncate:
			p.fold(b, changes)
			return
		}
		p.insert(b, changes[:inserts])
		p.row(b, verbs[changes[inserts].Op], changes[inserts])
		changes = changes[inserts+1:]
	}
}

func (p *planner) fold(b *Binding, changes []*unbottle.Change) {
	f := newFold(b, len(changes))
	for _, change := range changes {
		if change.Op == unbottle.Truncate || !f.add(change) {
			p.net(b, f.take())
			p.row(b, verbs[change.Op], change)
		}
	}
	p.net(b, f.take())
}

func (p *planner) net(b *Binding, n net) {
	p.rows(b, deleteRow, n.deletes)
	p.rows(b, findRow, n.vacant)
	for _, round := range n.updates {
		for _, alike := range p.byPattern(b, round) {
			p.update(b, alike)
		}
	}
	p.insert(b, n.inserts)
}

// byPattern groups updates by the columns that they set. If their order matters, only
// neighbours share a group.
func (p *planner) byPattern(b *Binding, updates []*unbottle.Change) (groups [][]*unbottle.Change) {
	places := map[string]int{}
	for _, update := range updates {
		p.pattern = b.patternOf(p.pattern[:0], updateRow, true, update)
		place, ok := places[string(p.pattern)]
		if !ok || b.ordered && place != len(groups)-1 {
			place, groups = len(groups), append(groups, nil)
			places[string(p.pattern)] = place
		}
		groups[place] = append(groups[place], update)
	}
	return groups
}

// An UPDATE writes rows as its join yields them. With neither sequential nor plain index
// scans, the only plan left is a loop over the arrays, with a bitmap scan for each key. If
// a server ever chose another, rows could collide, and would then be applied one by one.
var (
	planInOrder = command(`SELECT pg_catalog.set_config('enable_indexscan', 'off', true),
		pg_catalog.set_config('enable_bitmapscan', 'on', true), pg_catalog.set_config('enable_nestloop', 'on', true)`)
	planFreely = command("SELECT pg_catalog.set_config('enable_indexscan', 'on', true)")
)

// update adds updates that have one pattern and distinct keys.
func (p *planner) update(b *Binding, updates []*unbottle.Change) {
	switch {
	case len(updates) < bulkFrom:
		p.rows(b, updateRow, updates)
	case !b.ordered:
		b.sortByKey(updates)
		p.rows(b, updateRow, updates)
	case b.mayRenumber(b.patternOf(nil, updateRow, true, updates[0])): // that statement has an order of its own
		for _, update := range updates {
			p.row(b, updateRow, update)
		}
	default:
		p.steps = append(p.steps, planInOrder)
		p.rows(b, updateRow, updates)
		p.steps = append(p.steps, planFreely)
	}
}

func (p *planner) insert(b *Binding, inserts []*unbottle.Change) {
	if len(inserts) >= bulkFrom && b.takesCopy() {
		p.steps = append(p.steps, newCopier(b, inserts, 0).steps()...)
		return
	}
	for _, insert := range inserts {
		p.row(b, insertRow, insert)
	}
}

// rows adds changes that have one pattern and distinct keys.
func (p *planner) rows(b *Binding, v verb, changes []*unbottle.Change) {
	if len(changes) < bulkFrom {
		for _, change := range changes {
			p.row(b, v, change)
		}
		return
	}
	p.pattern = b.patternOf(p.pattern[:0], v, true, changes[0])
	st := b.statement(p.pattern)
	p.steps = append(p.steps, step{binding: b, want: v.affects(len(changes)), statement: st, arrays: b.arrays(st, changes)})
}

func (p *planner) row(b *Binding, v verb, change *unbottle.Change) {
	p.pattern = b.patternOf(p.pattern[:0], v, false, change)
	p.steps = append(p.steps, step{binding: b, want: v.affects(1), statement: b.statement(p.pattern), change: change})
}

func (v verb) affects(changes int) int64 {
	switch v {
	case findRow:
		return 0
	case deleteAll:
		return anyCount
	}
	return int64(changes)
}
