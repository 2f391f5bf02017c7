package transactions

import (
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/relay"
)

// mostShapes bounds the cache, which migrations would fill for ever.
const mostShapes = 4096

// shape is a table as the events of a part refer to it.
type shape struct {
	name    string
	json    string
	field   []byte // "table" in its events
	columns []column
}

type column struct {
	label []byte
	coder coder
}

func (s *shape) equal(other *shape) bool { return s == other || s.json == other.json }

func (e *Encoder) shapeOf(table *unbottle.Table) *shape {
	if s := e.shapes[table]; s != nil {
		return s
	}
	s := &shape{name: table.String(), field: appendField(nil, "table", table.String())}
	var key, columns []byte
	for _, c := range table.Columns {
		s.columns = append(s.columns, column{append(relay.AppendString(nil, c.Name), ':'), coderOf(c.OID)})
		columns = append(appendField(relay.AppendString(append(separate(columns), `{"name":`...), c.Name), "type", c.Type), '}')
		if c.Key {
			key = relay.AppendString(separate(key), c.Name)
		}
	}
	s.json = `{"table":` + string(relay.AppendString(nil, s.name)) + `,"key":[` + string(key) + `],"full_identity":` +
		strconv.FormatBool(table.FullIdentity) + `,"columns":[` + string(columns) + "]}"
	if len(e.shapes) >= mostShapes {
		clear(e.shapes)
	}
	e.shapes[table] = s
	return s
}

func (s *shape) appendChange(b []byte, change unbottle.Change) []byte {
	b = append(b, s.field...)
	if change.Op == unbottle.Update || change.Op == unbottle.Delete {
		b = s.appendRow(append(b, `,"before":`...), change.Before)
	}
	if change.Op == unbottle.Update || change.Op == unbottle.Insert {
		b = s.appendRow(append(b, `,"after":`...), change.After)
	}
	return b
}

func (s *shape) appendRow(b []byte, row unbottle.Row) []byte {
	b = append(b, '{')
	start := len(b)
	for i, value := range row.Values() {
		if value.Kind == unbottle.Absent {
			continue
		}
		if len(b) > start {
			b = append(b, ',')
		}
		if b = append(b, s.columns[i].label...); value.Kind == unbottle.Null {
			b = append(b, "null"...)
		} else {
			b = s.columns[i].coder(b, value.Text)
		}
	}
	return append(b, '}')
}

func appendMessage(b []byte, message unbottle.Message) []byte {
	if b = appendField(b, "prefix", message.Prefix); utf8.Valid(message.Content) {
		return appendField(b, "content", string(message.Content))
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `,"content_base64":"`...), message.Content), '"')
}

func appendSchemaChange(b []byte, change unbottle.SchemaChange) []byte {
	b = appendField(appendField(appendField(b, "command", change.Command), "statement", change.Statement), "role", change.Role)
	return appendList(append(b, `,"effects":`...), change.Effects, appendEffect)
}

func appendEffect(b []byte, e unbottle.Effect) []byte {
	b = appendField(relay.AppendString(append(b, `{"kind":`...), string(e.Kind)), "table", e.Table.String())
	if e.Other != (unbottle.TableName{}) {
		b = appendField(b, "other", e.Other.String())
	}
	if e.Column != "" {
		b = appendField(b, "column", e.Column)
	}
	if e.Type != "" {
		b = appendField(b, "type", e.Type)
	}
	if e.From+e.To != "" { // an enum's label may be empty
		b = appendField(appendField(b, "from", e.From), "to", e.To)
	}
	if e.Value != nil {
		b = appendField(b, "value", *e.Value)
	}
	if len(e.Bounds) > 0 {
		b = appendList(append(b, `,"bounds":`...), e.Bounds, func(b []byte, level unbottle.PartitionBound) []byte {
			return append(appendField(appendList(append(b, `{"columns":`...), level.Columns, relay.AppendString), "bound", level.Bound), '}')
		})
	}
	return append(b, '}')
}

func appendNames(b []byte, names []unbottle.TableName) []byte {
	return appendList(b, names, func(b []byte, name unbottle.TableName) []byte { return relay.AppendString(b, name.String()) })
}

func appendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = append(b, '[')
	for i, item := range items {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendItem(b, item)
	}
	return append(b, ']')
}

// appendField adds to an object that has a field already.
func appendField(b []byte, name, text string) []byte {
	return relay.AppendString(append(append(append(b, `,"`...), name...), `":`...), text)
}
