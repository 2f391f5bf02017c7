package rowcodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

const (
	// maxSchemaBytes is twice what 1,600 columns with the worst names take.
	maxSchemaBytes = 4 << 20
	// maxPooledText keeps one huge row from pinning its memory.
	maxPooledText = 1 << 20
)

// Decoder reads the records of one value schema. It is safe for concurrent use.
type Decoder struct {
	table       *unbottle.Table
	columns     []column
	byField     map[string]int
	fingerprint uint64
}

// Decoded is a record's body. A row that it does not have is zero. The rows
// share no memory with the record.
type Decoded struct {
	Op            Op
	KeyChange     bool
	Before, After unbottle.Row
}

// NewDecoder compiles a decoder from a value schema that it does not trust. Its
// errors wrap wire.ErrMalformed or wire.ErrNewerFormat.
func NewDecoder(schemaJSON string) (*Decoder, error) {
	d, err := newDecoder(schemaJSON)
	if err != nil && !errors.Is(err, wire.ErrNewerFormat) {
		err = fmt.Errorf("%w: not the schema of a table's rows: %w", wire.ErrMalformed, err)
	}
	return d, err
}

// decoders holds a compiler for each version of the schemas that was ever written.
var decoders = map[int]func(schemaJSON string) (*Decoder, error){1: newDecoderV1}

// newDecoder reads only the version, since all else may differ between versions.
func newDecoder(schemaJSON string) (*Decoder, error) {
	if len(schemaJSON) > maxSchemaBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(schemaJSON), maxSchemaBytes)
	}
	var given struct {
		Unbottle struct{ Version int }
	}
	if err := json.Unmarshal([]byte(schemaJSON), &given); err != nil {
		return nil, err
	}
	version := given.Unbottle.Version
	switch {
	case version < 1:
		return nil, errors.New("it has no format version")
	case decoders[version] == nil:
		return nil, fmt.Errorf("the schema has version %d, so it was %w", version, wire.ErrNewerFormat)
	}
	return decoders[version](schemaJSON)
}

// newDecoderV1 never interprets the Avro types that it is given. It builds the
// schema again from the shape, and accepts the input only if that is the same.
func newDecoderV1(schemaJSON string) (*Decoder, error) {
	var given struct {
		Shape shape `json:"unbottle"`
	}
	if err := json.Unmarshal([]byte(schemaJSON), &given); err != nil {
		return nil, err
	}
	s := given.Shape
	if err := s.check(); err != nil {
		return nil, err
	}
	d := &Decoder{table: s.table(), columns: s.compile(), byField: make(map[string]int, len(s.Columns))}
	schema, err := valueSchema(s, d.columns)
	if err != nil {
		return nil, err
	}
	if !sameJSON(schema.JSON, schemaJSON) {
		return nil, errors.New("its fields do not match the table that it describes")
	}
	d.fingerprint = schema.Fingerprint
	for i, c := range d.columns {
		d.byField[c.field] = i
	}
	return d, nil
}

// sameJSON overlooks spacing, escapes and the order of members.
func sameJSON(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

// Table returns the table that the encoder was given, which all rows share.
func (d *Decoder) Table() *unbottle.Table { return d.table }

// Fingerprint returns the schema's fingerprint.
func (d *Decoder) Fingerprint() uint64 { return d.fingerprint }

// Decode reads every field after the stamp. An Update with no old row gets one
// that has the new row's key. Errors wrap wire.ErrMalformed.
func (d *Decoder) Decode(body []byte) (Decoded, error) {
	s := scratchPool.Get().(*scratch)
	s.r, s.text, s.before, s.after = wire.NewReader(body), s.text[:0], s.before.emptied(), s.after.emptied()
	decoded, err := d.decode(s)
	if cap(s.text) <= maxPooledText {
		s.r = wire.Reader{}
		scratchPool.Put(s)
	}
	if err != nil {
		return Decoded{}, fmt.Errorf("%w: a change of table %s: %w", wire.ErrMalformed, d.table.TableName, err)
	}
	return decoded, nil
}

// scratch holds a record while it is read, so that its values can then be
// allocated all at once.
type scratch struct {
	r             wire.Reader
	text          []byte
	before, after scratchRow
}

type scratchRow struct {
	exists bool
	cells  []span
}

func (r scratchRow) emptied() scratchRow { return scratchRow{cells: r.cells[:0]} }

// A span is a value whose text is in scratch.text.
type span struct {
	kind       unbottle.Kind
	start, end int
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func (d *Decoder) decode(s *scratch) (Decoded, error) {
	r := &s.r
	op, keyChange := r.Bytes(), readBool(r)
	d.readRow(s, &s.before)
	d.readRow(s, &s.after)
	if keyOnly := readBool(r); keyOnly {
		d.keepKey(&s.before)
	}
	d.readUnchanged(s)
	d.readExact(s)
	switch digest := r.Long(); {
	case r.Err() != nil || len(op) != 1 || digest != 0:
		return Decoded{}, errors.New("it is cut short, or does not fit its schema")
	case len(r.Rest()) > 0:
		return Decoded{}, fmt.Errorf("%d bytes follow its end", len(r.Rest()))
	}
	decoded := Decoded{Op: Op(op[0]), KeyChange: keyChange}
	if err := checkRows(decoded.Op, s.before.exists, s.after.exists); err != nil {
		return Decoded{}, err
	}

	if decoded.Op == Update && !s.before.exists {
		s.before = scratchRow{exists: true, cells: append(s.before.cells, s.after.cells...)}
		d.keepKey(&s.before)
	}
	text, split := string(s.text), len(s.before.cells)
	values := make([]unbottle.Value, split+len(s.after.cells))
	decoded.Before = s.before.row(d.table, slices.Clip(values[:split]), text)
	decoded.After = s.after.row(d.table, values[split:], text)
	return decoded, nil
}

func (r *scratchRow) row(table *unbottle.Table, values []unbottle.Value, text string) unbottle.Row {
	if !r.exists {
		return unbottle.Row{}
	}
	for i, cell := range r.cells {
		values[i] = unbottle.Value{Kind: cell.kind, Text: text[cell.start:cell.end]}
	}
	return unbottle.NewRow(table, values)
}

func (d *Decoder) readRow(s *scratch, row *scratchRow) {
	if row.exists = readBranch(&s.r); !row.exists {
		return
	}
	for i := 0; i < len(d.columns) && s.r.Err() == nil; i++ {
		cell := span{kind: unbottle.Null}
		if readBranch(&s.r) {
			start := len(s.text)
			s.text = d.columns[i].decode(s.text, &s.r)
			cell = span{unbottle.Present, start, len(s.text)}
		}
		row.cells = append(row.cells, cell)
	}
}

// keepKey makes the columns outside the key absent.
func (d *Decoder) keepKey(row *scratchRow) {
	for i := range row.cells {
		if !d.columns[i].key {
			row.cells[i] = span{}
		}
	}
}

func (d *Decoder) readUnchanged(s *scratch) {
	for n := s.r.Block(); n > 0; n = s.r.Block() {
		for range n {
			cell := d.find(&s.after, s.r.Bytes())
			if cell == nil || cell.kind != unbottle.Null {
				s.r.Fail()
				return
			}
			*cell = span{}
		}
	}
}

func (d *Decoder) readExact(s *scratch) {
	for n := s.r.Block(); n > 0; n = s.r.Block() {
		for range n {
			var cell *span
			path := s.r.Bytes()
			if field, ok := bytes.CutPrefix(path, []byte(afterPath)); ok {
				cell = d.find(&s.after, field)
			} else if field, ok := bytes.CutPrefix(path, []byte(beforePath)); ok {
				cell = d.find(&s.before, field)
			}
			if cell == nil || cell.kind == unbottle.Absent {
				s.r.Fail()
				return
			}
			start := len(s.text)
			s.text = decodeText(s.text, &s.r)
			*cell = span{unbottle.Present, start, len(s.text)}
		}
	}
}

// find returns a row's cell by the name of its field, or nil.
func (d *Decoder) find(row *scratchRow, field []byte) *span {
	if i, ok := d.byField[string(field)]; ok && i < len(row.cells) {
		return &row.cells[i]
	}
	return nil
}
