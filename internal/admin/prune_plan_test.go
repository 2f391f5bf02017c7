package admin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
)

func TestPrunePlan(t *testing.T) {
	plan := newPrunePlan([]string{"early", "read-by-sink", "in-snapshot", "returns", "taken"}, []reader{{"snapshot", 20}, {"sink", 10}})
	require.EqualValues(t, 10, plan.next)
	plan.observeState(&wire.State{Tables: []wire.LiveTable{{Topic: "taken"}, {Topic: "live"}}})
	plan.observe(&wire.Mark{At: 10, Runs: []wire.Run{{Topic: "read-by-sink"}, {Topic: "in-snapshot"}, {Topic: "live"}}})
	plan.observe(&wire.Mark{At: 20, Runs: []wire.Run{{Topic: "in-snapshot"}}})
	require.Equal(t, []string{"early", "returns"}, plan.unneeded())
	require.Equal(t, []KeptTopic{{"in-snapshot", "snapshot"}, {"read-by-sink", "sink"}}, plan.kept())

	// A table that returns after the plan was made has no rows yet, but will write to that topic.
	require.EqualValues(t, 21, plan.next)
	plan.observe(&wire.Mark{At: 25, State: &wire.State{Tables: []wire.LiveTable{{Topic: "returns"}}}})
	require.Equal(t, []string{"early"}, plan.unneeded())
}
