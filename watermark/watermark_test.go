package watermark_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/watermark"
)

// TestScenarios runs the scripts in testdata. Partitions are named by their
// topics, LSNs are decimal, and each command prints the tracker.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var tracker *watermark.Tracker
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var lsn uint64
			var partitions []watermark.Partition
			for _, arg := range d.CmdArgs {
				if arg.Key == "lsn" {
					d.ScanArgs(t, "lsn", &lsn)
				} else {
					partitions = append(partitions, watermark.Partition{Topic: arg.Key})
				}
			}
			switch d.Cmd {
			case "new":
				tracker = watermark.New(unbottle.LSN(lsn), partitions...)
			case "advance":
				tracker.Advance(partitions[0], unbottle.LSN(lsn))
			case "remove":
				tracker.Remove(partitions[0])
			default:
				d.Fatalf(t, "unknown command %q", d.Cmd)
			}
			return describe(tracker)
		})
	})
}

func describe(tracker *watermark.Tracker) string {
	var watermarks []string
	for p, lsn := range tracker.All() {
		watermarks = append(watermarks, fmt.Sprintf("%s=%d", p.Topic, lsn))
	}
	slices.Sort(watermarks)
	text := fmt.Sprintf("frontier %d", tracker.Frontier())
	if slowest, ok := tracker.Slowest(); ok {
		text += fmt.Sprintf(", held by %s: %s", slowest.Topic, strings.Join(watermarks, " "))
	}
	return text
}

// The twin is a map that is searched for each answer.
func TestAgainstNaiveTwin(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		count, frontier := 1+random.Int32N(60), unbottle.LSN(100)
		tracker, twin := watermark.New(frontier), map[watermark.Partition]unbottle.LSN{}
		for step := range 300 {
			n := random.Int32N(count)
			p := watermark.Partition{Topic: fmt.Sprint("topic", n%3), Number: n / 3}
			if random.IntN(4) == 0 {
				tracker.Remove(p)
				delete(twin, p)
			} else {
				lsn := frontier - 10 + unbottle.LSN(random.IntN(30))
				tracker.Advance(p, lsn)
				twin[p] = max(twin[p], lsn, frontier)
			}
			if len(twin) > 0 {
				frontier = slices.Min(slices.Collect(maps.Values(twin)))
			}
			slowest, held := tracker.Slowest()
			if tracker.Frontier() != frontier || !maps.Equal(maps.Collect(tracker.All()), twin) || held != (len(twin) > 0) || held && twin[slowest] != frontier {
				t.Fatalf("seed %d, step %d: got %s, want the frontier %d of %v", seed, step, describe(tracker), frontier, twin)
			}
		}
	}
}
