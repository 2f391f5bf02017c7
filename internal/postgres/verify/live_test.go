package verify

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

const patience = time.Minute

// background runs work until stop is called or the test ends.
func (l *lab) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(l.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); ctx.Err() == nil {
			l.Errorf("stopped early: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	l.Cleanup(stop)
	return stop
}

func (l *lab) startSink(name string, source pgsink.Source) {
	cfg := pgsink.Config{Target: l.target.URL, Name: name, Source: source, Logger: l.Logger}
	l.background(func(ctx context.Context) error { return pgsink.Mirror(ctx, cfg, pgsink.MirrorOptions{}) })
}

// newLiveLab has a producer, and a sink named live that has applied the snapshot.
func newLiveLab(t *testing.T) (l *lab, stopProducer func()) {
	l = newLab(t, "CREATE TABLE counters (id int PRIMARY KEY, n int); CREATE TABLE events (id serial PRIMARY KEY)")
	l.source.Exec(t, "INSERT INTO counters SELECT generate_series(0, 9), 0")
	brokers := testenv.FakeKafka(t).ListenAddrs()
	registry, namespace := "kafka://"+brokers[0], testenv.Namespace(t)
	p, err := producer.New(producer.Config{Source: l.Source, Brokers: brokers, Registry: registry, Namespace: namespace, Logger: l.Logger})
	if err != nil {
		t.Fatal(err)
	}
	stopProducer = l.background(p.Run)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := consumer.Open(ctx, consumer.Config{Registry: registry, Namespace: namespace, Logger: l.Logger})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	l.startSink("live", c)
	if err := pgsink.Wait(ctx, l.target.Connect(t), "live", 1); err != nil {
		t.Fatal(err)
	}
	return l, stopProducer
}

func (l *lab) expectUnaligned(want string) {
	l.Helper()
	if report := l.report(); !strings.Contains(report.Unaligned, want) || report.Sink != "" || !report.Equal {
		l.Errorf("got %+v, want it equal but unaligned because of %q", report, want)
	}
}

func TestComparesAtOnePointUnderWriteLoad(t *testing.T) {
	l, _ := newLiveLab(t)
	if report := l.report(); !report.Equal || report.Sink != "live" {
		t.Fatalf("while quiet got %+v", report)
	}
	for range 2 {
		conn := l.source.Connect(t)
		l.background(func(ctx context.Context) (err error) {
			for ; err == nil; time.Sleep(time.Millisecond) {
				_, err = conn.Exec(ctx, `WITH event AS (INSERT INTO events DEFAULT VALUES RETURNING id)
					UPDATE counters SET n = n + 1 FROM event WHERE counters.id = 1 + event.id % 9`)
			}
			return err
		})
	}
	var lsn unbottle.LSN
	var events int64
	for range 5 {
		report := l.report()
		if !report.Equal || report.Sink != "live" || report.LSN <= lsn || report.Tables[1].SourceRows <= events {
			t.Fatalf("after %d events at %s got %+v", events, lsn, report)
		}
		lsn, events = report.LSN, report.Tables[1].SourceRows
	}

	l.target.Exec(t, "UPDATE counters SET n = -1 WHERE id = 0")
	l.Sink = "live"
	report := l.report()
	if counters := report.Tables[0]; report.Equal || counters.Changed != 1 || *counters.Rows[0].Row[0].Value != "0" || !report.Tables[1].Equal {
		t.Errorf("the planted difference gave %s", report.Text())
	}
}

func TestNamesTablesThatAreStillLoading(t *testing.T) {
	l := newLab(t, "CREATE TABLE drifted (id int); CREATE TABLE joining (id int)")
	var source consumertest.Source
	snapshot := source.Snapshot([]*unbottle.Table{consumertest.Table("drifted", "id integer")})
	source.Close()
	if err := pgsink.Mirror(t.Context(), pgsink.Config{Target: l.Target, Name: "live", Source: &source, Logger: l.Logger}, pgsink.MirrorOptions{}); err != nil {
		t.Fatal(err)
	}
	l.source.Exec(t, "CREATE TABLE deferred (id int); INSERT INTO drifted VALUES (1); INSERT INTO joining VALUES (1)")
	l.target.Exec(t, "INSERT INTO unbottle.deferred VALUES ('live', 'public', 'deferred', '"+snapshot.Position.String()+"', true)")
	l.expect("public.deferred: the target has no such table",
		"  "+loadingRemedies[Deferred],
		"public.drifted: 1 row in the source, 0 in the target; 1 missing, 0 extra, 0 changed",
		`  missing  (id="1")`,
		"public.joining: 1 row in the source, 0 in the target; 1 missing, 0 extra, 0 changed",
		`  missing  (id="1")`,
		"  "+loadingRemedies[Unclaimed],
		"Different: 3 of 3 tables.")
}

func TestSaysWhyItCannotAlign(t *testing.T) {
	l, stopProducer := newLiveLab(t)
	l.Sink = "life"
	l.expectError(`did you mean "live"`)
	l.Sink = ""

	l.Source, _ = asRole(t, l.source, "NOREPLICATION")
	l.expectUnaligned("REPLICATION")
	l.Source = l.source.URL

	l.Target, _ = asRole(t, l.target, "")
	l.expectUnaligned("USAGE on the schema unbottle")
	l.Target = l.target.URL

	l.startSink("stuck", new(consumertest.Source))
	testenv.Eventually(t, patience, "the second sink", func() bool {
		sinks, err := sinkstate.List(t.Context(), l.Target)
		return err == nil && len(sinks) == 2 && sinks[1].Running
	})
	l.expectUnaligned("several running sinks")
	l.Sink, l.Wait = "stuck", 500*time.Millisecond
	l.expectUnaligned("did not catch up")

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	l.Wait = patience
	if _, err := Run(ctx, l.Options); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an interrupted wait gave %v", err)
	}

	stopProducer()
	l.Sink = "live"
	testenv.Eventually(t, patience, "the slot's release", func() bool {
		return l.source.Query(t, "SELECT count(*) FROM pg_replication_slots WHERE active AND database = current_database()") == "0"
	})
	l.expectUnaligned("no producer")
}
