package rowcodec

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// In cells, these stand for the kinds that have no text. No value has a NUL.
const (
	null   = "\x00null"
	absent = "\x00absent"
)

func cells(texts ...string) []pgtext.Cell {
	row := make([]pgtext.Cell, len(texts))
	for i, text := range texts {
		switch text {
		case null:
			row[i].Kind = unbottle.Null
		case absent:
		default:
			row[i] = pgtext.Cell{Kind: unbottle.Present, Text: []byte(text)}
		}
	}
	return row
}

// texts is the inverse of cells, and nil for no row.
func texts(row unbottle.Row) []string {
	if row.IsZero() {
		return nil
	}
	all := []string{}
	for _, v := range row.Values() {
		all = append(all, [...]string{absent, null, ""}[v.Kind]+v.Text)
	}
	return all
}

func numeric(precision, scale int32) int32 { return precision<<16 | scale&0x7FF + 4 }

func col(name, typeName string, oid uint32) unbottle.Column {
	return unbottle.Column{Name: name, Type: typeName, OID: oid, Modifier: -1}
}

func keyed(c unbottle.Column) unbottle.Column {
	c.Key = true
	return c
}

func tableOf(name string, columns ...unbottle.Column) *unbottle.Table {
	return &unbottle.Table{TableName: unbottle.TableName{Schema: "public", Name: name}, Columns: columns}
}

func orders() *unbottle.Table {
	return tableOf("orders",
		keyed(col("id", "bigint", pgtype.Int8OID)),
		unbottle.Column{Name: "price", Type: "numeric(10,2)", OID: pgtype.NumericOID, Modifier: numeric(10, 2)},
		col("note", "text", pgtype.TextOID))
}

func compile(t testing.TB, table *unbottle.Table) (*Encoder, *Decoder) {
	t.Helper()
	e, err := NewEncoder("my-shop", table)
	if err != nil {
		t.Fatal(err)
	}
	d, err := NewDecoder(e.ValueSchema().JSON)
	if err != nil {
		t.Fatal(err)
	}
	return e, d
}

func encode(t testing.TB, e *Encoder, c Change) []byte {
	t.Helper()
	body, err := e.AppendBody(nil, &c)
	if err != nil {
		t.Fatal(err)
	}
	return body
}

// checkDecoded compares a decoded body with the change that it was made from.
func checkDecoded(t testing.TB, d *Decoder, body []byte, c Change) {
	t.Helper()
	got, err := d.Decode(body)
	if err != nil {
		t.Fatalf("%v\nchange: %+v", err, c)
	}
	before, keyOnly := c.Before, c.KeyOnly
	if c.Op == Update && before == nil {
		before, keyOnly = c.After, true
	}
	want := func(row []pgtext.Cell, keyOnly bool) []string {
		if row == nil {
			return nil
		}
		values := make([]unbottle.Value, len(row))
		for i, cell := range row {
			if !keyOnly || d.Table().Columns[i].Key {
				values[i] = unbottle.Value{Kind: cell.Kind, Text: string(cell.Text)}
			}
		}
		return texts(unbottle.NewRow(d.Table(), values))
	}
	if got.Op != c.Op || got.KeyChange != c.KeyChange {
		t.Fatalf("got op %c and key change %t, want %c and %t", got.Op, got.KeyChange, c.Op, c.KeyChange)
	}
	checkRow(t, "old", got.Before, want(before, keyOnly))
	checkRow(t, "new", got.After, want(c.After, false))
}

func checkRow(t testing.TB, which string, row unbottle.Row, want []string) {
	t.Helper()
	if got := texts(row); !slices.Equal(got, want) || (got == nil) != (want == nil) {
		t.Fatalf("%s row:\n got %#v\nwant %#v", which, got, want)
	}
}

// A sample is a table and changes to it. The samples are the golden bytes, which
// test/java reads too, and the fuzzers' seeds.
type sample struct {
	name    string
	table   *unbottle.Table
	changes []Change
}

func samples() []sample {
	everyType := tableOf("every_type",
		keyed(col("id", "integer", pgtype.Int4OID)),
		col("flag", "boolean", pgtype.BoolOID),
		col("small", "smallint", pgtype.Int2OID),
		col("big", "bigint", pgtype.Int8OID),
		col("real", "real", pgtype.Float4OID),
		col("double", "double precision", pgtype.Float8OID),
		unbottle.Column{Name: "price", Type: "numeric(38,2)", OID: pgtype.NumericOID, Modifier: numeric(38, 2)},
		col("free", "numeric", pgtype.NumericOID),
		col("text", "text", pgtype.TextOID),
		col("raw", "bytea", pgtype.ByteaOID),
		col("uuid", "uuid", pgtype.UUIDOID),
		col("day", "date", pgtype.DateOID),
		col("clock", "time without time zone", pgtype.TimeOID),
		col("local", "timestamp without time zone", pgtype.TimestampOID),
		col("instant", "timestamp with time zone", pgtype.TimestamptzOID),
		col("ints", "integer[]", pgtype.Int4ArrayOID),
		col("texts", "text[]", pgtype.TextArrayOID),
		col("mood", "public.mood", 0))
	everyType.FullIdentity = true
	ordinary := cells("1", "t", "-32768", "9223372036854775807", "0.1", "1.5e-07", "-999999999999999999999999999999999999.99",
		"1.000", "café", `\x00ff`, "00112233-4455-6677-8899-aabbccddeeff", "0044-03-15 BC", "23:59:59.999999",
		"1969-12-31 23:59:59.5", "2024-02-29 12:00:00.000001+00", "{1,NULL,-3}", `{plain,"a \"b\"","","NULL",NULL}`, "so so")
	awkward := cells("1", "f", null, null, "NaN", "9.999999999999999e+22", "NaN", "Infinity", "", `\x`, null, "infinity", "24:00:00",
		"294276-12-31 23:59:59.999999", "-infinity", "[0:1]={7,8}", "{{a},{b}}", "")

	oddNames := tableOf("string",
		keyed(col("exact", "date", pgtype.DateOID)),
		keyed(col("1st", "integer", pgtype.Int4OID)),
		col("a b", "text", pgtype.TextOID),
		col("a_x20b", "text", pgtype.TextOID),
		col("é", "text", pgtype.TextOID))
	oddNames.Schema = "record"

	return []sample{
		{"orders", orders(), []Change{
			{Op: Read, After: cells("1", "9.99", "first")},
			{Op: Create, After: cells("2", "1.28", null)},
			{Op: Update, After: cells("1", "-1.28", absent)},
			{Op: Delete, KeyChange: true, KeyOnly: true, Before: cells("1", null, null)},
			{Op: Create, KeyChange: true, After: cells("3", "NaN", absent)},
			{Op: Truncate},
		}},
		{"every_type", everyType, []Change{{Op: Create, After: ordinary}, {Op: Update, Before: awkward, After: awkward}}},
		{"odd_names", oddNames, []Change{{Op: Update, After: cells("infinity", "1", "space", "escape", absent)}}},
		{"no_columns", tableOf("record"), []Change{{Op: Create, After: cells()}}},
	}
}
