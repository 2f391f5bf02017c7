package admin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

func TestOnlyTheNamespacesOwnTablesAreLeftOver(t *testing.T) {
	gone := []unbottle.TableName{{Schema: "public", Name: "ours"}, {Schema: "public", Name: "theirs"}}
	in := func(namespace uint64) unbottle.Position {
		return unbottle.Position(position.Hide(position.Fields{Namespace: namespace}))
	}
	sinks := []sinkstate.Sink{{Position: in(1)}, {Position: in(2), Tables: gone[1:]}}
	require.Equal(t, gone[:1], mirroredAmong(gone, sinks, 1))
	require.Empty(t, mirroredAmong(gone, sinks[:1], 3))
}
