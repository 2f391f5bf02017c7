package roundtrip

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSpillFilesHaveNoHiddenValue(t *testing.T) {
	tr := newHidingTrip(t, "CREATE TABLE users (email text PRIMARY KEY, ssn text, bio text)", "users.ssn", "users.email")
	tr.cfg.SpillDir = t.TempDir()
	tr.produce()
	// A spill file has no name, and outlives its transaction only if it is opened in time.
	var file *os.File
	tr.eventually("a spill file", func() bool {
		tr.source.Exec(t, "INSERT INTO users SELECT 'hush' || random(), 'hush', repeat('shown', 2000) FROM generate_series(1, 3000)")
		for begun := time.Now(); file == nil && time.Since(begun) < 5*time.Second; time.Sleep(time.Millisecond) {
			links, _ := filepath.Glob("/proc/self/fd/*")
			for _, link := range links {
				if target, _ := os.Readlink(link); file == nil && strings.HasPrefix(target, tr.cfg.SpillDir) {
					file, _ = os.Open(link)
				}
			}
		}
		return file != nil
	})
	defer file.Close()
	tr.awaitMarks()
	spilled, err := io.ReadAll(file)
	tr.must(err)
	require.True(t, strings.Contains(string(spilled), "shown"))
	require.False(t, strings.Contains(string(spilled), "hush"))
}
