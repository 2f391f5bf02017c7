package histories

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

//go:embed testdata/harness.sql
var harnessSQL string

// lab is a source and a target that histories use in turn, since emptying a
// database is much cheaper than making one.
type lab struct {
	source, target       *pgx.Conn
	sourceURL, targetURL string
	// proxiedURL reaches the source through proxy.
	proxy      *faultproxy.Proxy
	proxiedURL string
	// second is another target, which is made when a history first needs it.
	second func() (*pgx.Conn, string)
}

func newLab(t *testing.T, source, target *testenv.DB) *lab {
	address, err := url.Parse(source.URL)
	require.NoError(t, err)
	l := &lab{
		source: source.Connect(t), target: target.Connect(t),
		sourceURL: source.URL, targetURL: target.URL,
		proxy: faultproxy.New(t, address.Host),
	}
	address.Host = l.proxy.Addr
	l.proxiedURL = address.String()
	// A statement that waits for a producer that is held back gives up, and is skipped.
	_, err = l.source.Exec(t.Context(), harnessSQL+"SET lock_timeout = '3s'; SET jit = off")
	require.NoError(t, err)
	return l
}

const (
	otherSessions = `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type <> 'autovacuum worker'`
	dropEverything = `
		SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database();
		DROP PUBLICATION IF EXISTS ` + ownPublication + `, ` + givenPublication + `;
		DROP SCHEMA IF EXISTS unbottle CASCADE;
		DROP SCHEMA IF EXISTS public, s, away, swap, bystander CASCADE;
		CREATE SCHEMA public`
	emptyTarget = dropEverything + "; DROP SCHEMA IF EXISTS harness CASCADE"
)

// empty removes what the last history left.
func (l *lab) empty(ctx context.Context) error {
	l.proxy.SetDelay(0)
	return errors.Join(emptyWith(ctx, l.source, dropEverything), emptyWith(ctx, l.target, emptyTarget))
}

func emptyWith(ctx context.Context, conn *pgx.Conn, script string) error {
	for others := 1; others > 0; time.Sleep(10 * time.Millisecond) {
		if err := conn.QueryRow(ctx, otherSessions).Scan(&others); err != nil {
			return fmt.Errorf("end the last history's sessions: %w", err)
		}
	}
	if _, err := conn.Exec(ctx, script); err != nil {
		return fmt.Errorf("drop the last history's tables: %w", err)
	}
	return nil
}

// labs runs many histories at once, since each mostly waits for the next idle mark.
type labs struct {
	free  chan *lab
	major int
}

// labsPerSource is small because every slot decodes the WAL of its whole server.
const labsPerSource = 5

func newLabs(t *testing.T, count int) labs {
	ls := labs{free: make(chan *lab, count)}
	targets := testenv.Postgres(t, nil)
	var sources *pgserver.Server
	for i := range count {
		if i%labsPerSource == 0 {
			sources = testenv.Postgres(t, nil)
		}
		l := newLab(t, testenv.DatabaseOn(t, sources), testenv.DatabaseOn(t, targets))
		require.NoError(t, l.source.QueryRow(t.Context(), "SELECT current_setting('server_version_num')::int / 10000").Scan(&ls.major))
		l.second = sync.OnceValues(func() (*pgx.Conn, string) {
			db := testenv.DatabaseOn(t, targets)
			return db.Connect(t), db.URL
		})
		ls.free <- l
	}
	return ls
}

// runAll returns the outcomes in the order of the histories.
func (ls labs) runAll(ctx context.Context, histories []history) []outcome {
	outcomes := make([]outcome, len(histories))
	var running sync.WaitGroup
	for i, h := range histories {
		l := <-ls.free
		running.Go(func() {
			outcomes[i] = l.run(ctx, h)
			ls.free <- l
		})
	}
	running.Wait()
	return outcomes
}
