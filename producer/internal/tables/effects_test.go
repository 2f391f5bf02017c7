package tables_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

const integer, bigint, numeric = 23, 20, 1700

func relationT() *pgcatalog.Relation {
	return &pgcatalog.Relation{OID: 1, Name: named("t"), Logged: true, Identity: "f", Readable: true, Attributes: []pgcatalog.Attribute{
		{Number: 1, Name: "n", Type: pgcatalog.TypeRef{OID: integer}, Readable: true},
	}}
}

func lookAt(wal unbottle.LSN, relations ...*pgcatalog.Relation) tables.Look {
	catalog := pgcatalog.New(15, relations, nil, pgcatalog.NewList("p", 1, 2))
	catalog.WAL = wal
	return tables.Look{Catalog: catalog}
}

// told has the one table t (n int), as the first snapshot left it.
func told(t *testing.T, options tables.Options) *tables.Tables {
	options.DDL = true
	all, complete := tables.New(&wire.Mark{State: &wire.State{}}, options), func(unbottle.TableName) bool { return true }
	all.Seed(tables.Origin{Publication: "p", OwnsPublication: true})
	all.Reconcile(lookAt(5, relationT()))
	all.SawWriters(nil, time.Unix(1, 0))
	all.Begin(all.Beginning(5)[0], nil, &wire.Mark{})
	require.False(t, all.Ending(5, complete, nil).Due(), "the snapshot waits for the schema")
	all.EndSnapshot(all.Ending(5, complete, &tables.Schema{}), make([][]byte, 1), 5, wire.Commit{})
	require.True(t, all.Told())
	return all
}

func eventOn(name string, columns ...capture.Column) *capture.Event {
	return &capture.Event{Relations: []*capture.Relation{{
		OID: 1, Root: 1, Name: named(name), Touched: true, Fresh: true, Leaf: true, Leaves: 1, Published: []string{"p"}, Columns: columns,
	}}}
}

func column(number int16, name string, typ uint32) capture.Column {
	return capture.Column{Number: number, Name: name, Type: typ, Fresh: true}
}

func with(e *capture.Event, change func(*capture.Event)) *capture.Event {
	change(e)
	return e
}

func staleIn(all *tables.Tables) (names []string) {
	var part batch.Part
	all.End(&part, 9, wire.Commit{})
	for _, name := range part.End.Stale {
		names = append(names, name.Name)
	}
	return names
}

func TestEffects(t *testing.T) {
	n, rewritten := column(1, "n", integer), func(e *capture.Event) { e.Rewrites = []capture.Rewrite{{OID: 1, Reason: capture.ForType}} }
	filled := with(eventOn("t", n, column(2, "m", integer)), func(e *capture.Event) {
		e.Fills = []capture.Fill{{Root: 1, Fill: pgstored.Fill{Column: "m", Value: new("1")}}}
	})
	for name, c := range map[string]struct {
		event     *capture.Event
		statement tables.Statement
		options   tables.Options
		want      string // the effects, then the tables that stop others, are stale and are emptied
	}{
		"a NULL column":     {event: eventOn("t", n, column(2, "m", integer)), want: "[column added] [] [] 0"},
		"a filled column":   {event: filled, want: "[column added] [t] [] 0"},
		"the same, copied":  {event: filled, options: tables.Options{CopyRewrites: true}, want: "[column added] [] [t] 0"},
		"the same, ignored": {event: filled, options: tables.Options{IgnoreRewrites: true}, want: "[column added] [] [] 0"},
		"a name used again": {event: eventOn("t", capture.Column{Number: 1, Dropped: true, Fresh: true}, column(2, "n", integer)), want: "[column dropped column added] [t] [] 0"},
		"an old snapshot":   {event: eventOn("t", capture.Column{Number: 1, Name: "former", Type: integer}), want: "[] [] [] 0"},
		"a rename":          {event: eventOn("u", n), want: "[table renamed] [t u] [] 0"},
		"a rename, copied":  {event: eventOn("u", n), options: tables.Options{CopyRewrites: true}, want: "[table renamed] [] [u] 0"},
		"a wider integer":   {event: with(eventOn("t", column(1, "n", bigint)), rewritten), statement: tables.Statement{Converts: true}, want: "[column retyped] [] [] 0"},
		"another type":      {event: with(eventOn("t", column(1, "n", numeric)), rewritten), statement: tables.Statement{Converts: true}, want: "[column retyped] [t] [] 0"},
		"computed values":   {event: with(eventOn("t", column(1, "n", numeric)), rewritten), want: "[column retyped] [] [t] 0"},
		"the same, logged": {
			event: with(with(eventOn("t", column(1, "n", numeric)), rewritten), func(e *capture.Event) { e.Logged = []uint32{1} }), want: "[column retyped] [] [] 1",
		},
		"a table that had left the publication": {event: with(eventOn("t", n), func(e *capture.Event) { e.Relations[0].Listed = []string{"p"} }), want: "[] [] [t] 0"},
		"a new table that could not be listed": {
			event: &capture.Event{Relations: []*capture.Relation{{OID: 2, Root: 2, Name: named("u"), Touched: true, Created: true, Leaf: true, Leaves: 1}}}, want: "[] [] [u] 0",
		},
		"a fault": {event: &capture.Event{Fault: "why"}, want: "[] [] [t] 0"},
	} {
		all := told(t, c.options)
		outcome := all.Follow(c.event, c.statement)
		var kinds []unbottle.EffectKind
		for _, effect := range outcome.Effects {
			kinds = append(kinds, effect.Kind)
		}
		var stops []string
		for _, stop := range all.TakeMigration().Stops {
			stops = append(stops, stop.Table.Name)
		}
		assert.Equal(t, c.want, fmt.Sprint(kinds, stops, staleIn(all), len(outcome.Emptied)), name)
	}
}

func TestALookIsComparedOnlyOnceTheStreamHasPassedIt(t *testing.T) {
	renamed := relationT()
	renamed.Name = named("u")
	for _, isTold := range []bool{true, false} {
		all := told(t, tables.Options{})
		all.Reconcile(lookAt(8, renamed))
		all.Audit(7)
		require.Empty(t, staleIn(all))
		if isTold {
			all.Follow(eventOn("u", column(1, "n", integer)), tables.Statement{})
		}
		all.Audit(math.MaxUint64)
		assert.Equal(t, map[bool][]string{false: {"t", "u"}}[isTold], staleIn(all))
	}
}
