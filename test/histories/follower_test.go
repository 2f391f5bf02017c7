package histories

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/unbottle/unbottle"
)

// unknown stands for a value that only Postgres could work out, such as a cast's.
const unknown = "\x00"

type row = map[string]string

// follower keeps tables in memory from nothing but events and their effects.
type follower struct {
	mu     sync.Mutex
	tables map[unbottle.TableName][]row
	// reached is where its tables were last whole.
	reached unbottle.LSN
	gaveUp  bool
}

func (f *follower) giveUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gaveUp = true
}

func (f *follower) hasReached(lsn unbottle.LSN) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.gaveUp || f.reached >= lsn
}

func (f *follower) take(txn *unbottle.Transaction) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tables == nil {
		f.tables = map[unbottle.TableName][]row{}
	}
	if !txn.Idle {
		if err := f.takeEvents(txn); err != nil {
			return fmt.Errorf("at %s: %w", txn.LSN, err)
		}
	}
	for _, name := range txn.Removes {
		delete(f.tables, name)
	}
	if len(txn.Stale)+len(txn.Joining) == 0 {
		f.reached = txn.Position.LSN()
	}
	return nil
}

func (f *follower) takeEvents(txn *unbottle.Transaction) error {
	for event, err := range txn.Events() {
		switch event := event.(type) {
		case unbottle.SchemaChange:
			for _, effect := range event.Effects {
				if err := f.takeEffect(effect); err != nil {
					return err
				}
			}
		case unbottle.Change:
			if !slices.Contains(txn.Stale, event.Table.TableName) {
				err = f.takeChange(event)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) takeChange(c unbottle.Change) error {
	rows, at := f.tables[c.Table.TableName], -1
	if c.Op == unbottle.Update || c.Op == unbottle.Delete {
		if at = slices.IndexFunc(rows, func(r row) bool { return fits(r, c) }); at < 0 {
			return fmt.Errorf("the %s of %v finds no row of %s among %.40q", c.Op, c.Before.Values(), c.Table.TableName, rows)
		}
	}
	switch c.Op {
	case unbottle.Truncate:
		rows = nil
	case unbottle.Delete:
		rows = slices.Delete(rows, at, at+1)
	case unbottle.Insert:
		rows, at = append(rows, row{}), len(rows)
		fallthrough
	case unbottle.Update:
		for _, column := range c.Table.Columns {
			switch value := c.After.Value(column.Name); value.Kind {
			case unbottle.Present:
				rows[at][column.Name] = value.Text
			case unbottle.Null:
				delete(rows[at], column.Name)
			}
		}
	}
	f.tables[c.Table.TableName] = rows
	return nil
}

func fits(r row, c unbottle.Change) bool {
	return !slices.ContainsFunc(c.Table.Columns, func(column unbottle.Column) bool {
		value := c.Before.Value(column.Name)
		has, notNull := r[column.Name]
		return value.Kind != unbottle.Absent && has != unknown && (notNull != (value.Kind == unbottle.Present) || has != value.Text)
	})
}

func (f *follower) takeEffect(e unbottle.Effect) error {
	rows := f.tables[e.Table]
	// set changes a column's values that are not NULL.
	set := func(to func(string) string) {
		for _, r := range rows {
			if value, notNull := r[e.Column]; notNull {
				r[e.Column] = to(value)
			}
		}
	}
	switch e.Kind {
	case unbottle.TableCreated:
		f.tables[e.Table] = nil
	case unbottle.TableDropped:
		delete(f.tables, e.Table)
	case unbottle.TableRenamed:
		f.tables[e.Other] = rows
		delete(f.tables, e.Table)
	case unbottle.ColumnAdded:
		for _, r := range rows {
			if e.Value != nil {
				r[e.Column] = *e.Value
			}
		}
	case unbottle.ColumnDropped:
		for _, r := range rows {
			delete(r, e.Column)
		}
	case unbottle.ColumnRenamed:
		for _, r := range rows {
			if value, notNull := r[e.From]; notNull {
				r[e.To] = value
				delete(r, e.From)
			}
		}
	case unbottle.ColumnRetyped, unbottle.CompositeAltered:
		if e.Column != "id" { // which only gets wider
			set(func(string) string { return unknown })
		}
	case unbottle.LabelRenamed:
		label := regexp.MustCompile(`\b` + e.From + `\b`)
		set(func(value string) string { return label.ReplaceAllString(value, e.To) })
	case unbottle.PartitionAttached:
		f.tables[e.Table] = append(rows, f.tables[e.Other]...)
		delete(f.tables, e.Other)
	case unbottle.PartitionRemoved, unbottle.PartitionDetached:
		var kept []row
		for _, r := range rows {
			if !within(r, e.Bounds) {
				kept = append(kept, r)
			} else if e.Kind == unbottle.PartitionDetached {
				f.tables[e.Other] = append(f.tables[e.Other], r)
			}
		}
		f.tables[e.Table] = kept
	default:
		return fmt.Errorf("an effect of the unknown kind %q", e.Kind)
	}
	return nil
}

var rangeBound = regexp.MustCompile(`^FOR VALUES FROM \('?(\d+)'?\) TO \('?(\d+)'?\)$`)

// within takes a default partition for its parent's only one, as it is in every history.
func within(r row, bounds []unbottle.PartitionBound) bool {
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // a wrong one shows as a difference
		return n
	}
	return !slices.ContainsFunc(bounds, func(b unbottle.PartitionBound) bool {
		limits, key := rangeBound.FindStringSubmatch(b.Bound), number(r[b.Columns[0]])
		return limits != nil && (key < number(limits[1]) || key >= number(limits[2]))
	})
}

// difference leaves out the columns that have unknown values.
func (f *follower) difference(source state) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gaveUp {
		return ""
	}
	source, held := maps.Clone(source), state{}
	for name, rows := range f.tables {
		want, exists := source[name.String()]
		if !exists && len(rows) > 0 {
			return fmt.Sprintf("%s is gone from the source, and still has rows", name)
		}
		var got table
		for _, r := range rows {
			r = maps.Clone(r)
			for column, value := range r {
				r[column] = shorten(value)
			}
			want.columns = slices.DeleteFunc(slices.Clone(want.columns), func(column string) bool { return r[column] == unknown })
			got.rows = append(got.rows, r)
		}
		source[name.String()], held[name.String()] = want, got
	}
	return difference(source, held)
}
