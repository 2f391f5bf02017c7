// Package testenv gives tests real servers: Postgres, Apache Kafka and ZooKeeper.
//
// Shared servers start on first use, once per test binary, on free loopback
// ports. Tests keep apart on them by taking their own [Database] and
// [Namespace]. A server that cannot start fails the test. Only under -short,
// which starts none, does asking for one skip the test.
// A package that uses shared servers or [Binary] must have:
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
//
// Tests that break a server start a private one, which stops with the test.
package testenv

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	inMain atomic.Bool

	stopsMu sync.Mutex
	stops   []func()
)

// Main runs the tests, then stops the shared servers that they started.
func Main(m *testing.M) {
	inMain.Store(true)
	m.Run() // The test binary exits with its result.
	stopsMu.Lock()
	defer stopsMu.Unlock()
	for _, stop := range stops {
		stop()
	}
}

// NeedsServer skips the test under -short. All here that gives a server calls
// it, so only a test that starts one by other means has to.
func NeedsServer(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a server")
	}
}

// sharedServer is shared, for something that -short does without.
func sharedServer[T interface{ Stop() }](start func() (T, error)) func(testing.TB) T {
	get := shared(start)
	return func(t testing.TB) T {
		t.Helper()
		NeedsServer(t)
		return get(t)
	}
}

// shared returns a getter for something that is started on first use and
// stopped by Main. If it fails to start, every test that asks for it fails.
func shared[T interface{ Stop() }](start func() (T, error)) func(testing.TB) T {
	startOnce := sync.OnceValues(func() (T, error) {
		started, err := start()
		if err == nil {
			stopsMu.Lock()
			defer stopsMu.Unlock()
			stops = append(stops, started.Stop)
		}
		return started, err
	})
	return func(t testing.TB) T {
		t.Helper()
		if !inMain.Load() {
			t.Fatal("nothing would clean up after this test: add func TestMain(m *testing.M) { testenv.Main(m) }")
		}
		started, err := startOnce()
		require.NoError(t, err)
		return started
	}
}

var names atomic.Int64

// Namespace returns a valid namespace that no other test in this binary has,
// and that is not a prefix of another.
func Namespace(testing.TB) string { return fmt.Sprintf("test-%06d", names.Add(1)) }
