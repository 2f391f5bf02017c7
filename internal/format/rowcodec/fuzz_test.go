package rowcodec

import (
	"errors"
	"reflect"
	"runtime"
	"testing"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// checkProportion fails if parse allocates far more than its input's size.
func checkProportion(t *testing.T, inputBytes int, parse func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	parse()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20+500*uint64(inputBytes) {
		t.Fatalf("%d bytes of input allocated %d", inputBytes, used)
	}
}

func FuzzDecode(f *testing.F) {
	var encoders []*Encoder
	var decoders []*Decoder
	for i, s := range samples() {
		e, d := compile(f, s.table)
		encoders, decoders = append(encoders, e), append(decoders, d)
		for _, c := range s.changes {
			f.Add(uint8(i), encode(f, e, c))
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		e, d := encoders[int(which)%len(encoders)], decoders[int(which)%len(decoders)]
		var got Decoded
		var err error
		checkProportion(t, len(body), func() { got, err = d.Decode(body) })
		if err != nil {
			if !errors.Is(err, wire.ErrMalformed) {
				t.Fatalf("%v is not ErrMalformed", err)
			}
			return
		}
		// Whatever was accepted is a row that could have been written.
		if !got.After.IsZero() {
			c := Change{Op: Create, After: []pgtext.Cell{}}
			for _, v := range got.After.Values() {
				c.After = append(c.After, pgtext.Cell{Kind: v.Kind, Text: []byte(v.Text)})
			}
			checkDecoded(t, d, encode(t, e, c), c)
		}
	})
}

func FuzzNewDecoder(f *testing.F) {
	for _, s := range samples() {
		e, _ := compile(f, s.table)
		f.Add(e.ValueSchema().JSON)
		f.Add(e.KeySchema().JSON)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		var d *Decoder
		var err error
		checkProportion(t, len(schema), func() { d, err = NewDecoder(schema) })
		if err != nil {
			if !errors.Is(err, wire.ErrMalformed) && !errors.Is(err, wire.ErrNewerFormat) {
				t.Fatalf("%v is neither ErrMalformed nor ErrNewerFormat", err)
			}
			return
		}
		if _, again := compile(t, d.Table()); !reflect.DeepEqual(again.Table(), d.Table()) {
			t.Fatalf("table %+v came back as %+v", d.Table(), again.Table())
		}
	})
}

// Any text comes back from a column of any type.
func FuzzText(f *testing.F) {
	for _, text := range corpus() {
		f.Add([]byte(text))
	}
	table := tableOf("all", allColumns()...)
	e, d := compile(f, table)
	f.Fuzz(func(t *testing.T, text []byte) {
		c := Change{Op: Create}
		for range table.Columns {
			c.After = append(c.After, pgtext.Cell{Kind: unbottle.Present, Text: text})
		}
		body, err := e.AppendBody(nil, &c)
		if (err == nil) != utf8.Valid(text) {
			t.Fatalf("%q gave %v", text, err)
		}
		if err == nil {
			checkDecoded(t, d, body, c)
		}
	})
}
