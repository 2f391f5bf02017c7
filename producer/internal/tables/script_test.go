package tables_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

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
//	start [all-tables] [warn]  takes the first snapshot of the input's catalog
//	look wal=LSN [empty=OID]   shows a later catalog
//	change commit=LSN          routes the input's relation, and any further lines as its rows
//	truncate                   truncates the input's table and OIDs
//	snapshot [all]             plans and ends a snapshot at the last look
//	restart [released]         goes on from the stored state, as the first release would have written it
//
// catalog_test.go says how a catalog is written.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		commands := map[string]func(*testing.T, *datadriven.TestData) []string{
			"start": s.start, "look": s.look, "change": s.change, "truncate": s.truncate, "snapshot": s.snapshot, "restart": s.restart,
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
	tables    *tables.Tables
	options   tables.Options
	allTables bool
	catalog   *pgcatalog.Catalog // of the last look
	state     *wire.State        // the last that a mark has had
}

func number(t *testing.T, d *datadriven.TestData, key string) (n uint64) {
	if d.HasArg(key) {
		d.ScanArgs(t, key, &n)
	}
	return n
}

func (s *script) start(t *testing.T, d *datadriven.TestData) []string {
	s.allTables = d.HasArg("all-tables")
	s.options = tables.Options{IgnoreRewrites: d.HasArg("warn")}
	s.tables = tables.New(&wire.Mark{State: &wire.State{}}, s.options)
	s.catalog = parseCatalog(t, d.Input, s.allTables)
	look := tables.Look{Catalog: s.catalog}
	return s.end(s.tables.PlanFirstSnapshot(tables.Origin{Slot: "s"}, look, tables.Requested{}))
}

func (s *script) look(t *testing.T, d *datadriven.TestData) []string {
	s.catalog = parseCatalog(t, d.Input, s.allTables)
	look := tables.Look{Catalog: s.catalog, Empty: map[uint32]bool{}}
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

func (s *script) snapshot(_ *testing.T, d *datadriven.TestData) []string {
	return s.end(s.tables.PlanSnapshot(tables.Requested{All: d.HasArg("all")}))
}

func (s *script) end(plan tables.SnapshotPlan) (lines []string) {
	for _, c := range plan.Copies {
		verb := "copy "
		if c.Restated {
			verb = "restate "
		}
		lines = append(lines, verb+c.Table.Table.Name)
	}
	s.state = s.tables.EndSnapshot(plan, nil, s.catalog, 0, wire.Commit{}).End.State
	return lines
}

func (s *script) restart(t *testing.T, d *datadriven.TestData) []string {
	var part batch.Part
	s.tables.End(&part, 0, wire.Commit{})
	s.state = cmp.Or(part.End.State, s.state)
	stored, err := json.Marshal(s.state)
	require.NoError(t, err)
	mark := &wire.Mark{Stale: part.End.Stale}
	require.NoError(t, json.Unmarshal(stored, &mark.State))
	if d.HasArg("released") {
		for i := range mark.State.Tables {
			asReleased(&mark.State.Tables[i].Storage)
		}
	}
	s.tables = tables.New(mark, s.options)
	return nil
}

func asReleased(s *wire.Storage) {
	*s = wire.Storage{OID: s.OID, Leaves: s.Leaves, Columns: s.Columns, Attributes: s.Attributes, Key: s.Key, Definition: s.Definition}
	for number, column := range s.Columns {
		s.Columns[number] = wire.StoredColumn{Name: column.Name, Type: column.Type}
	}
}
