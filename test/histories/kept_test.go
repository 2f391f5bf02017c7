package histories

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var directions = map[string]actionKind{
	"-- the producer stops": stopProducer, "-- the mirror catches up": catchUp, "-- a snapshot is asked for": askSnapshot,
}

// readHistory takes a transaction or a direction from each line. A first line of "-- stops: TEXT" is
// what a process must stop with.
func readHistory(t *testing.T, file string, major int) (h history, stopsWith string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	g := newGenerator(0, major)
	g.ddl, g.counted, g.publication = true, true, ownList
	g.bystanders("int")
	for line := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n") {
		kind, directs := directions[line]
		switch {
		case strings.HasPrefix(line, "-- stops: "):
			stopsWith = strings.TrimPrefix(line, "-- stops: ")
		case line == "-- the producer starts":
			g.round++
		case directs:
			g.add(kind, "")
		default:
			g.add(statement, line)
		}
	}
	return g.history, stopsWith
}

// Each of these, with DDL, is shrunk from one that has failed.
func TestKeptHistories(t *testing.T) {
	files, err := filepath.Glob("testdata/kept/*.sql")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	labs := newLabs(t, min(len(files), labsPerSource))
	if labs.major < 15 { // which has no row filters
		files = slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "row-filter") })
	}
	histories, stops := make([]history, len(files)), make([]string, len(files))
	for i, file := range files {
		histories[i], stops[i] = readHistory(t, file, labs.major)
	}
	for i, o := range labs.runAll(t.Context(), histories) {
		t.Run(filepath.Base(files[i]), func(t *testing.T) {
			stopsWith := stops[i]
			assert.Zero(t, o.refused, "statements were refused")
			if stopsWith != "" {
				require.NotNil(t, o.failure)
				require.Equal(t, stopped, o.failure.symptom, report(o))
				require.Contains(t, o.failure.detail, stopsWith)
			} else if o.failure != nil {
				t.Error(report(o))
			}
		})
	}
}
