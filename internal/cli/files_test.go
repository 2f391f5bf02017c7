package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestAValueIsReadHoweverItsFileWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "value")
	for _, saved := range []string{"aé", "aé\r\n\r\n", "\ufeffaé\n", "\xff\xfea\x00\xe9\x00\r\x00\n\x00", "\xfe\xff\x00a\x00\xe9"} {
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		value, err := readValueFile(path)
		require.NoError(t, err)
		require.Equal(t, "aé", value, "%q", saved)
	}
}

func TestAFileOfAnotherKindIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dump")
	require.NoError(t, os.WriteFile(path, []byte("PGDMP\x01\x00"), 0o600))
	namespaces := "namespaces --registry kafka://" + testenv.FakeKafka(t).ListenAddrs()[0] + " "
	start(t, namespaces+"--kafka-ca", path).Exits(exitUsage, "is not text")

	require.NoError(t, os.Truncate(path, 3<<30)) // sparse
	start(t, namespaces+"--kafka-ca", path).Exits(exitUsage, "is larger than 16 MB")
	start(t, namespaces+"--kafka-key "+path+" --kafka-cert", path).Exits(exitUsage, "is larger than 16 MB")
	t.Setenv("UNBOTTLE_SOURCE_FILE", path)
	start(t, "doctor").Exits(exitUsage, "UNBOTTLE_SOURCE_FILE", "is larger than 16 MB")
}

func TestAnEmptyFileDoesNotMeanEveryTable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tables")
	require.NoError(t, os.WriteFile(path, []byte("\n"), 0o600))
	t.Setenv("UNBOTTLE_TABLES_FILE", path)
	start(t, "produce").Exits(exitUsage, "UNBOTTLE_TABLES_FILE", "is empty: write the value of --tables")
}
