// Package roundtrip tests the producer, the consumer and the sink together.
package roundtrip

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	// These tests mostly wait for the next idle mark.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	testenv.Main(m)
}

// trip is one namespace between a source and a target.
type trip struct {
	t              *testing.T
	source, target *testenv.DB
	cfg            producer.Config
	tables         []string // that consumers subscribe to
	log            logBuffer
	// alive ends with the error of a producer or mirror that has stopped by itself.
	alive context.Context
	fail  context.CancelCauseFunc
}

// newTrip uses the embedded broker, and makes the schema on both sides.
func newTrip(t *testing.T, schema string) *trip {
	t.Parallel()
	tr := tripBetween(t, testenv.Database(t), testenv.TargetDatabase(t))
	tr.source.Exec(t, schema)
	tr.target.Exec(t, schema)
	return tr
}

func tripBetween(t *testing.T, source, target *testenv.DB) *trip {
	tr := &trip{t: t, source: source, target: target}
	brokers := testenv.FakeKafka(t).ListenAddrs()
	tr.cfg = producer.Config{
		Source: source.URL, Brokers: brokers, Registry: "kafka://" + brokers[0], Namespace: testenv.Namespace(t),
		Partitions: 3, Logger: slog.New(slog.NewTextHandler(&tr.log, nil)),
	}
	tr.alive, tr.fail = context.WithCancelCause(t.Context())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(tr.log.String())
		}
	})
	return tr
}

func (tr *trip) onRealKafka() {
	tr.cfg.Brokers, tr.cfg.Registry = testenv.Kafka(tr.t), "zk://"+testenv.ZooKeeper(tr.t)
}

// background runs something that should not end until stop is called.
func (tr *trip) background(what string, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); ctx.Err() == nil {
			tr.fail(fmt.Errorf("%s stopped: %w", what, err))
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	tr.t.Cleanup(stop)
	return stop
}

func (tr *trip) newProducer() *producer.Producer {
	tr.t.Helper()
	p, err := producer.New(tr.cfg)
	tr.must(err)
	return p
}

// produce returns once the producer streams.
func (tr *trip) produce() (stop func()) {
	tr.t.Helper()
	p := tr.newProducer()
	stop = tr.background("the producer", p.Run)
	tr.eventually("the stream", func() bool { return p.Stats().Phase == producer.PhaseStreaming })
	return stop
}

// refusal runs a producer that is expected to stop, naming each of the words.
func (tr *trip) refusal(words ...string) error {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.t.Context(), patience)
	defer cancel()
	p, err := producer.New(tr.cfg)
	if err == nil {
		err = p.Run(ctx)
	}
	for _, word := range words {
		if ctx.Err() != nil || !strings.Contains(err.Error(), word) {
			tr.t.Fatalf("the producer ended with %q, which does not name %q", err, word)
		}
	}
	return err
}

func (tr *trip) consumerConfig() consumer.Config {
	return consumer.Config{Registry: tr.cfg.Registry, Namespace: tr.cfg.Namespace, Tables: tr.tables, Logger: tr.cfg.Logger}
}

func (tr *trip) mirror(ctx context.Context, until unbottle.LSN, options pgsink.MirrorOptions) error {
	cfg := tr.consumerConfig()
	if cfg.SchemaChanges = options.DDL; options.DDL {
		cfg.Start = consumer.FromSchema()
	}
	c, err := consumer.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	return pgsink.Mirror(ctx, pgsink.Config{Target: tr.target.URL, Name: "mirror", Source: c, Until: until, Logger: tr.cfg.Logger}, options)
}

func (tr *trip) now() unbottle.LSN {
	tr.t.Helper()
	lsn, err := unbottle.ParseLSN(tr.source.LSN(tr.t))
	tr.must(err)
	return lsn
}

// catchUp returns once the target has every commit so far.
func (tr *trip) catchUp(options pgsink.MirrorOptions) {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	tr.must(tr.mirror(ctx, tr.now(), options))
}

// transactions describes those that follow a start, up to now: a line for each.
func (tr *trip) transactions(start consumer.Start) (lines []string, end unbottle.Position) {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	cfg, until := tr.consumerConfig(), tr.now()
	cfg.Start = start
	c, err := consumer.Open(ctx, cfg)
	tr.must(err)
	defer c.Close()
	for txn, err := range c.Follow(ctx, unbottle.Position{}) {
		if tr.must(err); !txn.Idle {
			lines = append(lines, tr.describe(txn))
		}
		if end = txn.Position; end.LSN() >= until && len(txn.Stale)+len(txn.Joining) == 0 {
			break
		}
	}
	return lines, end
}

func (tr *trip) describe(txn *unbottle.Transaction) string {
	var parts []string
	if txn.XID == 0 {
		parts = append(parts, "snapshot")
	}
	for change, err := range txn.Changes() {
		tr.must(err)
		text := change.Op.String() + " " + change.Table.Name
		for _, value := range change.After.Values() {
			text += " " + value.Text
		}
		parts = append(parts, text)
	}
	for _, name := range txn.Removes {
		parts = append(parts, "remove "+name.Name)
	}
	return strings.Join(parts, "; ")
}

// expect fails unless exactly these transactions follow a position, and returns the next.
func (tr *trip) expect(from unbottle.Position, want ...string) unbottle.Position {
	tr.t.Helper()
	start := consumer.FromSnapshot()
	if !from.IsZero() {
		start = consumer.FromPosition(from)
	}
	got, end := tr.transactions(start)
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		tr.t.Fatalf("transactions:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return end
}

const canonical = `SET datestyle = 'ISO, MDY'; SET intervalstyle = postgres; SET extra_float_digits = 3; SET timezone = UTC;
	SET bytea_output = hex; SET search_path = pg_catalog; SET client_encoding = UTF8; SET standard_conforming_strings = on;`

// assertEqual compares every source table as text, without the product's help.
func (tr *trip) assertEqual() {
	tr.t.Helper()
	ctx := tr.t.Context()
	source, target := tr.source.Connect(tr.t), tr.target.Connect(tr.t)
	defer source.Close(ctx)
	defer target.Close(ctx)
	tr.must(errors.Join(source.PgConn().Exec(ctx, canonical).Close(), target.PgConn().Exec(ctx, canonical).Close()))
	var queries []string
	tr.must(source.QueryRow(ctx, `
		SELECT array_agg(format('SELECT concat(count(*), '' rows, '', sum(hashtextextended(ROW(%s)::text, 0))) FROM %s %s',
		  (SELECT string_agg(quote_ident(attname), ',' ORDER BY attnum) FROM pg_attribute
		    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		  CASE relkind WHEN 'r' THEN 'ONLY' END, c.oid::regclass))
		FROM pg_class c WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND c.oid >= 16384
		  AND relnamespace::regnamespace::text <> 'unbottle'`).Scan(&queries))
	if len(queries) == 0 {
		tr.t.Fatal("the source has no tables to compare")
	}
	for _, query := range queries {
		var want, got string
		tr.must(errors.Join(source.QueryRow(ctx, query).Scan(&want), target.QueryRow(ctx, query).Scan(&got)))
		if got != want {
			tr.t.Fatalf("%s: the target has %s, the source %s", query[strings.LastIndex(query, " FROM "):], got, want)
		}
	}
}

func (tr *trip) assertQuery(db *testenv.DB, query, want string) {
	tr.t.Helper()
	if got := db.Query(tr.t, query); got != want {
		tr.t.Fatalf("%s\ngave %q, want %q", query, got, want)
	}
}

func (tr *trip) eventually(what string, done func() bool) {
	tr.t.Helper()
	testenv.Eventually(tr.t, patience, what, func() bool {
		tr.must(tr.alive.Err())
		return done()
	})
}

func (tr *trip) awaitLog(text string) {
	tr.t.Helper()
	tr.eventually("the log to say "+text, func() bool { return strings.Contains(tr.log.String(), text) })
}

func (tr *trip) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatal(errors.Join(err, context.Cause(tr.alive)))
	}
}

func (tr *trip) hasPostgres(major int) bool {
	return tr.source.Query(tr.t, fmt.Sprintf("SELECT current_setting('server_version_num')::int >= %d0000", major)) == "t"
}

func (tr *trip) needsPostgres(major int) {
	if !tr.hasPostgres(major) {
		tr.t.Skipf("the feature came with Postgres %d", major)
	}
}

type logBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
