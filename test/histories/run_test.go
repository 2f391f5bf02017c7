package histories

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer"
)

const sinkName = "mirror"

// run is one history on its way through a lab.
type run struct {
	*lab
	history history
	outcome outcome
	oracle  oracle
	witness witness
	config  producer.Config

	// fail ends the run's context, with the failure as its cause.
	fail context.CancelCauseFunc
	// Each of these is nil unless its process runs.
	stopProducer, stopMirror func()
	// held is set while the producer is held back, and pausing while statements are spread over a snapshot.
	held, pausing bool
	// reached is where the mirror last caught up to.
	reached  unbottle.LSN
	requests requests
	others
}

func (l *lab) run(ctx context.Context, h history) outcome {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{lab: l, history: h, oracle: oracle{lab: l, history: h}, fail: fail}
	r.outcome.ran = h.without(func(int, action) bool { return true })

	var log strings.Builder // the handler locks it
	if err := r.play(ctx, slog.New(slog.NewTextHandler(&log, nil))); err != nil {
		f, classified := errors.AsType[*failure](errors.Join(context.Cause(ctx), err))
		if !classified {
			f = &failure{harnessBroke, err.Error()}
		}
		r.outcome.failure, r.outcome.log = f, log.String()
	}
	return r.outcome
}

func (r *run) play(alive context.Context, log *slog.Logger) error {
	// A query that is cancelled would cost the lab its connection.
	ctx := context.WithoutCancel(alive)
	if err := r.empty(ctx); err != nil {
		return err
	}
	if _, err := r.source.Exec(ctx, r.history.fixture); err != nil {
		return err
	}
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return err
	}
	defer kafka.Close()
	r.configure(kafka.ListenAddrs(), log)
	defer r.stopOthers()
	defer stop(&r.stopMirror)
	defer stop(&r.stopProducer)

	for _, actions := range transactions(r.history.actions) {
		if actions[0].round > 0 && r.stopMirror == nil && actions[0].kind != startProducer {
			if err := r.catchUp(alive, "the producer starts"); err != nil {
				return err
			}
		}
		switch a := actions[0]; a.kind {
		case stopProducer:
			stop(&r.stopProducer)
			r.record(a, "-- the producer stops")
		case holdProducer:
			r.proxy.SetDelay(time.Second)
			r.held = true
			r.record(a, "-- the producer is held back")
		case startProducer:
			r.record(a, "-- the producer starts, and its first snapshot has begun")
			err = r.beginFirstSnapshot(alive)
		case askSnapshot:
			r.record(a, "-- a snapshot is asked for, of "+cmp.Or(a.text, "all tables"))
			err = r.askSnapshot(alive, a.text)
		case catchUp:
			r.outcome.ran.actions = append(r.outcome.ran.actions, a)
			err = r.catchUp(alive, "the mirror catches up")
		default:
			if r.pausing {
				time.Sleep(rand.N(snapshotPause))
			}
			err = r.commit(ctx, actions)
		}
		if err != nil {
			return err
		}
	}
	if !r.oracle.checked {
		if err := r.catchUp(alive, "the mirror catches up"); err != nil {
			return err
		}
	}
	if r.history.ddl {
		return r.checkAtTheEnd(alive)
	}
	return nil
}

func (r *run) configure(brokers []string, log *slog.Logger) {
	r.config = producer.Config{
		Source: r.sourceURL, Brokers: brokers, Registry: "kafka://" + brokers[0], Namespace: namespace,
		Keyless: producer.KeylessFull, Partitions: 2, CopyWorkers: 1, Logger: log, DDL: r.history.ddl,
	}
	if r.history.copies {
		r.config.OnRewrite = producer.RewriteCopy
	}
	if r.history.publication.given() {
		r.config.Publication = givenPublication
	} else if r.history.publication == ownList {
		r.config.Tables = []string{"*.*"}
	}
	if r.history.has(holdProducer) {
		r.config.Source = r.proxiedURL
	}
}

func (r *run) record(a action, sql string) {
	r.outcome.ran.actions = append(r.outcome.ran.actions, a)
	r.outcome.script = append(r.outcome.script, sql)
}

// commit runs actions as one transaction. After a refusal it starts again without
// that action, because savepoints would change what the catalog shows.
func (r *run) commit(ctx context.Context, actions []action) error {
	for len(actions) > 0 {
		script, err := r.attempt(ctx, actions)
		if err == nil {
			r.outcome.ran.actions = append(r.outcome.ran.actions, actions...)
			if len(script) > 1 {
				script = slices.Concat([]string{"BEGIN;"}, script, []string{"COMMIT;"})
			}
			r.outcome.script = append(r.outcome.script, script...)
			return r.oracle.committed(ctx, script)
		}
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		if !refused || strings.HasPrefix(refusal.Message, "syntax error") {
			return fmt.Errorf("after %q in %v: %w", script, actions, err)
		}
		if _, err := r.source.Exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
		if r.history.ddl && r.stopMirror != nil && causedByPipeline(refusal, r.held) {
			return &failure{sourceHarmed, fmt.Sprintf("%v, after %q in %v", err, script, actions)}
		}
		if len(script) == len(actions) { // refused as a whole
			r.outcome.refused += len(actions)
			return nil
		}
		r.outcome.refused++
		actions = slices.Delete(slices.Clone(actions), len(script), len(script)+1)
	}
	return nil
}

// attempt returns the statements that succeeded.
func (r *run) attempt(ctx context.Context, actions []action) (script []string, err error) {
	if a := actions[0]; a.kind == standalone {
		_, err := r.source.Exec(ctx, a.text)
		return []string{a.text + ";"}, err
	}
	if _, err := r.source.Exec(ctx, "BEGIN"); err != nil {
		return nil, err
	}
	for _, a := range actions {
		sql := a.text
		if a.kind == write {
			rows, err := query(ctx, r.source, sql)
			if err != nil {
				return script, err
			}
			sql = string(rows[0].Rows[0][0])
		}
		if _, err := r.source.Exec(ctx, sql); err != nil {
			return script, err
		}
		script = append(script, sql+";")
	}
	limits := fmt.Sprintf("SELECT harness.check_limits(%t);", r.stopProducer != nil)
	_, err = r.source.Exec(ctx, limits+r.oracle.numbering()+"COMMIT")
	return script, err
}

// catchUp starts what is not running, waits for the mirror, and compares.
func (r *run) catchUp(alive context.Context, comment string) error {
	ctx := context.WithoutCancel(alive)
	r.proxy.SetDelay(0)
	r.held, r.pausing = false, false
	if err := r.start(ctx); err != nil {
		return err
	}
	r.outcome.script = append(r.outcome.script, "-- "+comment)
	if err := r.awaitSnapshots(alive); err != nil {
		return err
	}
	var text string
	if err := r.source.QueryRow(ctx, "SELECT pg_logical_emit_message(true, 'histories', '')::text").Scan(&text); err != nil {
		return err
	}
	lsn, err := unbottle.ParseLSN(text)
	if err != nil {
		return err
	}
	if err := await(alive, r.target, lsn); err != nil {
		return err
	}
	if r.reached = lsn; r.history.ddl {
		if err := r.checkOthers(alive); err != nil {
			return err
		}
	}
	return r.oracle.check(ctx, r.witness.take())
}

func patiently(alive context.Context, what string, wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(alive, *patience, &failure{hung, fmt.Sprintf("gave up on %s after %v", what, *patience)})
	defer cancel()
	err := wait(ctx)
	return errors.Join(context.Cause(ctx), err)
}

func poll(alive context.Context, what string, done func(context.Context) (bool, error)) error {
	return patiently(alive, what, func(ctx context.Context) error {
		for {
			if is, err := done(ctx); is || err != nil {
				return err
			}
			if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
				return err
			}
		}
	})
}

func await(alive context.Context, target *pgx.Conn, lsn unbottle.LSN) error {
	return patiently(alive, "a mirror", func(ctx context.Context) error { return pgsink.Wait(ctx, uncancellable{target}, sinkName, lsn) })
}

// start starts what is not running.
func (r *run) start(ctx context.Context) error {
	if r.stopProducer == nil {
		if err := r.startProducer(ctx); err != nil {
			return err
		}
	}
	if r.stopMirror != nil {
		return nil
	}
	r.stopMirror = r.background("the mirror", r.mirror)
	if r.history.ddl {
		return r.startOthers(ctx)
	}
	return nil
}

func (r *run) startProducer(ctx context.Context) error {
	if _, err := r.source.Exec(ctx, "SELECT harness.check_limits(true)"); err != nil {
		sql := strings.Replace(publishEverything, "$publication", r.history.publication.name(), 1)
		if _, err := r.source.Exec(ctx, sql); err != nil {
			return err
		}
		r.outcome.script = append(r.outcome.script, sql+";")
	}
	p, err := producer.New(r.config)
	if err == nil {
		r.stopProducer = r.background("the producer", p.Run)
	}
	return err
}

func (r *run) mirror(ctx context.Context) error {
	// A mirror loads backfills by itself only from a bare consumer, and otherwise gets them
	// from the library. Half the histories go each way.
	bare := r.history.seed%2 == 1
	c, err := r.open(ctx, r.history.ddl, bare)
	if err != nil {
		return err
	}
	defer c.Close()
	cfg := pgsink.Config{Target: r.targetURL, Name: sinkName, Source: c, Logger: r.config.Logger}
	if !bare {
		cfg.Source = r.witness.watch(c)
	}
	if r.history.counted || r.history.ddl {
		listing := claimedTables
		if r.history.ddl {
			listing = allTables
		}
		conn, err := pgx.Connect(ctx, r.targetURL)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		cfg.OnProgress = r.witness.readEachCommit(ctx, conn, listing)
	}
	return pgsink.Mirror(ctx, cfg, mirrorOptions(r.history.ddl))
}

func mirrorOptions(ddl bool) pgsink.MirrorOptions {
	return pgsink.MirrorOptions{Evolve: !ddl, DDL: ddl, AllowSuperuser: ddl}
}

func (r *run) open(ctx context.Context, ddl, early bool) (*consumer.Consumer, error) {
	cfg := consumer.Config{Registry: r.config.Registry, Namespace: namespace, OpenEarly: early, SchemaChanges: ddl, Logger: r.config.Logger}
	if ddl {
		cfg.Start = consumer.FromSchema()
	}
	return consumer.Open(ctx, cfg)
}

// background runs something that should not end until it is stopped.
func (r *run) background(what string, work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := work(ctx); ctx.Err() == nil {
			r.fail(&failure{stopped, fmt.Sprintf("%s: %v", what, err)})
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func stop(process *func()) {
	if *process != nil {
		(*process)()
		*process = nil
	}
}

// uncancellable lets a query finish, so that its connection stays open.
type uncancellable struct{ conn *pgx.Conn }

func (u uncancellable) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return u.conn.Query(context.WithoutCancel(ctx), sql, args...)
}
