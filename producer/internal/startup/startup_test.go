package startup_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

var ours = wire.Source{SystemID: "1", Database: "shop", OID: 5}

// The scripts' commands:
//
//	start [reseed] [single] [publication=P]   decides; the input says what is found
//	slot marked=LSN [gone] [lost] [at=LSN]    judges the slot
//	abandoned epoch=N [reseed] [keep=NAME]    chooses among the slots of the input
//	replay slot=LSN marked=LSN last=LSN       feeds the input's messages
func TestScenarios(t *testing.T) {
	commands := map[string]func(*testing.T, *datadriven.TestData) string{"start": start, "slot": slot, "abandoned": abandoned, "replay": replay}
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string { return commands[d.Cmd](t, d) })
	})
}

func lsn(t *testing.T, d *datadriven.TestData, key string) unbottle.LSN {
	var n uint64
	optional(t, d, key, &n)
	return unbottle.LSN(n)
}

func verdict(t *testing.T, err error) string {
	if err == nil {
		return "ok"
	}
	require.False(t, retry.Transient(err), err)
	if errors.Is(err, startup.ErrCannotResume) {
		cause, _, found := strings.Cut(err.Error(), ". Run the producer with Config.Reseed")
		require.True(t, found, err)
		return cause
	}
	return "refused: " + err.Error()
}

func start(t *testing.T, d *datadriven.TestData) string {
	asked := startup.Asked{Namespace: "shop", Source: ours, Publication: "p", MayReseed: d.HasArg("reseed"), SingleTopic: d.HasArg("single")}
	optional(t, d, "publication", &asked.Publication)
	var found startup.Found
	facts := map[string]func(){
		"marks name a slot":          func() { found.State = &wire.State{Source: ours, Publication: "p", Slot: "s"} },
		"marks name no slot":         func() { found.State = &wire.State{Source: ours, Publication: "p"} },
		"of another system":          func() { found.State.Source.SystemID = "2" },
		"of another database":        func() { found.State.Source.Database = "blog" },
		"marks are damaged":          func() { found.Damage = &unbottle.DataLossError{Topic: "shop._marks", Offset: 7, Reason: "cut short"} },
		"marks were trimmed":         func() { found.MarksTrimmed = true },
		"there are schemas":          func() { found.HasSchemas = true },
		"there is a slot":            func() { found.Slots = []pgsource.Slot{{Name: "s"}} },
		"the slot just failed":       func() { found.Broken = startup.CheckSlot("s", nil, 0) },
		"this process has published": func() { found.HasPublished = true },
	}
	for line := range strings.Lines(d.Input) {
		require.Contains(t, facts, strings.TrimSpace(line))
		facts[strings.TrimSpace(line)]()
	}
	plan, err := startup.Decide(asked, found)
	if err != nil {
		return verdict(t, err)
	}
	require.Equal(t, plan.Action == startup.Reseed, plan.Reason != nil)
	return string(plan.Action)
}

func slot(t *testing.T, d *datadriven.TestData) string {
	found := &pgsource.Slot{Lost: d.HasArg("lost"), Confirmed: lsn(t, d, "at")}
	if d.HasArg("gone") {
		found = nil
	}
	return verdict(t, startup.CheckSlot("s", found, lsn(t, d, "marked")))
}

func abandoned(t *testing.T, d *datadriven.TestData) string {
	open, plan, keep := &wire.Mark{Namespace: 0xaaaaaaaa << 32}, startup.Plan{}, ""
	d.ScanArgs(t, "epoch", &open.Epoch)
	optional(t, d, "keep", &keep)
	if d.HasArg("reseed") {
		plan.Action = startup.Reseed
	}
	var slots []pgsource.Slot
	for name := range strings.FieldsSeq(d.Input) {
		slot := pgsource.Slot{Name: name}
		_, err := fmt.Sscan(name[strings.LastIndex(name, "_")+1:], &slot.Epoch)
		require.NoError(t, err)
		slots = append(slots, slot)
	}
	return cmp.Or(strings.Join(plan.Abandoned(slots, "shop", open, keep), "\n"), "none")
}

func replay(t *testing.T, d *datadriven.TestData) string {
	kinds := map[string]pgsource.MessageKind{"begin": pgsource.Begin, "insert": pgsource.Insert, "commit": pgsource.Commit, "keepalive": pgsource.Keepalive, "message": pgsource.Logical}
	r := startup.NewReplay(lsn(t, d, "slot"), &wire.Mark{To: lsn(t, d, "marked"), Last: wire.Commit{LSN: lsn(t, d, "last")}})
	for line := range strings.Lines(d.Input) {
		var kind string
		var at uint64
		_, _ = fmt.Sscan(line, &kind, &at) // only some have an LSN
		m := &pgsource.Message{Kind: kinds[kind], Transactional: true, End: unbottle.LSN(at), Commit: pgsource.CommitRecord{LSN: unbottle.LSN(at)}}
		if repeats, err := r.Repeats(m); !repeats {
			return fmt.Sprintf("ends at %q: %s", strings.TrimSpace(line), verdict(t, err))
		}
	}
	return "goes on"
}

func optional[T any](t *testing.T, d *datadriven.TestData, key string, value *T) {
	if d.HasArg(key) {
		d.ScanArgs(t, key, value)
	}
}
