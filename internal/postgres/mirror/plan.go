package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// bulkFrom is the number of rows at which a statement of their own, planned
// afresh, beats a prepared one for each.
const bulkFrom = 24

// op is a change on its way to the target.
type op struct {
	shape  *shape
	change *unbottle.Change
	txn    *unbottle.Transaction
}

// step is a command for the target, and the number of rows that it must affect.
type step struct {
	shape *shape
	want  int64
	// txn is the transaction that the step is wholly a part of, if that is known.
	txn *unbottle.Transaction

	// One of these is set: a statement with a change or arrays, rows to COPY, or
	// a condition.
	statement *statement
	change    *unbottle.Change
	arrays    [][]byte
	copyData  []byte
	condition *sinkstate.Condition
}

const anyCount = -1

// planner turns changes into steps.
type planner struct {
	steps   []step
	pattern pattern
}

// plan returns steps that have the effect of the changes. With ordered, each
// change has its own step, in the source's order.
func plan(ops []op, ordered bool) []step {
	var p planner
	// A trigger may look at any table, so it must find all as the source had them.
	if ordered || len(ops) < bulkFrom || slices.ContainsFunc(ops, func(o op) bool { return o.shape.target.Reacts }) {
		p.steps = make([]step, 0, len(ops))
		for _, o := range ops {
			p.row(o.shape, verbs[o.change.Op], o.change)
			p.steps[len(p.steps)-1].txn = o.txn
		}
		return p.steps
	}
	for _, r := range runs(ops) {
		p.run(r.shape, r.changes)
	}
	if txn := ops[0].txn; txn == ops[len(ops)-1].txn {
		for i := range p.steps {
			p.steps[i].txn = txn
		}
	}
	return p.steps
}

// run is a stretch of one table's changes, all in one shape.
type run struct {
	shape   *shape
	changes []*unbottle.Change
}

// runs sorts changes by table, keeping each table's order.
func runs(ops []op) (all []*run) {
	latest := map[unbottle.TableName]*run{}
	var r *run
	for _, o := range ops {
		if r == nil || r.shape != o.shape {
			if r = latest[o.shape.target.name]; r == nil || r.shape != o.shape {
				r = &run{shape: o.shape}
				all, latest[o.shape.target.name] = append(all, r), r
			}
		}
		r.changes = append(r.changes, o.change)
	}
	return all
}

func (p *planner) run(s *shape, changes []*unbottle.Change) {
	for len(changes) > 0 {
		inserts := slices.IndexFunc(changes, func(c *unbottle.Change) bool { return c.Op != unbottle.Insert })
		switch {
		case inserts < 0:
			p.insert(s, changes)
			return
		case s.foldable && len(changes) >= bulkFrom && changes[inserts].Op != unbottle.Truncate:
			p.fold(s, changes)
			return
		}
		p.insert(s, changes[:inserts])
		p.row(s, verbs[changes[inserts].Op], changes[inserts])
		changes = changes[inserts+1:]
	}
}

func (p *planner) fold(s *shape, changes []*unbottle.Change) {
	f := newFold(s, len(changes))
	for _, change := range changes {
		if change.Op == unbottle.Truncate || !f.add(change) {
			p.net(s, f.take())
			p.row(s, verbs[change.Op], change)
		}
	}
	p.net(s, f.take())
}

func (p *planner) net(s *shape, n net) {
	p.rows(s, deleteRow, n.deletes)
	p.rows(s, findRow, n.vacant)
	for _, alike := range p.byPattern(s, n.updates) {
		p.rows(s, updateRow, alike)
	}
	p.insert(s, n.inserts)
}

// byPattern groups updates by the columns that they set.
func (p *planner) byPattern(s *shape, updates []*unbottle.Change) (groups [][]*unbottle.Change) {
	places := map[string]int{}
	for _, update := range updates {
		p.pattern = s.patternOf(p.pattern[:0], updateRow, true, update)
		place, ok := places[string(p.pattern)]
		if !ok {
			place, groups = len(groups), append(groups, nil)
			places[string(p.pattern)] = place
		}
		groups[place] = append(groups[place], update)
	}
	return groups
}

func (p *planner) insert(s *shape, inserts []*unbottle.Change) {
	if len(inserts) >= bulkFrom && len(s.written) > 0 {
		p.steps = append(p.steps, step{shape: s, want: int64(len(inserts)), copyData: s.copyData(inserts)})
		return
	}
	for _, insert := range inserts {
		p.row(s, insertRow, insert)
	}
}

// rows adds changes that have one pattern and distinct keys.
func (p *planner) rows(s *shape, v verb, changes []*unbottle.Change) {
	if len(changes) < bulkFrom {
		for _, change := range changes {
			p.row(s, v, change)
		}
		return
	}
	p.pattern = s.patternOf(p.pattern[:0], v, true, changes[0])
	st := s.statement(p.pattern)
	p.steps = append(p.steps, step{shape: s, want: v.affects(len(changes)), statement: st, arrays: s.arrays(st, changes)})
}

func (p *planner) row(s *shape, v verb, change *unbottle.Change) {
	p.pattern = s.patternOf(p.pattern[:0], v, false, change)
	p.steps = append(p.steps, step{shape: s, want: v.affects(1), statement: s.statement(p.pattern), change: change})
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
