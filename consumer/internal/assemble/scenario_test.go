package assemble_test

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
)

// TestScenarios runs the scripts in testdata. LSNs are decimal, "a1" is
// partition 1 of table a, and mark 0 opens the chain at 10.
//
//	write     adds to Kafka, a line each: "commit LSN a0 b1 ...", "mark TO [STALE]",
//	          or "snapshot TO TABLE..." where "(a)" is a table that is restated
//	start     mark=N lsn=N [resumed] [all-tables] [not-before=N] [table=T] [shard=(I,N)]
//	marks     gives the assembler all the marks that it wants
//	end-marks ends the chain with an error
//	read      gives it the next run of each named partition
//	lose      reports that a partition's next record is missing
//
// All but write then print what is delivered, and what the assembler waits for.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &scenario{chain: newChain(10)}
		datadriven.RunTest(t, path, s.run)
	})
}

type scenario struct {
	chain     *chain
	assembler *assemble.Assembler
	taken     int // the last mark that the assembler has
}

func (s *scenario) run(t *testing.T, d *datadriven.TestData) string {
	var err error
	switch d.Cmd {
	case "write":
		for line := range strings.Lines(d.Input) {
			s.write(t, strings.Fields(line))
		}
		return ""
	case "start":
		s.start(t, d)
	case "marks":
		for s.assembler.WantsMarks() && s.taken+1 < len(s.chain.marks) {
			s.taken++
			s.assembler.AddMark(s.chain.marks[s.taken])
		}
	case "end-marks":
		s.assembler.EndMarks(errors.New("the chain is broken"))
	case "read":
		for _, arg := range d.CmdArgs {
			err = errors.Join(err, s.chain.read(s.assembler, partition(arg.Key), math.MaxInt32))
		}
	case "lose":
		err = s.assembler.Postpone(runs.Loss(partition(d.CmdArgs[0].Key), 0, "it is gone"))
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
	var lines []string
	var need assemble.Action
	if err == nil {
		lines, need, err = deliverAll(t, s.assembler)
	}
	return strings.Join(append(lines, s.describeStop(need, err)), "\n")
}

func (s *scenario) describeStop(need assemble.Action, err error) string {
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), ";")
		return "error: " + cause
	}
	watermarks := s.assembler.Report().Watermarks
	if need == assemble.AwaitMark {
		return fmt.Sprintf("frontier %d, awaits a mark", watermarks.Frontier)
	}
	return fmt.Sprintf("frontier %d, held by %s%d", watermarks.Frontier, watermarks.HeldBackBy.Topic, watermarks.HeldBackBy.Number)
}

func (s *scenario) write(t *testing.T, words []string) {
	number, err := strconv.Atoi(words[1])
	require.NoError(t, err)
	lsn, names := unbottle.LSN(number), words[2:]
	switch words[0] {
	case "commit":
		s.chain.commit(lsn, names...)
	case "mark":
		mark := s.chain.mark(lsn)
		for _, table := range names {
			mark.Stale = append(mark.Stale, tableName(table))
		}
	case "snapshot":
		mark := s.chain.mark(lsn)
		mark.Kind = wire.KindSnapshot
		mark.Snapshot = &wire.Snapshot{}
		for _, name := range names { // each has five rows on each of two partitions
			table := strings.Trim(name, "()")
			mark.Snapshot.Tables = append(mark.Snapshot.Tables, wire.CopiedTable{Table: tableName(table), Topic: table, Restated: table != name})
			mark.Runs = append(mark.Runs, wire.Run{Topic: table, Records: 5}, wire.Run{Topic: table, Partition: 1, Records: 5})
		}
	default:
		t.Fatalf("cannot write %q", words[0])
	}
}

func (s *scenario) start(t *testing.T, d *datadriven.TestData) {
	var lsn uint64
	d.ScanArgs(t, "mark", &s.taken)
	d.ScanArgs(t, "lsn", &lsn)
	start := assemble.Start{Mark: s.chain.marks[s.taken], LSN: unbottle.LSN(lsn), Resumed: d.HasArg("resumed"), AllTables: d.HasArg("all-tables")}
	if d.HasArg("not-before") {
		var seconds int
		d.ScanArgs(t, "not-before", &seconds)
		start.NotBefore = time.Unix(int64(seconds), 0)
	}
	var tables []string
	if d.HasArg("table") {
		tables = make([]string, 1)
		d.ScanArgs(t, "table", &tables[0])
	}
	var shard subscription.Shard
	if d.HasArg("shard") {
		d.ScanArgs(t, "shard", &shard.Index, &shard.Count)
	}
	subscribed, err := subscription.New(tables, nil, shard)
	require.NoError(t, err)
	subscribed.Learn(s.chain.marks[0].State)
	s.assembler = assemble.New(start, subscribed, reorder.Config{})
}
