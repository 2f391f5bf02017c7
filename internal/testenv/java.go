package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

// Java returns the java program of a JDK, which can also run source files.
func Java(t testing.TB) string {
	t.Helper()
	NeedsServer(t)
	java, err := jvm.Java()
	require.NoError(t, err)
	return java
}

// Classpath returns a value for java -cp that holds the runtime dependencies of
// a POM, given as its text. Maven fetches them the first time.
func Classpath(t testing.TB, pom []byte) string {
	t.Helper()
	NeedsServer(t)
	classpath, err := jvm.Classpath(t.Context(), pom)
	require.NoError(t, err)
	return classpath
}
