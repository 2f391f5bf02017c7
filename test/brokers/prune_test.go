//go:build brokers

package brokers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

func TestPruneStagingTables(t *testing.T) {
	const tables = 30
	for name, start := range modes {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, start(t, jvm.Options{}))
			stage := func(count int, note string) {
				s.source.Exec(t, fmt.Sprintf(`BEGIN; SELECT format('CREATE TABLE staging_%%s (note text PRIMARY KEY)', n) FROM generate_series(1, %d) n \gexec
					INSERT INTO staging_1 VALUES ('%s'); COMMIT`, count, note))
			}
			stage(tables, "once")
			s.stream("")
			tail := s.run("tail").Await("note=once")
			s.mirror()
			s.source.Exec(t, `SELECT 'DROP TABLE ' || tablename FROM pg_tables WHERE tablename LIKE 'staging%' \gexec`)
			s.run("snapshot").Exits(exitOK)
			s.order(100)
			s.mirror()

			report := s.run("prune SOURCE TARGET --yes").Exits(exitOK).Stdout()
			require.Equal(t, tables, strings.Count(report, "table public.staging_"), report)
			cluster, err := s.kafka.Cluster(t.Context())
			require.NoError(t, err)
			for topic := range cluster.Topics {
				require.NotContains(t, topic, "staging", report)
			}

			stage(1, "again")
			tail.Await("note=again")
			s.target = testenv.TargetDatabase(t)
			s.mirror()
		})
	}
}
