// Package rowcodec turns rows of Postgres text into Avro and back. What is
// decoded is byte for byte the text that was encoded: a value relies on its
// Avro type only if it prints back the same, and otherwise its text travels in
// the record's exact map. docs/avro.md describes the format.
//
// The package does no I/O. Callers add the framing and the stamp, and read from
// Postgres with the settings that pgdial pins.
package rowcodec

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/hamba/avro/v2"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

const (
	// formatVersion is the version that is written. Any change to the schema that a
	// table gets needs a new one, and an entry in decoders beside the old.
	formatVersion = 1
	// maxColumns is Postgres's own limit.
	maxColumns = 1600

	exactField = "exact"
)

// Schema is an Avro schema.
type Schema struct {
	JSON string
	// Fingerprint is the CRC-64-AVRO of the Parsing Canonical Form.
	Fingerprint uint64
}

// shape is a schema's "unbottle" property. The rest of the schema follows from it.
type shape struct {
	Version      int           `json:"version"`
	Namespace    string        `json:"namespace"`
	Schema       string        `json:"schema"`
	Table        string        `json:"table"`
	FullIdentity bool          `json:"full_identity,omitempty"`
	Columns      []shapeColumn `json:"columns"`
}

type shapeColumn struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	OID      uint32 `json:"oid"`
	Modifier int32  `json:"modifier"`
	Key      bool   `json:"key,omitempty"`
}

func shapeOf(namespace string, table *unbottle.Table) shape {
	s := shape{formatVersion, namespace, table.Schema, table.Name, table.FullIdentity, []shapeColumn{}}
	for _, c := range table.Columns {
		s.Columns = append(s.Columns, shapeColumn(c))
	}
	return s
}

func (s shape) table() *unbottle.Table {
	table := &unbottle.Table{TableName: unbottle.TableName{Schema: s.Schema, Name: s.Table}, FullIdentity: s.FullIdentity}
	for _, c := range s.Columns {
		table.Columns = append(table.Columns, unbottle.Column(c))
	}
	return table
}

// key leaves out everything that may change while the key stays as it is.
func (s shape) key() shape {
	key := shape{Version: s.Version, Namespace: s.Namespace, Schema: s.Schema, Table: s.Table}
	for _, c := range s.Columns {
		if c.Key {
			key.Columns = append(key.Columns, c)
		}
	}
	return key
}

func (s shape) check() error {
	if err := wire.CheckNamespace(s.Namespace); err != nil {
		return err
	}
	if len(s.Columns) > maxColumns {
		return fmt.Errorf("it has %d columns, and the limit is %d", len(s.Columns), maxColumns)
	}
	names := []string{s.Schema, s.Table}
	seen := make(map[string]bool, len(s.Columns))
	for _, c := range s.Columns {
		if seen[c.Name] {
			return fmt.Errorf("it has two columns named %.70q", c.Name)
		}
		if !utf8.ValidString(c.Type) {
			return fmt.Errorf("the type name %.140q is not valid UTF-8: rename the type", c.Type)
		}
		seen[c.Name] = true
		names = append(names, c.Name)
	}
	for _, name := range names {
		if name == "" || !utf8.ValidString(name) {
			return fmt.Errorf("the name %.70q is empty or not valid UTF-8: rename it", name)
		}
	}
	return nil
}

// digestField names the field that brings the shape into the fingerprint, whose
// canonical form ignores properties and logical types.
func (s shape) digestField() string {
	b := binary.AppendVarint(nil, int64(s.Version))
	for _, name := range []string{s.Namespace, s.Schema, s.Table} {
		b = wire.AppendString(b, name)
	}
	b = appendBool(b, s.FullIdentity)
	for _, c := range s.Columns {
		b = wire.AppendString(wire.AppendString(b, c.Name), c.Type)
		b = binary.AppendVarint(binary.AppendVarint(b, int64(c.OID)), int64(c.Modifier))
		b = appendBool(b, c.Key)
	}
	digest := sha256.Sum256(b)
	return fmt.Sprintf("v_%x", digest[:8])
}

// A column is what encoding and decoding need to know about one.
type column struct {
	name  string
	field string // its name in Avro
	key   bool
	codec
}

func (s shape) compile() []column {
	columns := make([]column, len(s.Columns))
	for i, c := range s.Columns {
		columns[i] = column{c.Name, escapeName(c.Name), c.Key, codecFor(c.OID, c.Modifier)}
	}
	return columns
}

// keyField keeps a key's column clear of the key's exact map.
func (c *column) keyField() string {
	if c.field == exactField {
		return "_x65xact"
	}
	return c.field
}

func valueSchema(s shape, columns []column) (Schema, error) {
	stamp, err := avro.ParseWithCache(wire.StampSchema, "", &avro.SchemaCache{})
	b := builder{shape: s, err: err}
	fields := make([]*avro.Field, len(columns))
	for i, c := range columns {
		fields[i] = b.optional(c.field, c.schema)
	}
	row := b.record("Row", fields)
	if b.err != nil {
		return Schema{}, b.err
	}
	return b.finish("Change", []*avro.Field{
		b.field("stamp", stamp),
		b.field("op", textCodec.schema),
		b.field("key_change", boolCodec.schema),
		b.optional("before", row),
		b.optional("after", avro.NewRefSchema(row)),
		b.field("key_only", boolCodec.schema),
		b.field("unchanged", avro.NewArraySchema(textCodec.schema)),
	})
}

func keySchema(s shape) (Schema, error) {
	b := builder{shape: s.key()}
	var fields []*avro.Field
	for _, c := range b.shape.compile() {
		fields = append(fields, b.optional(c.keyField(), c.schema))
	}
	if len(fields) == 0 {
		return Schema{}, nil
	}
	return b.finish("Key", fields)
}

// A builder collects the errors of hamba/avro's constructors.
type builder struct {
	shape shape
	err   error
}

func (b *builder) field(name string, schema avro.Schema, opts ...avro.SchemaOption) *avro.Field {
	field, err := avro.NewField(name, schema, opts...)
	b.err = errors.Join(b.err, err)
	return field
}

func (b *builder) optional(name string, schema avro.Schema) *avro.Field {
	return b.field(name, nullable(schema), avro.WithDefault(nil))
}

func (b *builder) record(name string, fields []*avro.Field, opts ...avro.SchemaOption) *avro.RecordSchema {
	// Namespaces have no underscores, so these cannot make two of them equal.
	namespace := escapeName(strings.ReplaceAll(b.shape.Namespace, "-", "_")) +
		"." + escapeName(b.shape.Schema) + "." + escapeName(b.shape.Table)
	record, err := avro.NewRecordSchema(name, namespace, fields, opts...)
	b.err = errors.Join(b.err, err)
	return record
}

// finish adds what keys and values have in common.
func (b *builder) finish(name string, fields []*avro.Field) (Schema, error) {
	// The digest's type is a union because some converters refuse a bare null.
	fields = append(fields,
		b.field(exactField, avro.NewMapSchema(textCodec.schema)),
		b.optional(b.shape.digestField(), boolCodec.schema))
	record := b.record(name, fields, avro.WithProps(map[string]any{"unbottle": b.shape}))
	if b.err != nil {
		return Schema{}, b.err
	}
	text, err := json.Marshal(record)
	if err != nil {
		return Schema{}, err
	}
	return Schema{JSON: string(text), Fingerprint: fingerprint(record)}, nil
}

func nullable(schema avro.Schema) avro.Schema {
	union, _ := avro.NewUnionSchema([]avro.Schema{avro.NewNullSchema(), schema}) // fails only for a null or a union
	return union
}
