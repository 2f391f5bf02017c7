//go:build chaos

package chaos

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAThousandTablesStayWithinMemory(t *testing.T) {
	const limit = 256 << 10 // kB
	w := scenarioWithOwnSource(t)
	each := func(statement string) string {
		return fmt.Sprintf("DO $$ BEGIN FOR n IN 1..1000 LOOP EXECUTE format('%s', n); END LOOP; END $$", statement)
	}
	w.source.Query(t, each("CREATE TABLE many%s (id int PRIMARY KEY, n int); INSERT INTO many%1$s SELECT generate_series(1, 20), %1$s"))
	producer := w.start("produce", "--source", w.source.proxied(), "--brokers", w.kafka[0].Addr)
	producer.awaitLog(logBegun)
	producer.awaitLog(logEnded)
	applier := w.start("apply", "--target", w.target.proxied(), "--evolve")
	w.awaitApplied()
	w.source.Query(t, each("UPDATE many%s SET n = n + id"))
	w.awaitApplied()

	var sums []string
	for n := range 1000 {
		sums = append(sums, fmt.Sprintf("SELECT sum(id * n) FROM many%d", n+1))
	}
	if query := strings.Join(sums, ";"); w.source.Query(t, query) != w.target.Query(t, query) {
		t.Error("the target differs from the source")
	}
	for _, p := range []*process{producer, applier} {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		require.NoError(t, err)
		var peak int
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(rest, &peak)
		require.NoError(t, err)
		if t.Logf("%s peaked at %d MB", p.name, peak>>10); peak > limit {
			t.Errorf("that is over %d MB", limit>>10)
		}
	}
}
