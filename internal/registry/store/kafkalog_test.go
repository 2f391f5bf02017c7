package store

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	goldenWhole = `{"version":1,"seen":0,"whole":true,"session":"S","nodes":{".":{"a":1},"producer":{"b":2},"public.x":{"c":3}}}`
	goldenDelta = `{"version":1,"seen":1,"nodes":{"public.x":null}}`
)

func replayed(t *testing.T, records []*kgo.Record) histories {
	t.Helper()
	all := histories{}
	for _, record := range records {
		require.NoError(t, all.replay(record))
	}
	return all
}

func TestGoldenRecords(t *testing.T) {
	start := time.Now()
	all := replayed(t, []*kgo.Record{
		{Offset: 0, Key: []byte("shop/commit/A"), Value: []byte(goldenWhole), Timestamp: start},
		{Offset: 1, Key: []byte("shop/commit/B"), Value: []byte(goldenDelta), Timestamp: start},
		{Offset: 2, Key: []byte("shop/commit/C"), Value: []byte(goldenWhole), Timestamp: start}, // It had not seen A or B.
		{Offset: 3, Key: []byte("shop/alive/S"), Value: []byte(`{"version":1}`), Timestamp: start.Add(time.Minute)},
	})
	got, err := all.snapshot("shop", "S", start.Add(time.Minute))
	if want := (Nodes{Head: []byte(`{"a":1}`), Live: []byte(`{"b":2}`)}); err != nil || !got.Held || !reflect.DeepEqual(got.Nodes, want) {
		t.Errorf("got %q, held %v, %v", got.Nodes, got.Held, err)
	}
	for _, golden := range []string{goldenWhole, goldenDelta} {
		var commit commitRecord
		require.NoError(t, json.Unmarshal([]byte(golden), &commit))
		if encoded, err := json.Marshal(commit); err != nil || string(encoded) != golden {
			t.Errorf("%s is written as %s, %v", golden, encoded, err)
		}
	}
}

func TestNewerRecordStopsOnlyItsNamespace(t *testing.T) {
	all := replayed(t, []*kgo.Record{
		{Offset: 0, Key: []byte("shop/commit/A"), Value: []byte(goldenWhole)},
		{Offset: 1, Key: []byte("bank/commit/B"), Value: []byte(`{"nodes":[],"version":2}`)},
	})
	if _, err := all.snapshot("bank", "", time.Time{}); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("bank: got %v", err)
	}
	if shop, err := all.snapshot("shop", "", time.Time{}); err != nil || !shop.Exists() {
		t.Errorf("shop: got %v, %v", shop, err)
	}
}

// Racing writers leave losers between the winners, and compaction may have
// removed any part of what was declared obsolete.
func TestCompactionNeverChangesTheOutcome(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var log []*kgo.Record
		for offset := range int64(30) {
			value, err := json.Marshal(commitRecord{
				Version: 1, Seen: max(0, offset-random.Int64N(3)), Whole: offset == 0 || random.IntN(4) == 0,
				Nodes: map[string]json.RawMessage{fmt.Sprint("public.t", random.IntN(5)): fmt.Append(nil, offset)},
			})
			require.NoError(t, err)
			log = append(log, &kgo.Record{Offset: offset, Key: fmt.Append(nil, "shop/commit/", offset), Value: value})
		}
		full := replayed(t, log)["shop"]
		obsolete := full.obsolete("shop")
		compacted := replayed(t, slices.DeleteFunc(log, func(r *kgo.Record) bool {
			return slices.Contains(obsolete, string(r.Key)) && random.IntN(2) == 0
		}))["shop"]
		if !reflect.DeepEqual(compacted.nodes, full.nodes) {
			t.Fatalf("seed %d: %q became %q", seed, full.nodes, compacted.nodes)
		}
	}
}

func FuzzReplay(f *testing.F) {
	f.Add("shop/commit/B", []byte(goldenDelta))
	f.Add("shop/alive/S", []byte(`{"version":1}`))
	f.Add("shop/commit/A", []byte(`{"version":9}`))
	f.Add("shop/commit/B", []byte(`{"version":1,"seen":1,"whole":true,"nodes":7}`))
	f.Add("other", []byte(`{`))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		all := replayed(t, []*kgo.Record{{Key: []byte("shop/commit/A"), Value: []byte(goldenWhole)}})
		before := all["shop"].nodes.with(nil)
		if err := all.replay(&kgo.Record{Offset: 1, Key: []byte(key), Value: value}); err != nil && !reflect.DeepEqual(all["shop"].nodes, before) {
			t.Fatalf("a record that was refused (%v) changed the nodes", err)
		}
		all["shop"].obsolete("shop")
	})
}
