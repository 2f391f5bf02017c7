package pgsink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

// history reads a transaction from each line. The nth has the LSN 0/n00, and each
// table that is named gets a change:
//
//	commit a b stale=a joining=c
//	snapshot a
//	remove a
//	idle
func history(script string) (all []*unbottle.Transaction) {
	var source ct.Source
	for line := range strings.Lines(script) {
		words := strings.Fields(line)
		txn := unbottle.Transaction{Idle: words[0] == "idle"}
		var changes []ct.Change
		for _, word := range words[1:] {
			name, stale := strings.CutPrefix(word, "stale=")
			name, joining := strings.CutPrefix(name, "joining=")
			switch table := ct.Table(name); {
			case joining:
				txn.Joining = append(txn.Joining, table.TableName)
			case stale:
				txn.Stale = append(txn.Stale, table.TableName)
			case words[0] == "snapshot":
				txn.Replaces = append(txn.Replaces, table)
			case words[0] == "remove":
				txn.Removes = append(txn.Removes, table.TableName)
			default:
				changes = append(changes, ct.Insert(table, nil))
			}
		}
		all = append(all, source.Add(txn, changes...))
	}
	return all
}

func show(t *testing.T, txn *unbottle.Transaction) string {
	if txn.Idle {
		return "idle up to " + txn.Position.LSN().String()
	}
	text := txn.LSN.String()
	for change, err := range txn.Changes() {
		require.NoError(t, err)
		text += " " + change.Table.Name
	}
	return text
}

func TestCores(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			play := map[string]func(*testing.T, *datadriven.TestData) []string{"stale": playStale, "limit": playLimit, "pending": playPending}[d.Cmd]
			require.NotNil(t, play, d.Cmd)
			return strings.Join(play(t, d), "\n")
		})
	})
}

func playStale(t *testing.T, d *datadriven.TestData) (lines []string) {
	var repair []unbottle.TableName
	for _, arg := range d.CmdArgs {
		repair = append(repair, ct.Table(arg.Vals[0]).TableName)
	}
	all, core := history(d.Input), newStaleTables(repair)
	var from unbottle.Position
	core.readFrom(from, false)
	for next, applied := 0, 0; next < len(all); {
		txn, action := core.next(all[next])
		next++
		lines = append(lines, []string{applyIt: "apply", beginLookahead: "wait at", lookFurther: "skip", goBack: "go back at"}[action]+" "+show(t, txn))
		switch action {
		case applyIt:
			applied, from = next, txn.Position
		case goBack:
			next = applied
			core.readFrom(from, true)
		case beginLookahead, lookFurther:
		}
	}
	return lines
}

func playLimit(t *testing.T, d *datadriven.TestData) (lines []string) {
	var core limit
	for _, arg := range d.CmdArgs {
		lsn := map[string]*unbottle.LSN{"until": &core.until, "hold": &core.hold}[arg.Key]
		require.NoError(t, lsn.UnmarshalText([]byte(arg.Vals[0])))
	}
	var at unbottle.Position
	for _, txn := range history(d.Input) {
		admitted, last := core.admit(txn)
		lines = append(lines, show(t, admitted))
		at = admitted.Position
		if last {
			break
		}
	}
	restart, err := core.afterEnd(at)
	return append(lines, fmt.Sprintf("restart: %q, error: %v", restart, err))
}

func playPending(t *testing.T, d *datadriven.TestData) []string {
	var core pending
	for _, txn := range history(d.Input) {
		core.begin(txn)
		for _, err := range txn.Changes() {
			require.NoError(t, err)
			core.add(mirror.Op{})
		}
		core.end(txn)
	}
	if core.ready == nil {
		return []string{fmt.Sprintf("nothing to commit; idle up to %s", core.idle.LSN())}
	}
	whole, rest := core.split()
	return []string{fmt.Sprintf("commit %d changes of %d transactions up to %s; %d stay open",
		len(whole), core.ready.Transactions, core.ready.Position.LSN(), len(rest))}
}
