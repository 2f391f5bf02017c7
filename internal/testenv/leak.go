package testenv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// RequireNoLeak fails the test unless, within timeout, every goroutine that is
// not ignored has ended. goleak alone waits under half a second.
func RequireNoLeak(t testing.TB, timeout time.Duration, ignored ...goleak.Option) {
	t.Helper()
	err := goleak.Find(ignored...)
	for deadline := time.Now().Add(timeout); err != nil && time.Now().Before(deadline); {
		err = goleak.Find(ignored...)
	}
	require.NoError(t, err)
}
