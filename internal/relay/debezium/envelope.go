package debezium

// Writing and reading back the keys and values of records.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/retry"
)

// version is each value's source.version.
const version = "unbottle-1"

// payloadStart cannot occur within a schema, whose strings have their quotes escaped.
const payloadStart = `,"payload":`

const sourceSchema = `{"type":"struct","fields":[` +
	`{"type":"string","optional":false,"field":"version"},{"type":"string","optional":false,"field":"connector"},` +
	`{"type":"string","optional":false,"field":"name"},{"type":"string","optional":false,"field":"db"},` +
	`{"type":"string","optional":false,"field":"schema"},{"type":"string","optional":false,"field":"table"},` +
	`{"type":"int64","optional":false,"field":"ts_ms"},{"type":"string","optional":true,"field":"snapshot"},` +
	`{"type":"int64","optional":true,"field":"txId"},{"type":"int64","optional":true,"field":"lsn"}` +
	`],"optional":false,"name":"io.debezium.connector.postgresql.Source","field":"source"}`

// A layout is the fields of a key or a row.
type layout struct {
	fields []field
	json   []byte
	forms  []form
}

func newLayout(fields []field) *layout {
	l := &layout{fields: fields}
	l.json, _ = json.Marshal(fields) // which has only strings and numbers
	for _, f := range fields {
		l.forms = append(l.forms, f.form())
	}
	return l
}

// An object is a key or a row. Its payload is empty if there is none.
type object struct {
	layout  *layout
	payload []byte
}

func (o object) exists() bool { return len(o.payload) > 0 }

func (o object) equal(p object) bool {
	return bytes.Equal(o.payload, p.payload) && bytes.Equal(o.layout.json, p.layout.json)
}

// A shape is one version of a table, as it is written.
type shape struct {
	table    *unbottle.Table
	key, row *layout
	// These are the places of their fields among the table's columns.
	keyColumns, rowColumns []int
}

func newShape(table *unbottle.Table, asText []string) *shape {
	s := &shape{table: table}
	var key, row []field
	for i, column := range table.Columns {
		f := fieldOf(column, slices.Contains(asText, column.Name))
		if column.Key {
			key, s.keyColumns = append(key, f), append(s.keyColumns, i)
		}
		row, s.rowColumns = append(row, f), append(s.rowColumns, i)
	}
	s.key, s.row = newLayout(key), newLayout(row)
	return s
}

func (s *shape) encode(values []unbottle.Value) (key, row object, err error) {
	if len(s.keyColumns) == 0 {
		return key, row, retry.Permanentf("%w, then %w", errNoKey(s.table), relay.ErrNeedsSnapshot)
	}
	if len(values) == 0 || slices.ContainsFunc(values, func(v unbottle.Value) bool { return v.Kind == unbottle.Absent }) {
		return key, row, retry.Permanentf("%s: the source did not send the whole old row: run `%s` there (and on its partitions, if any), then %w",
			s.describe(values), alterIdentity(s.table), relay.ErrNeedsSnapshot)
	}
	if key, err = s.encodeColumns(s.key, s.keyColumns, values); err == nil {
		row, err = s.encodeColumns(s.row, s.rowColumns, values)
	}
	return key, row, err
}

func errNoKey(table *unbottle.Table) error {
	return fmt.Errorf("table %s has no key, which compaction and a sink's deletes need: "+
		"leave it out with --exclude, or give it a primary key that is not deferrable", table.TableName)
}

func alterIdentity(table *unbottle.Table) string {
	return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", table.TableName)
}

func (s *shape) encodeColumns(l *layout, columns []int, values []unbottle.Value) (object, error) {
	size := 1
	for i, column := range columns {
		size += len(l.fields[i].Field) + len(values[column].Text) + 8
	}
	payload := append(make([]byte, 0, size), '{')
	for i, column := range columns {
		payload = append(relay.AppendString(payload, l.fields[i].Field), ':')
		var fits bool
		if value := values[column]; value.Kind == unbottle.Null {
			payload = append(payload, "null"...)
		} else if payload, fits = l.forms[i].encode(payload, value.Text); !fits {
			c := s.table.Columns[column]
			// A column's name is quoted as a table's is.
			name := strings.TrimPrefix(unbottle.TableName{Schema: "s", Name: c.Name}.String(), "s.")
			return object{}, retry.Permanentf("%s: column %s has %.40q, which Debezium's form of its type cannot hold: "+
				"start the relay with --as-text %s.%[2]s to send the column as strings", s.describe(values), name, value.Text, s.table.TableName)
		}
		payload = append(payload, ',')
	}
	payload[len(payload)-1] = '}'
	return object{l, payload}, nil
}

// describe names a row in an error.
func (s *shape) describe(values []unbottle.Value) string {
	var parts []string
	for _, i := range s.keyColumns {
		if i < len(values) {
			parts = append(parts, fmt.Sprintf("%q:%.100q", s.table.Columns[i].Name, values[i].Text))
		}
	}
	return fmt.Sprintf("table %s, key {%s}", s.table.TableName, strings.Join(parts, ","))
}

// valuesOf reads a row that may have been written in another shape. Columns that it lacks are NULL.
func (s *shape) valuesOf(row object) ([]unbottle.Value, error) {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(row.payload, &raw); err != nil {
		return nil, err
	}
	values := slices.Repeat([]unbottle.Value{{Kind: unbottle.Null}}, len(s.table.Columns))
	for i, f := range row.layout.fields {
		if at, value := s.table.ColumnIndex(f.Field), raw[f.Field]; at >= 0 && value != nil && string(value) != "null" {
			text, err := row.layout.forms[i].decode(value)
			if err != nil {
				return nil, err
			}
			values[at] = unbottle.Value{Kind: unbottle.Present, Text: text}
		}
	}
	return values, nil
}

func (c Config) newTopic(name string, table unbottle.TableName) *topic {
	source := []byte(`{"version":"` + version + `","connector":"postgresql"`)
	for _, pair := range [][2]string{{"name", c.Prefix}, {"db", c.Namespace}, {"schema", table.Schema}, {"table", table.Name}} {
		source = relay.AppendString(append(source, `,"`+pair[0]+`":`...), pair[1])
	}
	return &topic{name: name, table: table, schemaName: strings.ReplaceAll(name, "-", "_"), source: source}
}

func (t *topic) appendStruct(dst []byte, l *layout, optional bool, suffix string) []byte {
	dst = append(append(dst, `{"type":"struct","fields":`...), l.json...)
	dst = strconv.AppendBool(append(dst, `,"optional":`...), optional)
	return append(append(append(dst, `,"name":"`...), t.schemaName...), suffix...)
}

func (t *topic) key(key object) []byte {
	dst := make([]byte, 0, len(key.layout.json)+len(t.name)+len(key.payload)+100)
	dst = t.appendStruct(append(dst, `{"schema":`...), key.layout, false, `.Key"}`+payloadStart)
	return append(append(dst, key.payload...), '}')
}

// value gives each row the schema that it was written with, so the two differ after a migration.
func (t *topic) value(txn *unbottle.Transaction, op byte, before, after object) []byte {
	if !before.exists() {
		before = object{after.layout, []byte("null")}
	} else if !after.exists() {
		after = object{before.layout, []byte("null")}
	}
	dst := make([]byte, 0, len(before.layout.json)+len(after.layout.json)+len(before.payload)+len(after.payload)+
		len(sourceSchema)+len(t.source)+3*len(t.name)+600)
	dst = append(dst, `{"schema":{"type":"struct","fields":[`...)
	dst = t.appendStruct(dst, before.layout, true, `.Value","field":"before"},`)
	dst = t.appendStruct(dst, after.layout, true, `.Value","field":"after"},`+sourceSchema)
	dst = append(dst, `,{"type":"string","optional":false,"field":"op"},{"type":"int64","optional":true,"field":"ts_ms"}],"optional":false,"name":"`...)
	dst = append(append(dst, t.schemaName...), `.Envelope","version":1}`+payloadStart...)

	dst = append(append(dst, `{"before":`...), before.payload...)
	dst = append(append(dst, `,"after":`...), after.payload...)
	dst = append(append(dst, `,"source":`...), t.source...)
	dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), txn.Time.UnixMilli(), 10)
	if isSnapshot(txn) {
		dst = append(dst, `,"snapshot":"true","txId":null`...)
	} else {
		dst = strconv.AppendUint(append(dst, `,"snapshot":"false","txId":`...), uint64(txn.XID), 10)
	}
	dst = strconv.AppendInt(append(dst, `,"lsn":`...), int64(txn.LSN), 10)
	dst = append(append(dst, `},"op":"`...), op)
	dst = strconv.AppendInt(append(dst, `","ts_ms":`...), txn.Time.UnixMilli(), 10)
	return append(dst, "}}"...)
}

func isSnapshot(txn *unbottle.Transaction) bool { return txn.XID == 0 }

var errForeign = errors.New("it has a record that this release of the relay did not write")

// A reader reads records back. It has the layouts by the text of their schemas.
type reader map[string]*layout

// read returns a record's key and the row that it leaves there, if any.
func (r reader) read(recordKey, recordValue []byte) (key, row object, err error) {
	if key, err = r.split(recordKey, false); err != nil || recordValue == nil {
		return key, row, err
	}
	if row, err = r.split(recordValue, true); err != nil {
		return key, row, err
	}
	var envelope struct {
		After  *json.RawMessage
		Source struct{ Version string }
	}
	if json.Unmarshal(row.payload, &envelope) != nil || envelope.Source.Version != version {
		return key, row, errForeign
	}
	if envelope.After == nil {
		return key, object{}, nil
	}
	return key, object{row.layout, *envelope.After}, nil
}

// split gives an envelope the layout of its "after".
func (r reader) split(data []byte, isEnvelope bool) (object, error) {
	schema, payload, found := bytes.Cut(data, []byte(payloadStart))
	if !found || len(payload) < len("{}}") {
		return object{}, errForeign
	}
	if r[string(schema)] == nil {
		var parsed struct {
			Schema struct{ Fields json.RawMessage }
		}
		var parts []struct{ Fields json.RawMessage }
		var fields []field
		if json.Unmarshal([]byte(string(schema)+"}"), &parsed) != nil {
			return object{}, errForeign
		}
		if isEnvelope && json.Unmarshal(parsed.Schema.Fields, &parts) == nil && len(parts) > 1 {
			parsed.Schema = parts[1]
		}
		if json.Unmarshal(parsed.Schema.Fields, &fields) != nil {
			return object{}, errForeign
		}
		r[string(schema)] = newLayout(fields)
	}
	return object{r[string(schema)], payload[:len(payload)-1]}, nil
}
