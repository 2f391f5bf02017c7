package rowcodec

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hamba/avro/v2"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

func TestFingerprintsFollowTheMetadata(t *testing.T) {
	base, _ := compile(t, orders())
	for name, test := range map[string]struct {
		alter      func(*unbottle.Table)
		changesKey bool
	}{
		"schema":        {func(o *unbottle.Table) { o.Schema = "other" }, true},
		"table":         {func(o *unbottle.Table) { o.Name = "other" }, true},
		"key's type":    {func(o *unbottle.Table) { o.Columns[0].OID = pgtype.TimestampOID }, true},
		"key's columns": {func(o *unbottle.Table) { o.Columns[1].Key = true }, true},
		"identity":      {func(o *unbottle.Table) { o.FullIdentity = true }, false},
		"scale":         {func(o *unbottle.Table) { o.Columns[1].Modifier = numeric(10, 4) }, false},
		"type's name":   {func(o *unbottle.Table) { o.Columns[2].Type = "public.remark" }, false},
		"type's OID":    {func(o *unbottle.Table) { o.Columns[2].OID = pgtype.JSONOID }, false},
		"column's name": {func(o *unbottle.Table) { o.Columns[2].Name = "remark" }, false},
		"order":         {func(o *unbottle.Table) { slices.Reverse(o.Columns) }, false},
		"dropped":       {func(o *unbottle.Table) { o.Columns = o.Columns[:1] }, false},
	} {
		table := orders()
		test.alter(table)
		e, d := compile(t, table)
		if e.ValueSchema().Fingerprint == base.ValueSchema().Fingerprint {
			t.Errorf("%s: the value's fingerprint stayed the same", name)
		}
		if test.changesKey && e.KeySchema().Fingerprint == base.KeySchema().Fingerprint {
			t.Errorf("%s: the key's fingerprint stayed the same", name)
		}
		if !test.changesKey && e.KeySchema() != base.KeySchema() {
			t.Errorf("%s: the key's schema changed", name)
		}
		if !reflect.DeepEqual(d.Table(), table) || d.Fingerprint() != e.ValueSchema().Fingerprint {
			t.Errorf("%s: the decoder has table %+v and fingerprint %x", name, d.Table(), d.Fingerprint())
		}
	}
	other, err := NewEncoder("myshop", orders())
	if err != nil {
		t.Fatal(err)
	}
	if other.ValueSchema().Fingerprint == base.ValueSchema().Fingerprint || other.KeySchema().Fingerprint == base.KeySchema().Fingerprint {
		t.Error("two namespaces share a fingerprint")
	}
}

func TestNumericsThatAvroCannotDescribeAreStrings(t *testing.T) {
	for modifier, want := range map[int32]avro.Type{
		numeric(1, 0): avro.Bytes, numeric(38, 38): avro.Bytes,
		-1: avro.String, numeric(39, 0): avro.String, numeric(3, -2): avro.String, numeric(2, 6): avro.String,
	} {
		if got := codecFor(pgtype.NumericOID, modifier).schema.Type(); got != want {
			t.Errorf("modifier %#x: got %s, want %s", modifier, got, want)
		}
	}
}

func TestEscapedNames(t *testing.T) {
	for name, want := range map[string]string{
		"Order_2": "Order_2", "pos_x": "pos_x", "_": "_", "1st": "_x31st", "a b": "a_x20b", "a_x20b": "a_x5Fx20b", "é": "_xC3_xA9",
	} {
		if got := escapeName(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}

	// Try every short name made of what escapes are made of.
	legal := regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	taken := map[string]string{}
	var try func(name string)
	try = func(name string) {
		escaped := escapeName(name)
		if other, ok := taken[escaped]; ok || !legal.MatchString(escaped) {
			t.Fatalf("%q became %q, which is illegal or also stands for %q", name, escaped, other)
		}
		taken[escaped] = name
		for _, c := range "_x20 " {
			if len(name) < 7 {
				try(name + string(c))
			}
		}
	}
	try("_")
	try(" ")
	try("2")
}

func TestTablesThatCannotBeDescribed(t *testing.T) {
	text := col("a", "text", pgtype.TextOID)
	for want, table := range map[string]*unbottle.Table{
		`two columns named "a"`:       tableOf("t", text, text),
		`"caf\xe9" is empty or not`:   tableOf("t", col("caf\xe9", "text", pgtype.TextOID)),
		`"\xff" is empty or not`:      tableOf("\xff", text),
		`type name "\xff" is not`:     tableOf("t", col("a", "\xff", 0)),
		"1601 columns, and the limit": tableOf("t", make([]unbottle.Column, maxColumns+1)...),
	} {
		if _, err := NewEncoder("shop", table); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestWidestTableWithWorstNames(t *testing.T) {
	table := tableOf("wide")
	var row []pgtext.Cell
	for i := range maxColumns {
		name := fmt.Sprintf("%s%04d", strings.Repeat("\x01", 59), i)
		table.Columns = append(table.Columns, keyed(col(name, name+"."+name, pgtype.TimestampArrayOID)))
		row = append(row, cells([...]string{"{infinity}", "{}", null}[i%3])...)
	}
	e, d := compile(t, table)
	if size := len(e.ValueSchema().JSON); size > maxSchemaBytes*2/3 {
		t.Errorf("the schema's %d bytes are close to the limit", size)
	}
	c := Change{Op: Update, Before: row, After: row}
	checkDecoded(t, d, encode(t, e, c), c)
}

func TestForeignSchemasAreRefused(t *testing.T) {
	e, _ := compile(t, orders())
	edited := func(old, with string) string { return strings.Replace(e.ValueSchema().JSON, old, with, 1) }
	for name, schema := range map[string]string{
		"empty":         "",
		"not ours":      `"long"`,
		"no metadata":   wire.StampSchema,
		"a key's":       e.KeySchema().JSON,
		"another type":  edited(`["null","long"]`, `["null","int"]`),
		"another scale": edited(`"scale":2`, `"scale":3`),
		"other columns": edited(`"key":true`, `"key":false`),
		"deep":          strings.Repeat("[", 100_000),
		"huge":          e.ValueSchema().JSON + strings.Repeat(" ", maxSchemaBytes),
	} {
		if _, err := NewDecoder(schema); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	_, err := NewDecoder(`{"unbottle":{"columns":"changed","version":2}}`)
	if !errors.Is(err, wire.ErrNewerFormat) || errors.Is(err, wire.ErrMalformed) {
		t.Errorf("a newer format: got %v", err)
	}
}
