package admin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

func TestPrunePlan(t *testing.T) {
	plan := newPrunePlan([]string{"early", "read-by-sink", "in-snapshot", "returns", "taken"}, []reader{{reason: "snapshot", from: 20}, {reason: "sink", from: 10}})
	require.EqualValues(t, 10, plan.next)
	plan.state = &wire.State{}
	plan.spareLive(&wire.State{Tables: []wire.LiveTable{{Topic: "taken"}, {Topic: "live"}}})
	plan.observe(&wire.Mark{At: 10, Runs: []wire.Run{{Topic: "read-by-sink"}, {Topic: "in-snapshot"}, {Topic: "live"}}})
	plan.observe(&wire.Mark{At: 20, Runs: []wire.Run{{Topic: "in-snapshot"}}})
	require.Equal(t, []string{"early", "returns"}, plan.unneeded())
	require.Equal(t, []KeptTopic{{"in-snapshot", "snapshot"}, {"read-by-sink", "sink"}}, plan.kept())

	// A table that returns after the plan was made has no rows yet, but will write to that topic.
	require.EqualValues(t, 21, plan.next)
	plan.observe(&wire.Mark{At: 25, State: &wire.State{Tables: []wire.LiveTable{{Topic: "returns"}}}})
	require.Equal(t, []string{"early"}, plan.unneeded())
}

func TestPrunePlanKeepsWhatBackfillsNeed(t *testing.T) {
	table := func(name string) []wire.LiveTable {
		return []wire.LiveTable{{Table: unbottle.TableName{Name: name}, Topic: name}}
	}
	from := foldStart(30, &wire.State{Backfills: []wire.Backfill{{BegunAt: 25}, {BegunAt: 10}}})
	plan := newPrunePlan([]string{"early", "joining", "joins-late", "deferred", "between"}, []reader{{reason: "sink", from: from}})
	plan.spareLive(&wire.State{Joining: table("joining")})
	plan.state = &wire.State{Tables: table("deferred")}
	require.EqualValues(t, 10, plan.next)
	plan.observe(&wire.Mark{At: 10})
	plan.observe(&wire.Mark{At: 11, Previous: 10, State: &wire.State{}})
	plan.observe(&wire.Mark{At: 12, Previous: 11, Runs: []wire.Run{{Topic: "between"}}})
	plan.observe(&wire.Mark{At: 40, Previous: 12, State: &wire.State{Joining: table("joins-late")}})
	require.Equal(t, []string{"early"}, plan.unneeded())
}

// A snapshot that is asked for just after DROP TABLE begins before the table has been removed.
func TestANewConsumerNeedsNoQuietTableThatItsSnapshotRemoves(t *testing.T) {
	listing := func(topics ...string) *wire.State {
		state := &wire.State{}
		for _, topic := range topics {
			state.Tables = append(state.Tables, wire.LiveTable{Table: unbottle.TableName{Name: topic}, Topic: topic})
		}
		return state
	}
	plan := newPrunePlan([]string{"quiet", "written", "outlasts"}, []reader{{reason: "new", from: 10, tablesAt: 12}})
	plan.state = listing("quiet", "written", "outlasts")
	plan.observe(&wire.Mark{At: 10})
	plan.observe(&wire.Mark{At: 11, Previous: 10, Runs: []wire.Run{{Topic: "written"}}})
	plan.observe(&wire.Mark{At: 12, Previous: 11, State: listing("outlasts")})
	plan.observe(&wire.Mark{At: 13, Previous: 12, State: listing()})
	require.Equal(t, []string{"quiet"}, plan.unneeded())
}
