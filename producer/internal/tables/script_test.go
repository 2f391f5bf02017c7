package tables_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// The scripts' commands follow. Each prints the decisions that it led to.
//
//	start [all-tables] [warn] [theirs]  takes the first snapshot of the input's catalog
//	seed                       makes a new slot, and shows the input's catalog
//	look wal=LSN [empty=OID]   shows a later catalog
//	change commit=LSN          routes the input's relation, and any further lines as its rows
//	truncate                   truncates the input's table and OIDs
//	request [TABLE …]          asks for a snapshot of those tables, or of all
//	writers [OID=XID …]        shows the transactions that are writing
//	begin [at=LSN]             begins what may begin once the stream is there
//	end [at=LSN] [TABLE …]     ends what may end while those tables are incomplete
//	snapshot [all]             is the last four, with no one in the way
//	stalled                    prints the tables that are not getting anywhere
//	altered                    prints the tables whose new columns the next mark announces
//	mark                       prints the next mark's lists
//	restart [released] [exclude=TABLE]  goes on from the stored state, as the first release would have written it
//
// catalog_test.go says how a catalog is written.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		commands := map[string]func(*testing.T, *datadriven.TestData) []string{
			"start": s.start, "look": s.look, "change": s.change, "truncate": s.truncate, "snapshot": s.snapshot, "restart": s.restart,
			"seed": s.seed, "request": s.request, "writers": s.writers, "begin": s.begin, "end": s.end, "mark": s.mark, "stalled": s.stalled,
			"altered": s.altered,
		}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			lines := commands[d.Cmd](t, d)
			for _, event := range s.tables.TakeEvents() {
				lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", event.Kind, event.Table.Name, event.Reason), ": "))
			}
			return cmp.Or(strings.Join(lines, "\n"), "nothing")
		})
	})
}

type script struct {
	tables            *tables.Tables
	options           tables.Options
	allTables, theirs bool
	marks             int64
}

func number(t *testing.T, d *datadriven.TestData, key string) (n uint64) {
	if d.HasArg(key) {
		d.ScanArgs(t, key, &n)
	}
	return n
}

func (s *script) start(t *testing.T, d *datadriven.TestData) []string {
	s.allTables, s.theirs = d.HasArg("all-tables"), d.HasArg("theirs")
	s.options = tables.Options{IgnoreRewrites: d.HasArg("warn")}
	s.tables = tables.New(&wire.Mark{State: &wire.State{}}, s.options)
	s.seed(t, d)
	return s.snapshot(t, d)
}

func (s *script) seed(t *testing.T, d *datadriven.TestData) []string {
	s.tables = tables.New(s.nextMark(t), s.options)
	s.tables.Seed(tables.Origin{Slot: "s", OwnsPublication: !s.theirs})
	return s.look(t, d)
}

func (s *script) look(t *testing.T, d *datadriven.TestData) []string {
	look := tables.Look{Catalog: parseCatalog(t, d.Input, s.allTables), Empty: map[uint32]bool{}}
	look.Catalog.WAL = unbottle.LSN(number(t, d, "wal"))
	for _, oid := range s.tables.NewPartitions(look.Catalog) {
		look.Empty[oid] = uint64(oid) == number(t, d, "empty")
	}
	s.tables.Reconcile(look)
	return nil
}

func (s *script) change(t *testing.T, d *datadriven.TestData) []string {
	relation, rows, _ := strings.Cut(d.Input, "\n")
	commit := unbottle.LSN(number(t, d, "commit"))
	route := s.tables.Route(parseSent(t, relation), commit)
	if route == nil {
		return []string{"discarded"}
	}
	if route.New {
		s.tables.Add(route.Table)
	}
	lines := []string{"to " + route.Table.Table.Name}
	for row := range strings.Lines(rows) {
		m := &pgsource.Message{Kind: pgsource.Insert}
		for value := range strings.FieldsSeq(row) {
			m.New = append(m.New, pgtext.Cell{Kind: unbottle.Present, Text: []byte(value)})
		}
		_, after, err := s.tables.Rows(route, m, commit)
		require.NoError(t, err)
		for i, cell := range after {
			lines[0] += fmt.Sprintf(" %s=%s", route.Columns[i].Name, cell.Text)
		}
	}
	return lines
}

func (s *script) truncate(t *testing.T, d *datadriven.TestData) []string {
	words, oids := strings.Fields(d.Input), map[uint32]bool{}
	for _, word := range words[1:] {
		oids[parseOID(t, word)] = true
	}
	return []string{fmt.Sprint("emptied: ", s.tables.Truncated(named(words[0]), oids))}
}

// names returns the tables among a command's arguments.
func names(d *datadriven.TestData) (tables []unbottle.TableName) {
	for _, arg := range d.CmdArgs {
		if len(arg.Vals) == 0 && d.Cmd != "start" && d.Cmd != "snapshot" {
			tables = append(tables, named(arg.Key))
		}
	}
	return tables
}

func reached(t *testing.T, d *datadriven.TestData) unbottle.LSN {
	return unbottle.LSN(cmp.Or(number(t, d, "at"), math.MaxUint64))
}

func (s *script) request(_ *testing.T, d *datadriven.TestData) []string {
	s.tables.Request(tables.Requested{Tables: names(d), All: len(names(d)) == 0})
	return nil
}

func (s *script) writers(t *testing.T, d *datadriven.TestData) []string {
	running := map[uint32][]pgcatalog.Writer{}
	for _, arg := range d.CmdArgs {
		for _, xid := range arg.Vals {
			running[parseOID(t, arg.Key)] = append(running[parseOID(t, arg.Key)], pgcatalog.Writer{XID: parseOID(t, xid), PID: 1})
		}
	}
	s.tables.SawWriters(running, time.Unix(1, 0))
	return s.stalled(t, d)
}

func (s *script) stalled(*testing.T, *datadriven.TestData) (lines []string) {
	for _, stalled := range s.tables.Stalled(time.Unix(2, 0)) {
		lines = append(lines, stalled.Table.Name+": "+stalled.Reason)
	}
	return lines
}

func (s *script) begin(t *testing.T, d *datadriven.TestData) (lines []string) {
	s.marks++
	for _, table := range s.tables.Beginning(reached(t, d)) {
		s.tables.Begin(table, nil, &wire.Mark{At: s.marks})
		lines = append(lines, fmt.Sprintf("begin %s after mark %d", table.Table.Table.Name, s.marks))
	}
	return lines
}

func (s *script) end(t *testing.T, d *datadriven.TestData) (lines []string) {
	ending := s.tables.Ending(reached(t, d), func(name unbottle.TableName) bool { return !slices.Contains(names(d), name) }, nil)
	if !ending.Due() {
		return nil
	}
	end := s.tables.EndSnapshot(ending, make([][]byte, len(ending.Tables)), 0, wire.Commit{}).End
	for _, table := range cmp.Or(end.Snapshot, &wire.Snapshot{}).Tables {
		line := map[bool]string{false: "copy ", true: "restate "}[table.Restated] + table.Table.Name
		if table.BegunAt == nil {
			line += ", which is empty"
		} else if d.Cmd == "end" {
			line += fmt.Sprintf(" from mark %d", *table.BegunAt)
		}
		lines = append(lines, line)
	}
	return lines
}

func (s *script) snapshot(t *testing.T, d *datadriven.TestData) []string {
	if d.HasArg("all") {
		s.tables.Restate()
	}
	s.tables.SawWriters(nil, time.Unix(1, 0))
	s.begin(t, d)
	return s.end(t, d)
}

// nextMark returns it as it would be read, with the newest state.
func (s *script) nextMark(t *testing.T) *wire.Mark {
	var part batch.Part
	s.tables.RepeatState()
	s.tables.End(&part, 0, wire.Commit{})
	stored, err := json.Marshal(part.End.State)
	require.NoError(t, err)
	mark := &wire.Mark{Seeding: part.End.Seeding, Joining: part.End.Joining, Stale: part.End.Stale}
	require.NoError(t, json.Unmarshal(stored, &mark.State))
	return mark
}

func (s *script) mark(t *testing.T, _ *datadriven.TestData) []string {
	mark := s.nextMark(t)
	var known, open []unbottle.TableName
	for _, table := range mark.State.Tables {
		known = append(known, table.Table)
	}
	for _, backfill := range mark.State.Backfills {
		open = append(open, backfill.Table)
	}
	line := fmt.Sprintf("seeding=%t tables=%s joining=%s stale=%s backfills=%s", mark.Seeding, known, mark.Joining, mark.Stale, open)
	return []string{strings.ReplaceAll(line, "public.", "")}
}

func (s *script) altered(*testing.T, *datadriven.TestData) (names []string) {
	for _, table := range s.tables.TakeAltered() {
		names = append(names, table.Table.Table.Name)
	}
	return names
}

func (s *script) restart(t *testing.T, d *datadriven.TestData) []string {
	mark := s.nextMark(t)
	if d.HasArg("released") {
		mark.State.Patterns = nil
		for i := range mark.State.Tables {
			asReleased(&mark.State.Tables[i].Storage)
		}
	}
	s.options.Patterns = wire.Patterns{}
	if d.HasArg("exclude") {
		s.options.Patterns.Exclude = []string{""}
		d.ScanArgs(t, "exclude", &s.options.Patterns.Exclude[0])
	}
	var err error
	s.options.Selection, err = pgcatalog.ParseSelection(nil, s.options.Patterns.Exclude)
	require.NoError(t, err)
	s.tables = tables.New(mark, s.options)
	return nil
}

func asReleased(s *wire.Storage) {
	*s = wire.Storage{OID: s.OID, Leaves: s.Leaves, Columns: s.Columns, Attributes: s.Attributes, Key: s.Key, Definition: s.Definition}
	for number, column := range s.Columns {
		s.Columns[number] = wire.StoredColumn{Name: column.Name, Type: column.Type}
	}
}
