package debezium

// Each table's topic, and the shape of its rows there, which the relay's notes keep.

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// A topic is where a table's records go.
type topic struct {
	name  string
	table unbottle.TableName
	// schemaName starts the names of its schemas, and source is the constant start of that field.
	schemaName string
	source     []byte

	// written is the shape of its newest rows. It is nil while they are written again, and once removed.
	written *shape
	removed bool
	// latest is that of the table's last change.
	latest *shape
}

const noteVersion = 1

// A note is stored as JSON under its table's name.
type note struct {
	Version int                `json:"version"`
	Table   unbottle.TableName `json:"table"`
	Topic   string             `json:"topic"`
	Removed bool               `json:"removed,omitempty"`
	Key     []field            `json:"key,omitempty"`
	Row     []field            `json:"row,omitempty"`
}

func (f *format) readNotes() error {
	f.topics = map[unbottle.TableName]*topic{}
	for key, value := range f.out.Notes() {
		var n note
		if json.Unmarshal(value, &n) != nil || n.Version != noteVersion {
			return retry.Permanentf("the relay's note on %q is not one that this release wrote: upgrade unbottle", key)
		}
		if n.Topic != wire.TableTopic(f.Prefix, n.Table) && n.Topic != wire.EscapedTableTopic(f.Prefix, n.Table) {
			return retry.Permanentf("this relay writes table %s to topic %s: give --topic as before, or another --name", n.Table, n.Topic)
		}
		t := f.newTopic(n.Topic, n.Table)
		if t.removed = n.Removed; n.Row != nil {
			t.written = &shape{key: newLayout(n.Key), row: newLayout(n.Row)}
		}
		f.topics[n.Table] = t
	}
	return nil
}

func (f *format) topicOf(table unbottle.TableName) *topic {
	if f.topics[table] == nil {
		name := wire.TableTopic(f.Prefix, table)
		folded := wire.FoldTopic(name)
		for _, other := range f.topics {
			if len(other.name) == len(name) && wire.FoldTopic(other.name) == folded {
				name = wire.EscapedTableTopic(f.Prefix, table)
				break
			}
		}
		f.topics[table] = f.newTopic(name, table)
	}
	return f.topics[table]
}

// note keeps the shape of a topic's newest rows.
func (f *format) note(t *topic, s *shape) {
	was := t.written
	t.written, t.removed = s, false
	if was == s || was != nil && s != nil && bytes.Equal(was.key.json, s.key.json) && bytes.Equal(was.row.json, s.row.json) {
		return
	}
	f.save(t)
}

func (f *format) noteRemoved(t *topic) {
	t.written, t.removed = nil, true
	f.save(t)
}

func (f *format) save(t *topic) {
	n := note{Version: noteVersion, Table: t.table, Topic: t.name, Removed: t.removed}
	if t.written != nil {
		n.Key, n.Row = t.written.key.fields, t.written.row.fields
	}
	value, _ := json.Marshal(n) // which has only strings and numbers
	f.out.Note(t.table.String(), value)
}

func (t *topic) shapeOf(table *unbottle.Table, asText map[unbottle.TableName][]string) *shape {
	if t.latest == nil || t.latest.table != table {
		t.latest = newShape(table, asText[t.table])
	}
	return t.latest
}

// takes reports whether rows of a shape can follow the topic's: they have the same
// key, and any column that both have is written alike.
func (t *topic) takes(s *shape) bool {
	if t.written == nil || t.written == s {
		return t.written != nil
	}
	was := t.written.row
	for i, f := range s.row.fields {
		if at := slices.IndexFunc(was.fields, func(old field) bool { return old.Field == f.Field }); at >= 0 && was.forms[at] != s.row.forms[i] {
			return false
		}
	}
	return bytes.Equal(t.written.key.json, s.key.json)
}
