package rowcodec

import (
	"bytes"
	"errors"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

func TestColumnsNotCarriedAreAbsent(t *testing.T) {
	e, d := compile(t, orders())
	for name, test := range map[string]struct {
		change        Change
		before, after []string
	}{
		"no old row": {Change{Op: Update, After: cells("1", null, absent)},
			[]string{"1", absent, absent}, []string{"1", null, absent}},
		"key only": {Change{Op: Delete, KeyOnly: true, Before: cells("1", null, "\xff ignored")},
			[]string{"1", absent, absent}, nil},
		"whole old row": {Change{Op: Delete, Before: cells("1", null, "")},
			[]string{"1", null, ""}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			body := encode(t, e, test.change)
			got, err := d.Decode(body)
			if err != nil {
				t.Fatal(err)
			}
			// The rows depend neither on the input nor on the decoder's buffers.
			clear(body)
			other := Change{Op: Update, Before: cells("7", "7.77", "7"), After: cells("8", "8.88", "8")}
			checkDecoded(t, d, encode(t, e, other), other)
			checkRow(t, "old", got.Before, test.before)
			checkRow(t, "new", got.After, test.after)
		})
	}
}

func TestChangesThatCannotBeEncoded(t *testing.T) {
	table := orders()
	table.Columns = append(table.Columns, col("tags", "text[]", pgtype.TextArrayOID))
	e, _ := compile(t, table)
	for want, c := range map[string]Change{
		`column "note" holds bytes that are not valid UTF-8`:  {Op: Create, After: cells("1", null, "caf\xe9", null)},
		`column "tags" holds bytes that are not valid UTF-8`:  {Op: Create, After: cells("1", null, null, "{caf\xe9}")},
		`column "price" holds bytes that are not valid UTF-8`: {Op: Delete, Before: cells("1", "\xed\xa0\x80", null, null)},
		`column "note" is missing`:                            {Op: Delete, Before: cells("1", null, absent, null)},
		`column "id" is missing`:                              {Op: Delete, KeyOnly: true, Before: cells(absent, null, null, null)},
		"the row has 1 columns":                               {Op: Create, After: cells("1")},
		"no new row":                                          {Op: Update},
		"no old row":                                          {Op: Delete},
		"a truncation has a row":                              {Op: Truncate, After: cells()},
		"unknown operation":                                   {Op: 'x'},
	} {
		dst, err := e.AppendBody([]byte("kept"), &c)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "public.orders") || string(dst) != "kept" {
			t.Errorf("got %q and %v, want an error with %q", dst, err, want)
		}
	}
	if _, err := e.AppendKey(nil, cells(absent, null, null, null)); err == nil || !strings.Contains(err.Error(), `"id"`) {
		t.Errorf("a key that is absent: got %v", err)
	}
}

func TestKeysDependOnlyOnTheirColumns(t *testing.T) {
	e, _ := compile(t, tableOf("days", col("note", "text", pgtype.TextOID), keyed(col("day", "date", pgtype.DateOID))))
	key := func(row ...string) string {
		b, err := e.AppendKey(nil, cells(row...))
		if err != nil {
			t.Fatal(err)
		}
		return string(b)
	}
	if key("a", "2020-01-01") != key(absent, "2020-01-01") {
		t.Error("a column outside the key changed it")
	}
	if key(null, "infinity") == key(null, "-infinity") {
		t.Error("two values that need exact share a key")
	}
}

func TestDamagedBodiesAreRefused(t *testing.T) {
	refused := func(d *Decoder, what string, body []byte) {
		t.Helper()
		if got, err := d.Decode(body); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: %q gave %+v, %v", what, body, got, err)
		}
	}
	for _, s := range samples() {
		e, d := compile(t, s.table)
		for _, c := range s.changes {
			body := encode(t, e, c)
			for n := range body {
				refused(d, "cut short", body[:n])
			}
			refused(d, "trailing byte", append(body, 0))
		}
	}

	e, d := compile(t, orders())
	body := encode(t, e, Change{Op: Update, After: cells("1", "NaN", absent)})
	for what, edit := range map[string][2]string{
		"unknown operation":  {"\x02u", "\x02x"},
		"missing row":        {"\x02u", "\x02d"},
		"boolean":            {"u\x00", "u\x02"},
		"third branch":       {"u\x00\x00", "u\x00\x04"},
		"unknown unchanged":  {"note", "nope"},
		"unchanged yet set":  {"\x08note", "\x04id"},
		"unknown exact":      {"after.price", "after.prize"},
		"exact without row":  {"\x16after.price", "\x18before.price"},
		"exact of unchanged": {"\x16after.price", "\x14after.note"},
		"not UTF-8":          {"NaN", "N\xffN"},
		"huge count":         {"\x02\x08note", "\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x08note"},
	} {
		refused(d, what, bytes.Replace(body, []byte(edit[0]), []byte(edit[1]), 1))
	}
}

// readWithHamba decodes a body with a general Avro library.
func readWithHamba(t *testing.T, schema avro.Schema, body []byte) map[string]any {
	t.Helper()
	r := avro.NewReader(nil, 0).Reset(append((&wire.Stamp{}).Append(nil), body...))
	record, _ := r.ReadNext(schema).(map[string]any)
	if r.Error != nil {
		t.Fatalf("hamba/avro cannot read %q: %v", body, r.Error)
	}
	if r.Peek(); r.Error == nil {
		t.Fatalf("hamba/avro leaves a part of %q unread", body)
	}
	return record
}

func parseWithHamba(t *testing.T, schema Schema) avro.Schema {
	t.Helper()
	parsed, err := avro.ParseWithCache(schema.JSON, "", &avro.SchemaCache{})
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// branch returns what a union holds, which hamba/avro wraps in a map.
func branch(union any) any {
	wrapped, _ := union.(map[string]any)
	for _, v := range wrapped {
		return v
	}
	return nil
}

func TestHambaReadsTheSameValues(t *testing.T) {
	s := samples()[1]
	e, _ := compile(t, s.table)
	record := readWithHamba(t, parseWithHamba(t, e.ValueSchema()), encode(t, e, s.changes[0]))
	after := branch(record["after"]).(map[string]any)
	price, _ := new(big.Rat).SetString("-999999999999999999999999999999999999.99")
	for field, want := range map[string]any{
		"flag": true, "small": -32768, "big": int64(9223372036854775807), "real": float32(0.1), "double": 1.5e-07,
		"price": price, "free": "1.000", "text": "café", "raw": []byte{0, 0xFF}, "clock": 24*time.Hour - time.Microsecond,
		"instant": time.Date(2024, 2, 29, 12, 0, 0, 1000, time.UTC),
	} {
		if got := branch(after[field]); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, want %#v", field, got, want)
		}
	}
}

// Whatever the text, even if Postgres would never print it, it must come back.
func TestRandomChangesRoundTrip(t *testing.T) {
	columns, corpus := allColumns(), corpus()
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table := tableOf("random")
		for _, i := range rng.Perm(len(columns))[:rng.IntN(len(columns))] {
			c := columns[i]
			c.Key = rng.IntN(4) == 0
			table.Columns = append(table.Columns, c)
		}
		row := func(kinds ...string) []pgtext.Cell {
			var texts []string
			for range table.Columns {
				text := mutate(rng, corpus[rng.IntN(len(corpus))])
				if rng.IntN(3) == 0 {
					text = "{" + text + "," + mutate(rng, text) + "}"
				}
				if rng.IntN(8) == 0 {
					text = kinds[rng.IntN(len(kinds))]
				}
				texts = append(texts, text)
			}
			return cells(texts...)
		}
		e, d := compile(t, table)
		schema := parseWithHamba(t, e.ValueSchema())
		for range 20 {
			c := Change{Op: Op("cudrt"[rng.IntN(5)]), KeyChange: rng.IntN(2) == 0, KeyOnly: rng.IntN(2) == 0}
			if c.Op == Delete || c.Op == Update && rng.IntN(2) == 0 {
				c.Before = row(null)
			}
			if c.Op != Delete && c.Op != Truncate {
				c.After = row(null, absent)
			}
			body := encode(t, e, c)
			checkDecoded(t, d, body, c)
			if op := readWithHamba(t, schema, body)["op"]; op != string(c.Op) {
				t.Fatalf("seed %d: hamba/avro reads the operation %c as %v", seed, c.Op, op)
			}
		}
	}
}

func mutate(rng *rand.Rand, text string) string {
	const alphabet = `0129-+.:, "\{}eaAx`
	runes := []rune(text)
	at, with := rng.IntN(len(runes)+1), rune(alphabet[rng.IntN(len(alphabet))])
	switch n := rng.IntN(4); {
	case n == 0:
		runes = slices.Insert(runes, at, with)
	case n == 1 && at < len(runes):
		runes = slices.Delete(runes, at, at+1)
	case n == 2 && at < len(runes):
		runes[at] = with
	}
	return string(runes)
}

// allColumns has a column for every codec, each named after its place.
func allColumns() []unbottle.Column {
	var columns []unbottle.Column
	add := func(modifier int32, oids ...uint32) {
		for _, oid := range oids {
			columns = append(columns, unbottle.Column{Name: strings.Repeat("c", len(columns)+1), OID: oid, Modifier: modifier})
		}
	}
	for _, t := range mappedTypes {
		add(-1, t.oid, t.arrayOID)
	}
	for _, modifier := range []int32{-1, numeric(5, 0), numeric(2, 2), numeric(38, 2)} {
		add(modifier, pgtype.NumericOID, pgtype.NumericArrayOID)
	}
	return columns
}

// corpus has values of every type, and near misses.
func corpus() []string {
	texts := []string{
		"0", "-0", "-0.00", "0.50", "2147483648", "-9223372036854775808", "1e+23", "NULL", "null", `"a b"`, `"\\x00"`,
		"2023-02-29", "2024-02-29", "0000-01-01", "10000-01-01", "00:00:00.10", `"2020-01-01 00:00:00+00 BC"`,
	}
	for _, c := range samples()[1].changes {
		for _, cell := range c.After {
			texts = append(texts, string(cell.Text))
		}
	}
	return texts
}

func TestConcurrentUse(t *testing.T) {
	s := samples()[1]
	e, d := compile(t, s.table)
	var wg sync.WaitGroup
	for _, c := range s.changes {
		want, err := d.Decode(encode(t, e, c))
		if err != nil {
			t.Fatal(err)
		}
		wg.Go(func() {
			for range 500 {
				body, _ := e.AppendBody(nil, &c)
				if got, err := d.Decode(body); !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, %v", got, err)
					return
				}
			}
		})
	}
	wg.Wait()
}
