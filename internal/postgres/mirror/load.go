package mirror

import (
	"crypto/sha256"
	"encoding/base64"
	"hash/maphash"
	"slices"
	"strconv"
	"unsafe"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// loadBytes bounds the rows that await a plan.
const loadBytes = 2 << 20

// Load gathers the new content of tables, and plans its writing. It does no I/O.
//
// A table's content is the fold of some steps: the last row put under a key wins, and
// without a key equal rows are counted. The first step of a key is written with COPY,
// straight to the table if that began empty, and else to a stage. Later steps are
// merged into the stage. [Target.Replace] then makes the table agree with it.
type Load struct {
	seen      keyFilter
	contents  int // that have not been discarded
	lastID    int
	unplanned []*Content
	bytes     int
	key, json []byte
}

// Content is one table's share of a Load.
type Content struct {
	load   *Load
	source *unbottle.Table
	key    []int // places; none for a keyless table
	stage  *Stage
	// id tells its rows from the stage's others. A new one forgets them.
	id int
	// base is set if the table holds earlier steps, and the stage only amends them.
	base *Binding
	// comparison numbers the list of keys at which the table may differ, or is zero.
	comparison int
	// mergesAll is set once a key's first step may not be taken for new.
	mergesAll, staged, inBase bool
	// lastCopied is the size of the last copier's rows, which the next will be about.
	lastCopied int

	unplanned
}

// unplanned is what a Content has gathered since the last plan.
type unplanned struct {
	listed, emptyBase bool
	inserts           []*unbottle.Change // for the base, until they are enough for a copier
	copier            *copier
	copyData          []byte // for the stage
	merges            []stagedRow
	mergeAt           map[string]int
	rows              int64
}

// stagedRow is the net effect of some steps under one key.
type stagedRow struct {
	key   string
	count int
	// resets is set if an absent value is not that of the key's earlier row.
	resets bool
	values []unbottle.Value
}

// Begin adds a table. Pass its binding as base if it is empty, and the open transaction
// will not commit before Replace.
func (l *Load) Begin(source *unbottle.Table, stage *Stage, base *Binding) *Content {
	c := &Content{load: l, source: source, stage: stage, id: l.newID(), base: base}
	for place, column := range source.Columns {
		if column.Key {
			c.key = append(c.key, place)
		}
	}
	stage.users++
	l.contents++
	return c
}

func (l *Load) newID() int {
	l.lastID++
	return l.lastID
}

// Full reports whether it is time for a plan.
func (l *Load) Full() bool { return l.bytes >= loadBytes }

// Direct reports whether rows have gone, or will go, straight to the table.
func (c *Content) Direct() bool { return c.base != nil }

// Add takes a row that no other step concerns, as in a snapshot's Changes.
func (c *Content) Add(row unbottle.Row) {
	c.note(row)
	c.addNew(strconv.AppendInt(c.load.key[:0], int64(c.load.newID()), 10), row)
}

// Put makes row the row of its key, or counts it once more.
func (c *Content) Put(row unbottle.Row) error {
	key, err := c.keyOf(row)
	if err != nil {
		return err
	}
	c.note(row)
	isNew := c.base != nil && c.key == nil || !c.mergesAll && c.load.seen.add(c.id, key)
	if isNew && !slices.Contains(row.Values(), unbottle.Value{}) {
		c.addNew(key, row)
	} else {
		c.merge(key, stagedRow{count: 1, values: row.Values()})
	}
	return nil
}

// Remove takes away the row of a key if there is one, or counts row once less.
func (c *Content) Remove(row unbottle.Row) error {
	key, err := c.keyOf(row)
	if err != nil {
		return err
	}
	c.note(row)
	c.load.seen.add(c.id, key)
	if c.key == nil {
		c.merge(key, stagedRow{count: -1, values: row.Values()})
		return nil
	}
	values := make([]unbottle.Value, len(c.source.Columns))
	for _, place := range c.key {
		values[place] = row.Values()[place]
	}
	c.merge(key, stagedRow{resets: true, values: values})
	return nil
}

// Empty forgets all earlier steps.
func (c *Content) Empty() {
	c.note(unbottle.Row{})
	c.unplanned = unplanned{listed: true, emptyBase: c.inBase}
	c.id, c.comparison, c.staged = c.load.newID(), 0, false
}

// CanFollow reports whether Follow can take a change into the content of a table.
// A row cannot bring absent values from another key.
func CanFollow(table *unbottle.Table, change *unbottle.Change) bool {
	if change.Table != table && !slices.Equal(change.Table.Columns, table.Columns) {
		return false
	}
	return !slices.Contains(change.After.Values(), unbottle.Value{}) || change.Op == unbottle.Update && keepsKey(change)
}

func keepsKey(update *unbottle.Change) (keyed bool) {
	before, after := update.Before.Values(), update.After.Values()
	for place, column := range update.Table.Columns {
		if column.Key && (place >= min(len(before), len(after)) || after[place] != before[place]) {
			return false
		}
		keyed = keyed || column.Key
	}
	return keyed
}

// Follow takes in a change of the stream.
func (c *Content) Follow(change *unbottle.Change) error {
	switch {
	case change.Op == unbottle.Truncate:
		c.Empty()
		return nil
	case change.Op == unbottle.Delete:
		return c.Remove(change.Before)
	case change.Op == unbottle.Update && !keepsKey(change):
		if err := c.Remove(change.Before); err != nil {
			return err
		}
	}
	return c.Put(change.After)
}

func (c *Content) note(row unbottle.Row) {
	if !c.listed {
		c.listed = true
		c.load.unplanned = append(c.load.unplanned, c)
	}
	c.rows++
	c.load.bytes += int(unsafe.Sizeof(unbottle.Change{}))
	for _, value := range row.Values() {
		c.load.bytes += int(unsafe.Sizeof(value)) + len(value.Text)
	}
}

// keyOf returns text that is equal for equal keys, and short enough for an index. It
// lasts until the next call.
func (c *Content) keyOf(row unbottle.Row) ([]byte, error) {
	const longest = 100
	values, key := row.Values(), c.load.key[:0]
	if len(values) != len(c.source.Columns) {
		return nil, retry.Permanentf("a row of %s does not have the columns of its backfill", c.source.TableName)
	}
	for place, value := range values {
		switch {
		case c.key != nil && !c.source.Columns[place].Key:
		case value.Kind == unbottle.Absent:
			return nil, retry.Permanentf("a step in the backfill of %s does not say which row it means", c.source.TableName)
		case value.Kind == unbottle.Null:
			key = append(key, 'N')
		default:
			key = append(append(strconv.AppendInt(key, int64(len(value.Text)), 10), ':'), value.Text...)
		}
	}
	if len(key) > longest {
		digest := sha256.Sum256(key)
		key = base64.RawStdEncoding.AppendEncode(append(key[:0], '#'), digest[:])
	}
	c.load.key = key
	return key, nil
}

func (c *Content) addNew(key []byte, row unbottle.Row) {
	if c.base != nil {
		c.addToBase(row)
		return
	}
	c.load.json = appendJSON(c.load.json[:0], row.Values())
	data := append(strconv.AppendInt(c.copyData, int64(c.id), 10), '\t')
	data = append(copyEscapes.append(data, string(key)), "\t1\tf\t"...)
	c.copyData = append(copyEscapes.append(data, string(c.load.json)), '\n')
}

// addToBase writes a row out at once if it can, while that is in the processor's cache.
func (c *Content) addToBase(row unbottle.Row) {
	if c.copier != nil {
		c.copier.add(row.Values())
		return
	}
	c.inserts = append(c.inserts, &unbottle.Change{Table: c.source, Op: unbottle.Insert, After: row})
	if len(c.inserts) == bulkFrom && c.base.takesCopy() {
		c.copier, c.inserts = newCopier(c.base, c.inserts, c.lastCopied+c.lastCopied/16), nil
	}
}

func (c *Content) merge(key []byte, step stagedRow) {
	at, found := c.mergeAt[string(key)]
	if !found {
		if c.mergeAt == nil {
			c.mergeAt = map[string]int{}
		}
		step.key = string(key)
		c.mergeAt[step.key] = len(c.merges)
		c.merges = append(c.merges, step)
		return
	}
	row := &c.merges[at]
	if c.key == nil {
		row.count += step.count
		return
	}
	values := slices.Clone(step.values)
	for place, value := range values {
		if value.Kind == unbottle.Absent && !step.resets {
			values[place] = row.values[place]
		}
	}
	row.count, row.resets, row.values = step.count, row.resets || step.resets, values
}

// Plan returns what writes the steps that were gathered. Its failures are told as those
// of a snapshot.
func (l *Load) Plan(snapshot *unbottle.Transaction) Plan {
	plan := Plan{exact: true, Snapshot: true}
	var p planner
	for _, c := range l.unplanned {
		if c.emptyBase {
			p.row(c.base, deleteAll, &unbottle.Change{Table: c.source, Op: unbottle.Truncate})
		}
		if len(c.inserts) > 0 {
			p.insert(c.base, c.inserts)
			c.inBase = true
		}
		if c.copier != nil {
			p.steps = append(p.steps, c.copier.steps()...)
			c.inBase, c.lastCopied = true, c.copier.size()
		}
		if steps := c.stageSteps(); len(steps) > 0 {
			p.steps = append(p.steps, steps...)
			plan.stages = append(plan.stages, c.stage)
			c.staged = true
		}
		plan.SnapshotRows += c.rows
		c.unplanned = unplanned{}
	}
	for i := range p.steps {
		p.steps[i].txn = snapshot
	}
	plan.steps = p.steps
	l.unplanned, l.bytes = nil, 0
	return plan
}

// keyFilter is a Bloom filter of the keys that have had a step. A mistake only sends a
// row the slower way, as about one in fifty are of twenty million.
type keyFilter struct {
	words []uint64
	seed  maphash.Seed
}

// add reports whether the key is certainly new.
func (f *keyFilter) add(id int, key []byte) bool {
	const wordBits, nearBits = 21, 7
	if f.words == nil {
		f.words, f.seed = make([]uint64, 1<<wordBits), maphash.MakeSeed()
	}
	// Rows mostly come in the order of their keys, so keys that differ only in their last
	// two bytes share a few cache lines.
	table := maphash.Comparable(f.seed, id)
	hash, near := maphash.Bytes(f.seed, key)^table, maphash.Bytes(f.seed, key[:max(0, len(key)-2)])^table
	word := &f.words[near>>(64-wordBits)^hash>>(64-nearBits)]
	bits := uint64(1)<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63)
	isNew := *word&bits != bits
	*word |= bits
	return isNew
}
