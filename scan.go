package unbottle

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/suggest"
)

// Scan reads a column into what dest points to, which may be anything that pgx
// scans into: Go's basic types, time.Time (in UTC), pgtype.Numeric or a string
// for exact numbers, [16]byte for a uuid, a struct or map for JSON, a slice for
// an array, or a sql.Scanner. A column that may be NULL needs a pointer, or
// another type that can hold NULL.
//
// If the row does not carry the column, the error is [ErrNotSent] or [ErrNoColumn],
// which are both [ErrAbsent]. Only a *Value takes an absent column.
func (r Row) Scan(column string, dest any) error {
	if v := reflect.ValueOf(dest); v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("cannot scan column %q into %T: pass a pointer that is not nil", column, dest)
	}
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	return r.scan(types, column, dest)
}

// ScanStruct reads columns into the exported fields of the struct that dest
// points to, as [Row.Scan] does. A field takes the column that its `db` tag
// names, or else the one with its own name, ignoring case and underscores. The
// tag "-" skips a field, the fields of an embedded struct count as the outer
// one's, and columns with no field are ignored.
//
// An absent column is an error. Tag a field as in `db:"body,keep"`, and it is left as
// it is where the error would be [ErrNotSent]. So scanning an update into the stored
// struct keeps the large values that it left alone, and a renamed column is still an error.
//
// A field that is tagged "optional", or is a [Value] without "keep", also puts up with a
// column that the table does not have. That hides a rename, so prefer "keep".
func (r Row) ScanStruct(dest any) error {
	v := reflect.ValueOf(dest)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("cannot scan a row into %T: pass a pointer to a struct", dest)
	}
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	for _, field := range fieldsOf(v.Elem().Type()) {
		column := r.columnFor(field)
		if (field.optional || field.keep) && r.Value(column).Kind == Absent {
			if !field.optional && !r.has(column) {
				return r.absent(column)
			}
			continue
		}
		if err := r.scan(types, column, v.Elem().FieldByIndex(field.index).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

func (r Row) scan(types *pgtype.Map, name string, dest any) error {
	value := r.Value(name)
	if raw, ok := dest.(*Value); ok {
		*raw = value
		return nil
	}
	if value.Kind == Absent {
		return r.absent(name)
	}
	var text []byte // nil is NULL
	if value.Kind == Present {
		text = []byte(value.Text)
	}
	column := r.table.Columns[r.table.ColumnIndex(name)]
	if err := types.Scan(scanOID(types, column, dest), pgtype.TextFormatCode, text, dest); err != nil {
		return fmt.Errorf("scan column %q of %s, of type %s, into %T: %w", name, r.table, column.Type, dest, err)
	}
	return nil
}

func (r Row) absent(name string) error {
	if r.IsZero() {
		return fmt.Errorf("%w: there is no row to read %q from, as before an insert or after a delete", ErrAbsent, name)
	}
	if r.has(name) {
		return fmt.Errorf("%w: this change does not carry %q of %s, being an old row's key or an update that left "+
			"a large value alone; with REPLICA IDENTITY FULL it would", ErrNotSent, name, r.table)
	}
	var names []string
	for _, column := range r.table.Columns {
		names = append(names, column.Name)
	}
	return fmt.Errorf("%w: %s has no column %q%s", ErrNoColumn, r.table, name, suggest.Near(name, names))
}

// scanOID picks the type to read a column as. One that pgx does not know, such
// as an enum, is read as text.
func scanOID(types *pgtype.Map, column Column, dest any) uint32 {
	if _, known := types.TypeForOID(column.OID); known {
		return column.OID
	}
	if !strings.HasSuffix(column.Type, "[]") {
		return pgtype.TextOID
	}
	if guess, ok := types.TypeForValue(dest); ok {
		return guess.OID
	}
	return pgtype.TextArrayOID
}

// typeMaps is a pool because a pgtype.Map is not safe for concurrent use.
var typeMaps = sync.Pool{New: func() any {
	types := pgtype.NewMap()
	register := func(name string, oid, arrayOID uint32, codec pgtype.Codec) *pgtype.Type {
		t := &pgtype.Type{Name: name, OID: oid, Codec: codec}
		types.RegisterType(t)
		types.RegisterType(&pgtype.Type{Name: "_" + name, OID: arrayOID, Codec: &pgtype.ArrayCodec{ElementType: t}})
		return t
	}
	instant := register("timestamptz", pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, &pgtype.TimestamptzCodec{ScanLocation: time.UTC})
	span := register("tstzrange", pgtype.TstzrangeOID, pgtype.TstzrangeArrayOID, &pgtype.RangeCodec{ElementType: instant})
	register("tstzmultirange", pgtype.TstzmultirangeOID, pgtype.TstzmultirangeArrayOID, &pgtype.MultirangeCodec{ElementType: span})
	return types
}}

type structField struct {
	index                  []int
	name                   string
	tagged, optional, keep bool
}

var structFields sync.Map // reflect.Type to []structField

func fieldsOf(t reflect.Type) []structField {
	if known, ok := structFields.Load(t); ok {
		return known.([]structField)
	}
	var fields []structField
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("db"), ",")
		switch {
		case name == "-":
		case name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			for _, inner := range fieldsOf(field.Type) {
				inner.index = slices.Concat(field.Index, inner.index)
				fields = append(fields, inner)
			}
		case field.IsExported():
			options := strings.Split(options, ",")
			f := structField{field.Index, name, name != "", slices.Contains(options, "optional"), slices.Contains(options, "keep")}
			if !f.tagged {
				f.name = field.Name
			}
			fields = append(fields, f)
		}
	}
	structFields.Store(t, fields)
	return fields
}

// columnFor returns the name of a field's column, which may not exist.
func (r Row) columnFor(field structField) string {
	if !field.tagged && !r.IsZero() {
		for _, column := range r.table.Columns {
			if alike(column.Name, field.name) {
				return column.Name
			}
		}
	}
	return field.name
}

// alike compares names, ignoring case and underscores.
func alike(a, b string) bool {
	for {
		a, b = strings.TrimLeft(a, "_"), strings.TrimLeft(b, "_")
		_, n := utf8.DecodeRuneInString(a)
		_, m := utf8.DecodeRuneInString(b)
		if n == 0 || m == 0 || !strings.EqualFold(a[:n], b[:m]) {
			return n == 0 && m == 0
		}
		a, b = a[n:], b[m:]
	}
}
