package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTailFromAndUntil(t *testing.T) {
	p := newPipeline(t)
	early := p.run("tail").Await("waiting for a producer")
	p.stream("")
	p.source.Exec(t, "BEGIN; INSERT INTO orders VALUES (2, 'two words'); INSERT INTO items VALUES (7); COMMIT")
	middle, then := p.source.LSN(t), time.Now().Format(time.RFC3339Nano)
	p.source.Exec(t, "UPDATE orders SET id = 3, note = NULL WHERE id = 2")
	until := "tail --until " + p.source.LSN(t)

	early.Await("update   public.orders id=2 -> id=3 note=NULL\n").Stop().
		Exits(exitOK, "snapshot at ", `insert   public.orders id=2 note="two words"`)
	lines := slices.Collect(strings.Lines(p.run(until + " --json").Exits(exitOK).Stdout()))
	equal(t, "the lines", len(lines), 3)
	wantShape(t, lines[0], `{changes:[{after:{id:string note:string} op:string table:string}] lsn:string position:string
		replaces:[string] snapshot:bool time:string xid:number}`)
	wantShape(t, lines[2], `{changes:[{after:{id:string note:null} before:{id:string} op:string table:string}] lsn:string
		position:string snapshot:bool time:string xid:number}`)

	var second struct{ Position string }
	require.NoError(t, json.Unmarshal([]byte(lines[1]), &second))
	for flags, want := range map[string][]string{
		"--until " + middle:         lines[:2],
		"--until 0/0":               lines[:1],
		"--from " + second.Position: lines[2:],
		"--from " + then:            lines[2:],
		"--from 1h":                 lines,
		"--from now":                nil,
	} {
		equal(t, flags, p.run(until+" --json "+flags).Exits(exitOK).Stdout(), strings.Join(want, ""))
	}
	p.run(until, "--tables", " items , ").Exits(exitOK, "public.items id=7").Omits("orders")
	p.run("tail --tables itmes").Exits(exitFailed, `did you mean "public.items"?`)
}

func TestAFreshSnapshotHasOnlyTodaysColumns(t *testing.T) {
	p := newPipeline(t)
	p.stream("")
	p.applyAll("--tables items --sink first").Exits(exitOK)
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'second'); ALTER TABLE orders DROP note; INSERT INTO orders VALUES (3)")
	until := "tail --until " + p.source.LSN(t)
	p.run(until).Exits(exitOK, "note=second")
	p.run(until+" --from fresh-snapshot").Exits(exitOK, "a fresh snapshot", "orders id=1\n", "orders id=2\n", "orders id=3\n").Omits("note")
	p.source.Exec(t, "ALTER TABLE orders ADD total int; UPDATE orders SET total = id")
	p.applyAll("--tables orders --from fresh-snapshot").Exits(exitOK, "a fresh snapshot")
	p.awaitMirror()
	p.applyAll("--tables orders --from fresh-snapshot").Exits(exitOK).Omits("a fresh snapshot")
}
