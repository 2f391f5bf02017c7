package marklog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

func TestARequestIsServedByTheLastOfTheseMarks(t *testing.T) {
	type tables = []unbottle.TableName
	a, b := unbottle.TableName{Name: "a"}, unbottle.TableName{Name: "b"}
	const offset, before, past = 4, 4, 5
	stated := func(state wire.State) *wire.Mark { return &wire.Mark{At: 9, State: &state} }
	snapshot := func(state wire.State, copied ...unbottle.TableName) *wire.Mark {
		mark := stated(state)
		mark.Snapshot = &wire.Snapshot{}
		for _, table := range copied {
			mark.Snapshot.Tables = append(mark.Snapshot.Tables, wire.CopiedTable{Table: table})
		}
		if len(copied) == 2 {
			mark.BaseAt = mark.At
		}
		return mark
	}
	for what, test := range map[string]struct {
		asked, copied tables
		marks         []*wire.Mark
	}{
		"version 1": {tables{a}, tables{a}, []*wire.Mark{
			{}, snapshot(wire.State{NextRequest: before}, a), snapshot(wire.State{NextRequest: past}, a),
		}},
		"tables that end apart": {tables{a, b}, tables{b, a}, []*wire.Mark{
			stated(wire.State{NextRequest: past, Requested: tables{a, b}}), {},
			snapshot(wire.State{NextRequest: past, Requested: tables{a}}, b), snapshot(wire.State{NextRequest: past, Restating: true}, a),
		}},
		"a table that is removed": {tables{a}, nil, []*wire.Mark{
			stated(wire.State{NextRequest: past, Requested: tables{a, b}}), snapshot(wire.State{NextRequest: past, Requested: tables{b}}),
		}},
		"all": {nil, tables{a, b}, []*wire.Mark{
			snapshot(wire.State{NextRequest: before}, a, b), stated(wire.State{NextRequest: past, Restating: true}),
			snapshot(wire.State{NextRequest: past, Restating: true}, a), snapshot(wire.State{NextRequest: past}, a, b),
		}},
		"all, while seeding": {nil, tables{a, b}, []*wire.Mark{
			{Seeding: true, State: &wire.State{NextRequest: past}}, snapshot(wire.State{NextRequest: past}, a, b),
		}},
	} {
		t.Run(what, func(t *testing.T) {
			request := &Request{offset: offset, tables: test.asked}
			for i, mark := range test.marks {
				require.Equal(t, i == len(test.marks)-1, request.ServedBy(mark), "mark %d", i)
			}
			var copied tables
			for _, table := range request.Copied() {
				copied = append(copied, table.Table)
			}
			require.Equal(t, test.copied, copied)
		})
	}
}
