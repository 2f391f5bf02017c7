package producer

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQueuedKeysAreSealedOnDisk(t *testing.T) {
	c := &chunks{session: &session{cfg: Config{SpillDir: t.TempDir()}}}
	defer c.clearShelf()
	const keys = "ann@example.com"
	fetch, err := c.shelve([]byte(keys))
	require.NoError(t, err)
	onDisk, err := c.shelf.Reader(0, c.shelf.Size()).Next()
	require.NoError(t, err)
	require.NotContains(t, string(onDisk), keys)
	fetched, err := fetch()
	require.NoError(t, err)
	require.Equal(t, keys, string(fetched))
}
