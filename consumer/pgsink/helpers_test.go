package pgsink_test

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	timeout     = 40 * time.Second
	itemsSchema = "CREATE TABLE items (id int PRIMARY KEY, v text);"
	allItems    = "SELECT string_agg(concat(id, v), ' ' ORDER BY id) FROM items"
)

var items = ct.Table("items", "id integer key", "v text")

func insert(id int) ct.Change                          { return ct.Insert(items, ct.Row{"id": id}) }
func update(id int, v string) ct.Change                { return ct.Update(items, nil, ct.Row{"id": id, "v": v}) }
func tables(list ...*unbottle.Table) []*unbottle.Table { return list }

// bulky makes more inserts than a batch holds.
func bulky(from int) (changes []ct.Change) {
	for i := range 1500 {
		changes = append(changes, ct.Insert(items, ct.Row{"id": from + i, "v": strings.Repeat("x", 10<<10)}))
	}
	return changes
}

// lab is a source, a target, and what sinks between them report.
type lab struct {
	*testing.T
	ct.Source
	db  *testenv.DB
	cfg pgsink.Config

	mu       sync.Mutex
	log      strings.Builder
	progress pgsink.Progress
}

func newLab(t *testing.T, schema string) *lab {
	t.Parallel()
	return labOn(t, testenv.Database(t), schema)
}

func labOn(t *testing.T, db *testenv.DB, schema string) *lab {
	l := &lab{T: t, db: db}
	db.Exec(t, schema)
	l.cfg = pgsink.Config{Target: db.URL, Name: "test", Source: &l.Source, Logger: slog.New(slog.NewTextHandler(l, nil)),
		OnProgress: func(p pgsink.Progress) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.progress = p
		}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.log.String())
		}
	})
	return l
}

func (l *lab) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(line)
}

func (l *lab) logged(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.log.String(), text)
}

func (l *lab) state() pgsink.Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress
}

// mirror applies all that the source has so far.
func (l *lab) mirror(options pgsink.MirrorOptions) error {
	l.Close()
	ctx, cancel := context.WithTimeout(l.Context(), timeout)
	defer cancel()
	return pgsink.Mirror(ctx, l.cfg, options)
}

// start runs a sink until stop is called or the test ends.
func (l *lab) start(sink func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(l.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := sink(ctx); !errors.Is(err, context.Canceled) {
			l.Errorf("the sink ended with %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	l.Cleanup(stop)
	return stop
}

func (l *lab) startMirror(options pgsink.MirrorOptions) (stop func()) {
	cfg := l.cfg
	return l.start(func(ctx context.Context) error { return pgsink.Mirror(ctx, cfg, options) })
}

func (l *lab) eventually(what string, done func() bool) {
	l.Helper()
	testenv.Eventually(l, timeout, what, func() bool { return done() || l.Failed() })
}

func (l *lab) position() unbottle.Position {
	l.Helper()
	conn := l.db.Connect(l)
	defer conn.Close(l.Context())
	position, err := pgsink.Position(l.Context(), conn, l.cfg.Name)
	require.NoError(l, err)
	return position
}

func (l *lab) await(txn *unbottle.Transaction) {
	l.Helper()
	l.eventually("position "+txn.Position.LSN().String(), func() bool { return l.position().Compare(txn.Position) >= 0 })
}

func (l *lab) expect(sql, want string) {
	l.Helper()
	if got := l.db.Query(l, sql); got != want {
		l.Errorf("%s\ngot:  %s\nwant: %s", sql, got, want)
	}
}

func (l *lab) expectError(err error, parts ...string) {
	l.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			l.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func (l *lab) editTarget(edit func(*url.URL)) {
	target, err := url.Parse(l.cfg.Target)
	require.NoError(l, err)
	edit(target)
	l.cfg.Target = target.String()
}

// useRole makes the sink connect as a new role with no privileges.
func (l *lab) useRole() string {
	role := l.db.Name + "_sink"
	l.db.Exec(l, "CREATE ROLE "+role+" LOGIN")
	l.editTarget(func(u *url.URL) { u.User = url.User(role) })
	return role
}

// useProxy makes the sink connect through a proxy. A sink's first connection is
// for its lock, and its second for writing.
func (l *lab) useProxy() (proxy *faultproxy.Proxy) {
	l.editTarget(func(u *url.URL) {
		proxy = faultproxy.New(l, u.Host)
		u.Host = proxy.Addr
		u.RawQuery = "sslmode=disable"
	})
	return proxy
}

// rival returns a lab with another sink and another source, on the same target.
func (l *lab) rival() *lab {
	other := labOn(l.T, l.db, "")
	other.cfg.Name = "rival"
	return other
}

// awaitDDL returns the DDL that the running sink waits for.
func (l *lab) awaitDDL(reason string) string {
	l.Helper()
	l.eventually("a wait because "+reason, func() bool { return strings.Contains(l.state().Waiting, reason) })
	l.mu.Lock()
	defer l.mu.Unlock()
	logged := regexp.MustCompile(`waiting until .* ddl=(".*")`).FindAllStringSubmatch(l.log.String(), -1)
	require.NotEmpty(l, logged)
	ddl, err := strconv.Unquote(logged[len(logged)-1][1])
	require.NoError(l, err)
	return ddl
}

// carryOut runs the SQL that an error ends with.
func (l *lab) carryOut(err error) {
	l.Helper()
	l.expectError(err, "run in the target: ")
	_, sql, _ := strings.Cut(err.Error(), "run in the target: ")
	l.db.Exec(l, sql)
}
