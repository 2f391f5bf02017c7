package consumertest

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unbottle/unbottle"
)

func TestValuesPrintAsPostgresDoes(t *testing.T) {
	at := time.Date(2021, 3, 4, 5, 6, 7, 800e6, time.FixedZone("", 3600))
	for _, c := range []struct {
		typeName string
		value    any
		want     string
	}{
		{"boolean", true, "t"},
		{"bigint", new(int64(-7)), "-7"},
		{"real", float32(0.1), "0.1"},
		{"double precision", math.Inf(-1), "-Infinity"},
		{"bytea", []byte{0, 255}, `\x00ff`},
		{"timestamp(3) with time zone", at, "2021-03-04 04:06:07.8+00"},
		{"timestamp", &at, "2021-03-04 05:06:07.8"},
		{"date[]", []time.Time{at}, "{2021-03-04}"},
		{"interval", -(25*time.Hour + 1500*time.Millisecond), "-25:00:01.5"},
		{"inet", netip.MustParseAddr("192.0.2.7"), "192.0.2.7"},
		{"text", sql.NullString{String: "x", Valid: true}, "x"},
		{"text[]", []any{"a", "", "null", nil, `b"\ c`}, `{a,"","null",NULL,"b\"\\ c"}`},
		{"int[]", [][]int{{1}, {2}}, "{{1},{2}}"},
		{"json", map[string]bool{"a": true}, `{"a":true}`},
	} {
		got := Insert(Table("t", "v "+c.typeName), Row{"v": c.value})
		if value := got.change.After.Value("v"); got.err != nil || value != (unbottle.Value{Kind: unbottle.Present, Text: c.want}) {
			t.Errorf("%s: got %+v, %v; want %s", c.typeName, value, got.err, c.want)
		}
	}
}

func TestRowsCarryWhatTheStreamWould(t *testing.T) {
	kinds := func(row unbottle.Row) (all string) {
		for _, value := range row.Values() {
			all += string("anp"[value.Kind])
		}
		return all
	}
	keyed, keyless := Table("t", "id int primary key", "a", "b"), Table("t", "id int", "a", "b")
	for i, c := range []struct {
		Change
		before, after string
	}{
		{Insert(keyed, Row{"id": 1, "a": (*int)(nil)}), "", "pnn"},
		{Update(keyed, nil, Row{"id": 1, "a": "x"}), "paa", "ppa"},
		{Update(keyed, Row{"id": 1, "b": "x"}, Row{"a": nil}), "paa", "pna"},
		{Update(keyless, Row{"id": 1, "b": "x"}, Row{"id": 2}), "pnp", "pnp"},
		{Delete(keyed, Row{"id": 1, "a": "x"}), "paa", ""},
	} {
		if before, after := kinds(c.change.Before), kinds(c.change.After); before != c.before || after != c.after {
			t.Errorf("change %d: got %q to %q, want %q to %q", i, before, after, c.before, c.after)
		}
	}
}

func TestMistakesEndTheIterator(t *testing.T) {
	table := Table("t", "id int key")
	for want, change := range map[string]Change{
		`no column "di"`:        Update(table, nil, Row{"di": 1}),
		"cannot print a func()": Insert(table, Row{"id": func() {}}),
	} {
		var last error
		for _, err := range new(Source).Commit(change).Changes() {
			last = err
		}
		if last == nil || !strings.Contains(last.Error(), want) {
			t.Errorf("got %v, want %s", last, want)
		}
	}
}

func TestFollowResumesWaitsAndEnds(t *testing.T) {
	var source Source
	first, second := source.Commit(), source.Add(unbottle.Transaction{Idle: true})
	want := []*unbottle.Transaction{second}
	var got []*unbottle.Transaction
	added := make(chan *unbottle.Transaction, 1)
	for txn, err := range source.Follow(t.Context(), first.Position) {
		if got = append(got, txn); err != nil {
			t.Fatal(err)
		}
		if txn == second {
			time.AfterFunc(10*time.Millisecond, func() {
				added <- source.Commit()
				source.Close()
			})
		}
	}
	if want = append(want, <-added); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	var last error
	for _, last = range new(Source).Follow(ctx, unbottle.Position{}) {
		continue
	}
	if !errors.Is(last, context.DeadlineExceeded) {
		t.Errorf("an open source ended with %v", last)
	}
}

func TestAMergedTransactionHasNoXID(t *testing.T) {
	if txn := new(Source).Add(unbottle.Transaction{Merged: true}); txn.XID != 0 || txn.Kind() != unbottle.Merged {
		t.Errorf("got a %s with the xid %d", txn.Kind(), txn.XID)
	}
}
