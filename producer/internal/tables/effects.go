package tables

// Working out what a statement did to the live tables, from what the triggers say of them.

import (
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
)

// Statement is what the triggers do not tell of one.
type Statement struct {
	// Converts is set if it gives columns no values but their own, in other types.
	Converts bool
	// AddsAttribute is set if it may add a column or an attribute.
	AddsAttribute bool
	RenamesLabel  bool
	// Labels has the old and the new one, if they could be read.
	Labels []string
	// Commit is that of its transaction.
	Commit unbottle.LSN
}

// Outcome is what a statement did.
type Outcome struct {
	Effects []unbottle.Effect
	// Emptied are the live tables that need a truncation now: they are new, or their rows follow.
	Emptied []unbottle.TableName
	// Replaced are those whose rows follow, now or in a snapshot.
	Replaced []unbottle.TableName
}

// follower follows one event.
type follower struct {
	*Tables
	event     *capture.Event
	statement Statement
	Outcome

	// moved has the leaves that have left a live table with their rows, and whether consumers had those right.
	moved map[uint32]bool
	// unlogged are the effects that no record shows.
	unlogged []unbottle.Effect
}

// Follow takes an event, while Told.
func (t *Tables) Follow(event *capture.Event, statement Statement) Outcome {
	f := &follower{Tables: t, event: event, statement: statement, moved: map[uint32]bool{}}
	t.seen.number++ // relations are routed anew
	if event.Fault != "" {
		for _, name := range sortedNames(t.live) {
			t.goStale(name, "the source's trigger could not tell what a statement did")
		}
	}
	f.followDrops()
	leaves := map[uint32][]*capture.Relation{}
	for _, r := range event.Relations {
		if r.Touched {
			f.followMove(r)
		}
		if r.Leaf {
			leaves[r.Root] = append(leaves[r.Root], r)
		}
	}
	for _, r := range event.Relations {
		if r.OID == r.Root {
			f.followTable(r, leaves[r.OID])
		}
	}
	f.followTypes()
	return f.finish()
}

// FollowTruncation is Follow for the truncation of some of a live table's partitions.
func (t *Tables) FollowTruncation(name unbottle.TableName, oids []uint32) Outcome {
	f := &follower{Tables: t}
	for _, oid := range oids {
		if leaf, has := t.live[name].Storage.Leaves[oid]; has {
			f.changeUnlogged(unbottle.Effect{Kind: unbottle.PartitionRemoved, Table: name, Other: leaf.Name, Bounds: leaf.Bounds})
		}
	}
	return f.finish()
}

func (f *follower) change(effect unbottle.Effect) { f.Effects = append(f.Effects, effect) }

func (f *follower) changeUnlogged(effect unbottle.Effect) {
	f.change(effect)
	f.unlogged = append(f.unlogged, effect)
}

func (f *follower) root(oid uint32) (wire.LiveTable, bool) {
	live := f.live[f.liveByOID[oid]]
	return live, live.Storage.OID == oid
}

func (f *follower) followDrops() {
	for _, oid := range f.event.Dropped {
		if live, is := f.root(oid); is {
			f.change(unbottle.Effect{Kind: unbottle.TableDropped, Table: live.Table})
			f.depart(live.Table)
		}
	}
	for _, oid := range f.event.Dropped {
		if _, known := f.liveByOID[oid]; known {
			f.losePartition(oid, unbottle.PartitionRemoved, unbottle.TableName{})
		}
	}
}

// depart frees a name. A snapshot mark settles whatever was owed under it.
func (f *follower) depart(name unbottle.TableName) {
	f.drop(name)
	if !f.joining.has(name) {
		f.departed.add(name)
	}
	if f.hasBackfill(name) {
		f.await(name, "it was dropped or renamed")
	}
	if a := f.awaited[name]; a != nil {
		a.departed = true
	}
}

func (f *follower) losePartition(oid uint32, kind unbottle.EffectKind, to unbottle.TableName) {
	live := f.live[f.liveByOID[oid]]
	leaf := live.Storage.Leaves[oid]
	if kind == unbottle.PartitionRemoved {
		to = leaf.Name
	}
	f.changeUnlogged(unbottle.Effect{Kind: kind, Table: live.Table, Other: to, Bounds: leaf.Bounds})
	live.Storage.Leaves = maps.Clone(live.Storage.Leaves)
	delete(live.Storage.Leaves, oid)
	f.put(live)
}

// followMove takes a relation out of its live table, if it is no longer part of that.
func (f *follower) followMove(r *capture.Relation) {
	name, known := f.liveByOID[r.OID]
	if !known {
		return
	}
	live, root := f.live[name], f.event.Relation(r.Root)
	whole := !f.stale.has(name) && !f.joining.has(name)
	_, wasLeaf := live.Storage.Leaves[r.OID]
	switch isRoot := live.Storage.OID == r.OID; {
	case live.Storage.OID == r.Root && (r.Leaf || !wasLeaf):
	case isRoot && r.OID != r.Root && f.chooses(root):
		for oid := range live.Storage.Leaves {
			f.moved[oid] = whole
		}
		f.changeUnlogged(unbottle.Effect{Kind: unbottle.PartitionAttached, Table: root.Name, Other: name})
		f.depart(name)
	case isRoot:
		f.change(unbottle.Effect{Kind: unbottle.TableDropped, Table: name})
		f.depart(name)
	case r.Leaf && f.chooses(root):
		f.moved[r.OID] = whole
		f.losePartition(r.OID, unbottle.PartitionDetached, root.Name)
	default:
		f.losePartition(r.OID, unbottle.PartitionRemoved, unbottle.TableName{})
	}
}

func (f *follower) chooses(root *capture.Relation) bool {
	_, live := f.root(root.OID)
	return f.options.Selection.Matches(root.Name) && (live || !root.Extension)
}

func (f *follower) published(r *capture.Relation) bool {
	return slices.Contains(r.Published, f.state.Publication)
}

// arrivesWhole reports whether consumers get all the rows of a leaf that is new to a table.
func (f *follower) arrivesWhole(leaf *capture.Relation) bool {
	return f.published(leaf) && (leaf.Created && f.event.Create == "" || f.moved[leaf.OID] || slices.Contains(f.event.Logged, leaf.Root))
}

func (f *follower) followTable(root *capture.Relation, leaves []*capture.Relation) {
	live, isLive := f.root(root.OID)
	if isLive && !root.Fresh {
		root.Name = live.Table
	}
	switch exists := root.Leaves > 0 || f.published(root); {
	case isLive && (!exists || !f.chooses(root)):
		f.change(unbottle.Effect{Kind: unbottle.TableDropped, Table: live.Table})
		f.depart(live.Table)
	case isLive:
		f.alter(live, root, leaves)
	case !exists || !f.chooses(root):
	case len(leaves) == root.Leaves && !slices.ContainsFunc(leaves, func(leaf *capture.Relation) bool { return !f.arrivesWhole(leaf) }):
		f.create(root, leaves)
	default:
		f.join(root.Name, !root.Created && !f.chosenBefore().Matches(root.Name))
		f.Replaced = append(f.Replaced, root.Name)
	}
}

func (f *follower) create(root *capture.Relation, leaves []*capture.Relation) {
	live := wire.LiveTable{Table: root.Name, Storage: wire.Storage{OID: root.OID, Columns: map[int16]wire.StoredColumn{}}}
	for _, c := range root.Columns {
		if f.sends(c) {
			live.Storage.Columns[c.Number] = wire.StoredColumn{Name: c.Name, Type: c.Type, Modifier: c.Modifier}
		}
	}
	f.arrive(f.withLeaves(live, root, leaves))
	f.accountForArrivals(root.Name, leaves, nil)
	f.Effects = slices.Insert(f.Effects, 0, unbottle.Effect{Kind: unbottle.TableCreated, Table: root.Name})
	f.events = append(f.events, Event{Kind: WentLive, Table: root.Name})
	// Consumers may still have the rows of an earlier table of this name.
	if !slices.ContainsFunc(leaves, func(leaf *capture.Relation) bool { return f.moved[leaf.OID] }) {
		f.Emptied = append(f.Emptied, root.Name)
	}
}

func (f *follower) sends(c capture.Column) bool {
	return !c.Dropped && (c.Generated == "" || c.Generated == "s" && f.seen.Catalog.Publication.SendsGenerated())
}

// arrive makes a table live under a name that was free.
func (f *follower) arrive(live wire.LiveTable) {
	f.put(live)
	if f.joining.has(live.Table) { // its records are hidden for the name's last owner
		f.stale.add(live.Table)
	}
	f.restate()
}

func (f *follower) withLeaves(live wire.LiveTable, root *capture.Relation, leaves []*capture.Relation) wire.LiveTable {
	all := map[uint32]wire.StoredLeaf{}
	maps.Copy(all, live.Storage.Leaves)
	if len(leaves) == root.Leaves {
		live.FullIdentity = root.Full || len(leaves) > 0
	}
	for _, leaf := range leaves {
		stored := all[leaf.OID]
		if slices.Contains(leaf.Listed, f.state.Publication) {
			stored.Membership = "" // until the next audit
		}
		if leaf != root {
			stored.Name, stored.Bounds = leaf.Name, leaf.Bounds
		}
		all[leaf.OID], live.FullIdentity = stored, live.FullIdentity && leaf.Full
	}
	live.Storage.Leaves, live.Storage.Attributes = all, max(live.Storage.Attributes, len(root.Columns))
	if !sameKey(live.Storage.Key, root.Key) {
		live.Storage.Key = root.Key
	}
	return live
}

func (f *follower) alter(live wire.LiveTable, root *capture.Relation, leaves []*capture.Relation) {
	name, was := root.Name, live.Storage
	if name != live.Table { // which no statement does together with anything else
		if f.rename(live.Table, name) {
			live.Table, live.Topic, live.Partitions = name, "", 0
			f.arrive(f.withLeaves(live, root, leaves))
		}
		return
	}
	retyped := f.followColumns(&live, root)
	f.update(f.withLeaves(live, root, leaves))
	for _, leaf := range leaves {
		_, known := was.Leaves[leaf.OID]
		relisted := slices.Contains(leaf.Listed, f.state.Publication) &&
			!slices.Contains(f.event.Unlisted, leaf.OID) && !slices.Contains(f.event.Unlisted, root.OID)
		if !known && !f.arrivesWhole(leaf) || known && (relisted || !f.published(leaf)) {
			f.goStale(name, "some of its rows were not published")
			f.miss(name, 0, reasonInterrupted)
		}
	}
	f.accountForArrivals(name, leaves, was.Leaves)
	f.followRewrite(name, root, leaves, retyped)
}

// rename hands what is owed under a name to the next, and reports whether the table stays live.
func (f *follower) rename(from, to unbottle.TableName) (live bool) {
	joining, stale, requested := f.joining.has(from), f.stale.has(from), f.requested.has(from)
	f.depart(from)
	if i := f.gapIndex(from); i >= 0 && !joining {
		f.miss(to, f.state.Gaps[i].From, f.state.Gaps[i].Reason)
	}
	switch {
	case joining:
		f.join(to, !stale)
		return false
	case stale:
		f.goStale(to, "it was stale under its last name")
	case requested:
		f.requested.add(to)
		f.await(to, "")
	}
	f.changeUnlogged(unbottle.Effect{Kind: unbottle.TableRenamed, Table: from, Other: to})
	return true
}

// followColumns reports whether any has changed its type.
func (f *follower) followColumns(live *wire.LiveTable, root *capture.Relation) (retyped bool) {
	before := live.Storage.Columns
	live.Storage.Columns = maps.Clone(before)
	for _, c := range root.Columns {
		was, known := before[c.Number]
		now := was
		now.Name, now.Type, now.Modifier = c.Name, c.Type, c.Modifier
		effect := unbottle.Effect{Table: live.Table, Column: c.Name}
		switch {
		case !c.Fresh, !known && !f.sends(c), was.Dropped:
			continue
		case !f.sends(c):
			now, effect.Kind, effect.Column = was, unbottle.ColumnDropped, was.Name
			now.Dropped = true
			f.change(effect)
			f.noteAltered(live.Table)
		case !known:
			f.addColumn(*live, root, c, before)
		case was.Name != c.Name:
			f.changeUnlogged(unbottle.Effect{Kind: unbottle.ColumnRenamed, Table: live.Table, From: was.Name, To: c.Name})
		case was.Type != c.Type || was.Modifier != c.Modifier:
			retyped, effect.Kind, effect.Type = true, unbottle.ColumnRetyped, c.TypeName
			if printsAlike(was.Type, c.Type, len(f.event.Rewrites) > 0) {
				f.change(effect)
			} else {
				f.changeUnlogged(effect)
			}
		}
		live.Storage.Columns[c.Number] = now
	}
	return retyped
}

func (f *follower) addColumn(live wire.LiveTable, root *capture.Relation, c capture.Column, before map[int16]wire.StoredColumn) {
	name := live.Table
	effect := unbottle.Effect{Kind: unbottle.ColumnAdded, Table: name, Column: c.Name, Type: c.TypeName}
	if i := slices.IndexFunc(f.event.Fills, func(fill capture.Fill) bool { return fill.Root == root.OID && fill.Column == c.Name }); i >= 0 {
		effect.Value = f.event.Fills[i].Value
	}
	f.noteAltered(name)
	switch reused := slices.ContainsFunc(slices.Collect(maps.Values(before)), func(old wire.StoredColumn) bool { return old.Name == c.Name }); {
	case int(c.Number) <= live.Storage.Attributes:
		f.change(effect)
		f.goStale(name, "a generated column has become an ordinary one, whose values were never sent")
	case effect.Value != nil || reused:
		f.changeUnlogged(effect)
	default:
		f.change(effect)
	}
}

// printsAlike reports whether a change of type keeps the text of every value.
func printsAlike(from, to uint32, rewritten bool) bool {
	integers := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	return !rewritten && sameValues(from, to) || slices.Contains(integers, from) && slices.Contains(integers, to)
}

func (f *follower) followRewrite(name unbottle.TableName, root *capture.Relation, leaves []*capture.Relation, retyped bool) {
	reasons := 0
	for _, rewrite := range f.event.Rewrites {
		if slices.ContainsFunc(leaves, func(leaf *capture.Relation) bool { return leaf.OID == rewrite.OID }) {
			reasons |= rewrite.Reason
		}
	}
	switch reasons &^= capture.ForAccessMethod; {
	case slices.Contains(f.event.Logged, root.OID):
		f.Emptied = append(f.Emptied, name)
	case reasons == 0 && (!f.statement.AddsAttribute || len(f.event.Rewrites) == 0), reasons == capture.ForType && f.statement.Converts && retyped:
		return
	default:
		f.goStale(name, "a statement computed its rows anew, and they could not be logged with it")
	}
	f.Replaced = append(f.Replaced, name)
}

func (f *follower) followTypes() {
	for _, use := range f.event.Uses {
		live, isLive := f.root(use.Table)
		effect := unbottle.Effect{Kind: unbottle.CompositeAltered, Table: live.Table, Column: use.Column}
		switch labels := f.statement.Labels; {
		case !isLive:
			continue
		case labels != nil:
			effect.Kind, effect.From, effect.To = unbottle.LabelRenamed, labels[0], labels[1]
			f.changeUnlogged(effect)
		case f.statement.RenamesLabel:
			f.goStale(live.Table, "a label that it uses was renamed")
		case f.statement.AddsAttribute || f.event.DropsAttributes:
			f.changeUnlogged(effect)
		default:
			continue
		}
		live.Storage.ReprintedAt = f.statement.Commit
		f.put(live)
	}
}

// finish sees to the backfills, and to the consumers that do not follow schema changes.
func (f *follower) finish() Outcome {
	for _, effect := range f.Effects {
		f.beginAgain(effect.Table)
	}
	for _, name := range f.Emptied {
		f.beginAgain(name)
	}
	for _, effect := range f.unlogged {
		names := []unbottle.TableName{effect.Table}
		if effect.Kind != unbottle.PartitionRemoved && effect.Other != (unbottle.TableName{}) {
			names = append(names, effect.Other)
		}
		for _, name := range names {
			f.protect(name, effect.Kind)
		}
	}
	return f.Outcome
}

func (f *follower) beginAgain(name unbottle.TableName) {
	if f.hasBackfill(name) {
		f.await(name, "it was migrated")
	}
}

func (f *follower) protect(name unbottle.TableName, kind unbottle.EffectKind) {
	_, live := f.live[name]
	switch {
	case f.stale.has(name), f.joining.has(name), slices.Contains(f.Emptied, name): // its rows are to come
	case f.options.IgnoreRewrites:
		f.events = append(f.events, Event{RewriteIgnored, name, string(kind)})
	case f.options.CopyRewrites && live:
		f.goStale(name, "a schema change: "+string(kind))
	case f.options.CopyRewrites:
	case !slices.ContainsFunc(f.stops, func(s wire.Stop) bool { return s.Table == name }):
		f.stops = append(f.stops, wire.Stop{Table: name, Kind: kind})
	}
}
