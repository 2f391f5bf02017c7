package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/python"
)

// Python returns a python that has Django, Wagtail and confluent-kafka. pip fetches them the first time.
func Python(t testing.TB) string {
	t.Helper()
	NeedsServer(t)
	interpreter, err := python.Interpreter(t.Context(), t.Output())
	require.NoError(t, err)
	return interpreter
}
