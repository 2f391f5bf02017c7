package schedule

import (
	"hash/maphash"
	"slices"

	"github.com/unbottle/unbottle"
)

var seed = maphash.MakeSeed()

// keyOf hashes a list of texts, whose first says what kind of thing it names.
func keyOf(parts ...string) Key {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, part := range parts {
		_, _ = hash.WriteString(part)
		_ = hash.WriteByte(0)
	}
	return Key(hash.Sum64())
}

// Conflicts says what each transaction must wait for. Show it them in commit order.
type Conflicts struct {
	// UserKeys, unless nil, gives an event further keys.
	UserKeys func(unbottle.Event) ([]string, error)

	shapes map[unbottle.TableName]*unbottle.Table
	stale  []unbottle.TableName
}

// Structural reports whether a transaction is a snapshot, or changes which tables or columns there are.
func Structural(txn *unbottle.Transaction) bool {
	return len(txn.Replaces)+len(txn.Removes)+len(txn.SchemaChanges) > 0
}

// Barrier reports whether a transaction must run alone, whatever its changes are.
func (c *Conflicts) Barrier(txn *unbottle.Transaction) bool {
	staleBefore := c.stale
	c.stale = txn.Stale
	return Structural(txn) || len(txn.Altered) > 0 || !slices.Equal(txn.Stale, staleBefore)
}

// Keys returns the keys of a transaction that is in memory, or else that it must run alone.
// An error is that of UserKeys.
func (c *Conflicts) Keys(txn *unbottle.Transaction) (keys []Key, alone bool, err error) {
	for change, err := range txn.Changes() {
		if err != nil {
			return nil, true, err
		}
		var known bool
		keys, known = appendRowKeys(keys, change)
		alone = c.reshaped(change.Table) || !known || alone
	}
	if alone {
		return nil, true, nil
	}
	if len(txn.Sequences) > 0 {
		keys = append(keys, keyOf("sequences"))
	}
	for event, err := range txn.Events() {
		var names []string
		if err == nil && c.UserKeys != nil {
			names, err = c.UserKeys(event)
		}
		if err != nil {
			return nil, true, err
		}
		for _, name := range names {
			keys = append(keys, keyOf("user", name))
		}
		if message, ok := event.(unbottle.Message); ok && len(names) == 0 {
			keys = append(keys, keyOf("prefix", message.Prefix))
		}
	}
	return keys, false, nil
}

// reshaped reports whether a table's columns or key differ from those of its last change. Its
// rows' keys then say nothing about the earlier ones.
func (c *Conflicts) reshaped(table *unbottle.Table) bool {
	last := c.shapes[table.TableName]
	if last == table {
		return false
	}
	if c.shapes == nil {
		c.shapes = map[unbottle.TableName]*unbottle.Table{}
	}
	c.shapes[table.TableName] = table
	return last != nil && !slices.Equal(last.Columns, table.Columns)
}

// appendRowKeys adds a change's old and new key. In a table with no key, all rows share one.
func appendRowKeys(keys []Key, change unbottle.Change) (_ []Key, known bool) {
	if change.Op == unbottle.Truncate {
		return keys, false
	}
	for _, row := range [...]unbottle.Row{change.Before, change.After} {
		if row.IsZero() {
			continue
		}
		parts := []string{"row", change.Table.Schema, change.Table.Name}
		for i, column := range change.Table.Columns {
			if !column.Key {
				continue
			}
			value := row.Values()[i]
			if value.Kind == unbottle.Absent { // large, and left alone
				value = change.Before.Value(column.Name)
			}
			if value.Kind == unbottle.Absent {
				return keys, false
			}
			parts = append(parts, value.Text)
		}
		keys = append(keys, keyOf(parts...))
	}
	return keys, true
}
