package reorder_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/reorder"
)

type buffer = reorder.Buffer[struct{}]

func newBuffer(t testing.TB, budget int64) *buffer {
	b := reorder.New[struct{}](reorder.Config{MemoryBytes: budget, SpillDir: t.TempDir()})
	t.Cleanup(b.Close)
	return b
}

// change is a record with what a partition says about its transaction.
type change struct {
	lsn   unbottle.LSN
	total int64
	reorder.Record
}

func (c change) addTo(b *buffer) error {
	txn, err := b.Hold(c.lsn)
	if err != nil {
		return err
	}
	txn.Total = c.total
	return txn.Add(c.Record, len(c.Body))
}

// drain releases all that lies below the frontier.
func drain(b *buffer, frontier unbottle.LSN) (got []change, err error) {
	for {
		txn, err := b.Release(frontier)
		if txn == nil {
			return got, err
		}
		defer txn.Close()
		for record, err := range txn.Records() {
			if err != nil {
				return got, err
			}
			record.Body = slices.Clone(record.Body)
			got = append(got, change{txn.LSN(), txn.Total, record})
		}
	}
}

func requireEmpty(t *testing.T, b *buffer) {
	t.Helper()
	memory, spilled := b.Size()
	require.Zero(t, memory)
	require.Zero(t, spilled)
}

// TestScenarios runs the scripts in testdata, with LSNs in hexadecimal. In
// "new budget=1" every record goes to disk.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		b := newBuffer(t, 0)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			var err error
			switch d.Cmd {
			case "new":
				var budget int
				d.ScanArgs(t, "budget", &budget)
				b = newBuffer(t, int64(budget))
			case "add":
				for line := range strings.Lines(d.Input) {
					var c change
					_, scanErr := fmt.Sscanf(line, "lsn=%x seq=%d total=%d", (*uint64)(&c.lsn), &c.Seq, &c.total)
					require.NoError(t, scanErr)
					err = cmp.Or(err, c.addTo(b))
				}
			case "release":
				var frontier uint64
				_, scanErr := fmt.Sscanf(d.CmdArgs[0].String(), "frontier=%x", &frontier)
				require.NoError(t, scanErr)
				var got []change
				got, err = drain(b, unbottle.LSN(frontier))
				for _, c := range got {
					fmt.Fprintf(&out, "lsn=%x seq=%d\n", uint64(c.lsn), c.Seq)
				}
			default:
				d.Fatalf(t, "unknown command %q", d.Cmd)
			}
			if err != nil {
				fmt.Fprintln(&out, "error:", err)
			}
			if oldest := b.Oldest(); oldest != nil {
				fmt.Fprintf(&out, "oldest: %x (%d of %d)\n", uint64(oldest.LSN()), oldest.Len(), oldest.Total)
			}
			return out.String()
		})
		b.Close()
		requireEmpty(t, b)
	})
}

// The twin is a slice of the changes in their original order.
func TestAgainstNaiveTwin(t *testing.T) {
	spills := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := newBuffer(t, 1<<(11+random.IntN(8)))
		partitions, gaps := make([][]change, 1+random.IntN(8)), random.IntN(3) == 0
		var twin []change
		for lsn := unbottle.LSN(random.IntN(2)); lsn < 200; lsn += unbottle.LSN(1 + random.IntN(15)) {
			total := 1 + random.Int64N(1<<random.IntN(8))
			for seq := range total {
				p := random.Int32N(int32(len(partitions)))
				c := change{lsn, total, reorder.Record{Seq: seq, Origin: p, Offset: random.Int64(), Body: fmt.Append(nil, lsn, seq)}}
				if gaps {
					c.total = 0
				}
				if !gaps || p%2 == 0 {
					partitions[p] = append(partitions[p], c)
					twin = append(twin, c)
				}
			}
		}
		for len(twin) > 0 {
			if p := &partitions[random.IntN(len(partitions))]; len(*p) > 0 {
				require.NoError(t, (*p)[0].addTo(b), "seed %d", seed)
				*p = (*p)[1:]
			}
			if _, spilled := b.Size(); spilled > 0 {
				spills++
			}
			frontier := unbottle.LSN(200)
			for _, p := range partitions {
				if len(p) > 0 {
					frontier = min(frontier, p[0].lsn)
				}
			}
			var want []change
			for ; len(twin) > 0 && twin[0].lsn < frontier; twin = twin[1:] {
				want = append(want, twin[0])
			}
			got, err := drain(b, frontier)
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, want, got, "seed %d, frontier %s", seed, frontier)
		}
		requireEmpty(t, b)
	}
	require.Positive(t, spills)
}

func TestCountErrorSaysWhereToLook(t *testing.T) {
	b := newBuffer(t, 0)
	require.NoError(t, change{0x10, 2, reorder.Record{Seq: 1, Origin: 3, Offset: 7}}.addTo(b))
	_, err := b.Release(0x11)
	require.Equal(t, &reorder.CountError{LSN: 0x10, Origin: 3, Offset: 7, Reason: "has 1 of 2 changes"}, err)
}

func TestMisuseIsAnError(t *testing.T) {
	b := newBuffer(t, 0)
	unreadable := func(txn *reorder.Transaction[struct{}]) {
		t.Helper()
		var last error
		for _, err := range txn.Records() {
			last = err
		}
		require.ErrorContains(t, last, "only between Release and Close")
	}
	txn, err := b.Hold(1)
	require.NoError(t, err)
	require.ErrorContains(t, txn.Add(reorder.Record{Seq: -1}, 0), "from zero")
	require.NoError(t, txn.Add(reorder.Record{}, 0))
	unreadable(txn)
	_, err = b.Release(2)
	require.NoError(t, err)
	require.ErrorIs(t, txn.Add(reorder.Record{Seq: 1}, 0), reorder.ErrLate)
	txn.Close()
	txn.Close()
	unreadable(txn)
	requireEmpty(t, b)

	txn, err = b.Hold(2)
	require.NoError(t, err)
	txn.Close()
	_, err = b.Release(3)
	require.ErrorContains(t, err, "closed before its release")
}

func TestClosingDuringTheReadingEndsItWithAnError(t *testing.T) {
	b := reorder.New[struct{}](reorder.Config{})
	txn, err := b.Hold(1)
	require.NoError(t, err)
	for seq := range int64(3) {
		require.NoError(t, txn.Add(reorder.Record{Seq: seq}, 0))
	}
	_, err = b.Release(2)
	require.NoError(t, err)
	var errs []error
	for _, err := range txn.Records() {
		errs = append(errs, err)
		txn.Close()
	}
	require.Len(t, errs, 2)
	require.ErrorContains(t, errs[1], "only between Release and Close")
}

// addLarge adds one transaction, a partition at a time, and returns the most
// memory that was held.
func addLarge(t testing.TB, b *buffer, records int64) (peak int64) {
	const partitions = 8
	body := make([]byte, 100)
	for p := range int64(partitions) {
		for seq := p; seq < records; seq += partitions {
			if err := (change{1, records, reorder.Record{Seq: seq, Body: body}}).addTo(b); err != nil {
				t.Fatal(err)
			}
			memory, _ := b.Size()
			peak = max(peak, memory)
		}
	}
	return peak
}

func readLarge(t testing.TB, txn *reorder.Transaction[struct{}], records int64) {
	next := int64(0)
	for record, err := range txn.Records() {
		if err != nil || record.Seq != next {
			t.Fatalf("got change %d and %v, want change %d", record.Seq, err, next)
		}
		next++
	}
	require.Equal(t, records, next)
}

func TestLargeTransactionStaysWithinBudgetAndCanBeReadTwice(t *testing.T) {
	const budget, records = 64 << 10, 20_000
	b := newBuffer(t, budget)
	require.LessOrEqual(t, addLarge(t, b, records), int64(budget))
	txn, err := b.Release(2)
	require.NoError(t, err)
	defer txn.Close()
	readLarge(t, txn, records)
	readLarge(t, txn, records)
}

func TestSpillFailureIsReported(t *testing.T) {
	b := reorder.New[struct{}](reorder.Config{MemoryBytes: 1, SpillDir: filepath.Join(t.TempDir(), "missing")})
	require.ErrorContains(t, change{lsn: 1}.addTo(b), "spill directory")
}

func BenchmarkLargeTransaction(b *testing.B) {
	for _, records := range []int64{2e6, 20e6} {
		b.Run(fmt.Sprint(records), func(b *testing.B) {
			for b.Loop() {
				buffer := newBuffer(b, 32<<20)
				addLarge(b, buffer, records)
				txn, err := buffer.Release(2)
				require.NoError(b, err)
				readLarge(b, txn, records)
				txn.Close()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(int64(b.N)*records), "ns/record")
		})
	}
}
