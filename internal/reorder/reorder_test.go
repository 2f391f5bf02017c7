package reorder

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// change is a record as a partition holds it.
type change struct {
	stamp     wire.Stamp
	table     string
	partition int32
	body      string
}

func (c change) addTo(b *Buffer) error {
	record := Record{Seq: c.stamp.Seq, Origin: c.partition, Offset: c.stamp.Seq * 2, Body: []byte(c.body)}
	return b.Add(&c.stamp, c.table, record, len(c.body))
}

func (c change) String() string {
	return fmt.Sprint(c.stamp.CommitLSN, c.stamp.Seq, c.partition, c.stamp.Seq*2, c.body)
}

// commit stamps a change to each of the tables. A wide one's stamps list only
// their own tables.
func commit(lsn unbottle.LSN, wide bool, tables ...string) (changes []change) {
	var all []wire.TableCount
	counts := map[string]int64{}
	for _, table := range tables {
		counts[table]++
	}
	for table, n := range counts {
		all = append(all, wire.TableCount{Table: table, Records: n})
	}
	for seq, table := range tables {
		listed := all
		if wide {
			listed = []wire.TableCount{{Table: table, Records: counts[table]}}
		}
		changes = append(changes, change{table: table, body: fmt.Sprint(table, seq), stamp: wire.Stamp{
			XID: uint32(lsn), CommitLSN: lsn, Seq: int64(seq), Total: int64(len(tables)), Counts: wire.AppendCounts(nil, listed...),
		}})
	}
	return changes
}

// drain releases all that lies below the frontier.
func drain(b *Buffer, frontier unbottle.LSN) (got []string, err error) {
	for {
		t, err := b.Release(frontier)
		if t == nil {
			return got, err
		}
		defer t.Close()
		for r, err := range t.Records {
			if err != nil {
				return got, err
			}
			got = append(got, fmt.Sprint(t.LSN, r.Seq, r.Origin, r.Offset, string(r.Body)))
		}
	}
}

// The twin is a slice of the subscribed changes, sorted once.
func TestAgainstNaiveTwin(t *testing.T) {
	dir, spills := t.TempDir(), 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := Config{MemoryBytes: 1 << (11 + random.IntN(8)), SpillDir: dir, Partial: random.IntN(3) == 0}
		if random.IntN(3) == 0 {
			config.Tables = map[string]bool{"a": true, "c": true}
		}
		partitions, restart := make([][]change, 1+random.IntN(8)), unbottle.LSN(random.IntN(100))
		var twin []change
		for lsn := unbottle.LSN(1); lsn < 200; lsn += unbottle.LSN(1 + random.IntN(15)) {
			tables := make([]string, 1+random.IntN(1<<random.IntN(8)))
			for i := range tables {
				tables[i] = string(rune('a' + random.IntN(4)))
			}
			for _, c := range commit(lsn, random.IntN(4) == 0, tables...) {
				c.partition = random.Int32N(int32(len(partitions)))
				if lsn >= restart && (config.Tables == nil || config.Tables[c.table]) && (!config.Partial || c.partition%2 == 0) {
					partitions[c.partition], twin = append(partitions[c.partition], c), append(twin, c)
				}
			}
		}
		slices.SortFunc(twin, func(a, b change) int {
			return cmp.Or(cmp.Compare(a.stamp.CommitLSN, b.stamp.CommitLSN), cmp.Compare(a.stamp.Seq, b.stamp.Seq))
		})
		b := New(config)
		for len(twin) > 0 {
			if p := &partitions[random.IntN(len(partitions))]; len(*p) > 0 {
				if err := (*p)[0].addTo(b); err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				*p = (*p)[1:]
			}
			if _, spilled := b.Size(); spilled > 0 {
				spills++
			}
			frontier := unbottle.LSN(200)
			for _, p := range partitions {
				if len(p) > 0 {
					frontier = min(frontier, p[0].stamp.CommitLSN)
				}
			}
			var want []string
			for ; len(twin) > 0 && twin[0].stamp.CommitLSN < frontier; twin = twin[1:] {
				want = append(want, twin[0].String())
			}
			if got, err := drain(b, frontier); err != nil || !slices.Equal(got, want) {
				t.Fatalf("seed %d, frontier %s: got %q, %v; want %q", seed, frontier, got, err, want)
			}
		}
		if memory, spilled := b.Size(); memory != 0 || spilled != 0 {
			t.Fatalf("seed %d: an empty buffer counts %d bytes in memory and %d on disk", seed, memory, spilled)
		}
	}
	if spills == 0 {
		t.Error("no seed spilled")
	}
}

func TestWrongCountsAreErrors(t *testing.T) {
	c, wide := commit(10, false, "a", "b", "a"), commit(10, true, "a", "b", "a")
	stranger := commit(10, false, "a", "b", "a", "a")
	tests := []struct {
		name    string
		config  Config
		changes []change
		want    string
	}{
		{"a change is missing", Config{}, c[:2], "has 1 of 2 changes to a"},
		{"a table is missing", Config{}, []change{wide[0], wide[2]}, "has 2 of 3 changes"},
		{"a subscribed table is missing", Config{Tables: map[string]bool{"a": true, "b": true}}, c[1:2], "has 0 of 2 changes to a"},
		{"a shard has too many", Config{Partial: true}, []change{c[0], c[2], c[2]}, "has 3 of 2 changes to a"},
		{"a repeat hides a loss", Config{}, []change{c[0], c[1], c[0]}, "has change 0 twice"},
		{"stamps disagree", Config{}, []change{c[0], stranger[1]}, "does not fit"},
	}
	for _, test := range tests {
		for _, budget := range []int64{1, 1 << 20} {
			test.config.MemoryBytes, test.config.SpillDir = budget, t.TempDir()
			b := New(test.config)
			var err error
			for _, c := range append(commit(20, false, "a"), test.changes...) {
				err = errors.Join(err, c.addTo(b))
			}
			var got []string
			if err == nil {
				got, err = drain(b, 30)
			}
			// Only a repeat on disk is found as late as the merge.
			late := budget == 1 && strings.Contains(test.want, "twice")
			if _, ok := errors.AsType[*CountError](err); !ok || !strings.Contains(err.Error(), test.want) || len(got) > 0 && !late {
				t.Errorf("%s, budget %d: got %q and %v, want nothing and %q", test.name, budget, got, err, test.want)
			}
			b.Close()
			if memory, spilled := b.Size(); memory != 0 || spilled != 0 {
				t.Errorf("%s: a closed buffer counts %d bytes in memory and %d on disk", test.name, memory, spilled)
			}
		}
	}
}

// addLarge adds one transaction, a partition at a time, and returns the most
// memory that was held.
func addLarge(t testing.TB, b *Buffer, records int64) (peak int64) {
	const partitions = 8
	stamp := wire.Stamp{CommitLSN: 1, Total: records, Counts: wire.AppendCounts(nil, wire.TableCount{Table: "a", Records: records})}
	body := make([]byte, 100)
	for p := range int64(partitions) {
		for seq := p; seq < records; seq += partitions {
			if err := b.Add(&stamp, "a", Record{Seq: seq, Body: body}, len(body)); err != nil {
				t.Fatal(err)
			}
			peak = max(peak, b.memory)
		}
	}
	return peak
}

func readLarge(t testing.TB, held *Transaction, records int64) {
	next := int64(0)
	for record, err := range held.Records {
		if err != nil || record.Seq != next {
			t.Fatalf("got change %d and %v, want change %d", record.Seq, err, next)
		}
		next++
	}
	if next != records {
		t.Fatalf("got %d of %d changes", next, records)
	}
}

func TestLargeTransactionStaysWithinBudgetAndCanBeReadTwice(t *testing.T) {
	const budget, records = 64 << 10, 20_000
	b := New(Config{MemoryBytes: budget, SpillDir: t.TempDir()})
	if peak := addLarge(t, b, records); peak > budget {
		t.Errorf("held %d bytes on a budget of %d", peak, budget)
	}
	held, err := b.Release(2)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	readLarge(t, held, records)
	readLarge(t, held, records)
}

func TestSpillFailureIsReported(t *testing.T) {
	b := New(Config{MemoryBytes: 1, SpillDir: filepath.Join(t.TempDir(), "missing")})
	if err := commit(10, false, "a")[0].addTo(b); err == nil || !strings.Contains(err.Error(), "spill directory") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkLargeTransaction(b *testing.B) {
	for _, records := range []int64{2e6, 20e6} {
		b.Run(fmt.Sprint(records), func(b *testing.B) {
			for b.Loop() {
				buffer := New(Config{MemoryBytes: 32 << 20, SpillDir: b.TempDir()})
				addLarge(b, buffer, records)
				held, err := buffer.Release(2)
				if err != nil {
					b.Fatal(err)
				}
				readLarge(b, held, records)
				held.Close()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(int64(b.N)*records), "ns/record")
		})
	}
}
