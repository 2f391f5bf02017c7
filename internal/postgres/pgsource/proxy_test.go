package pgsource

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/pgproxy"
)

// A quiet stream counts as dead unless its process holds the slot.
func TestAStreamKnowsItsProcessThroughAProxy(t *testing.T) {
	db, namespace := testenv.Database(t), testenv.Namespace(t)
	name := SlotName(namespace, "0123456789abcdef", 0)
	db.Exec(t, "CREATE PUBLICATION p; SELECT pg_create_logical_replication_slot('"+name+"', 'pgoutput')")
	source, err := Connect(t.Context(), pgproxy.URL(t, db.URL, pgproxy.Options{}))
	require.NoError(t, err)
	defer source.Close()
	stream, err := source.Stream(t.Context(), name, "p", func() (*Slot, error) { return source.Slot(t.Context(), namespace, name) })
	require.NoError(t, err)
	defer stream.Close()
	testenv.Eventually(t, QueryTimeout, "the slot to name the stream's process", func() bool {
		slot, err := source.Slot(t.Context(), namespace, name)
		require.NoError(t, err)
		return slot.Holder == stream.link.pid
	})
}
