package producer

// The schema for a snapshot of all tables. A dump is good if no DDL commits between where the
// stream was at its start and the snapshot's mark. It touches the source, on connections of
// its own.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/shape"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/recipe"
	"github.com/unbottle/unbottle/producer/internal/startup"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

const (
	// dumpTries is how often a first dump may fail, with no migration to blame.
	dumpTries    = 3
	blockedEvery = 50 * time.Millisecond
)

var errGaveWay = errors.New("a statement was waiting for a lock of the dump, or the dump for a statement's")

// schemaDumps belongs to the stream's goroutine, and runs one dump at a time beside it.
type schemaDumps struct {
	session *session
	wake    func()

	running   chan dumped // nil if none is
	cancel    context.CancelFunc
	done      *dumped
	notBefore time.Time
	// tries counts the dumps since the last snapshot, and failures those since the last DDL.
	tries, failures int
}

type dumped struct {
	tables.Schema
	// wal is a position after every commit that it may have seen.
	wal unbottle.LSN
	err error
}

// outdate hears of DDL in the stream.
func (d *schemaDumps) outdate() {
	if d.running != nil {
		d.cancel()
		<-d.running
		d.notBefore = time.Now().Add(min(time.Duration(d.tries)*blockedEvery, time.Second))
	}
	d.running, d.done, d.failures = nil, nil, 0
}

// awaited is the position that the stream must reach for the dump to be good.
func (d *schemaDumps) awaited() unbottle.LSN {
	if d.done == nil {
		return 0
	}
	return d.done.wal
}

// good returns a dump that holds where the stream is, or nil.
func (d *schemaDumps) good(reached unbottle.LSN) *tables.Schema {
	if d.done == nil || reached < d.done.wal {
		return nil
	}
	return &d.done.Schema
}

// want starts a dump, or takes the result of one.
func (d *schemaDumps) want(ctx context.Context) error {
	s := d.session
	select {
	case result := <-d.running:
		d.cancel()
		if d.running = nil; result.err == nil {
			d.done = &result
			return nil
		}
		if !errors.Is(result.err, errGaveWay) && !retry.Outage(result.err) {
			d.failures++
		}
		if errors.Is(result.err, ErrCannotResume) || d.failures >= dumpTries && !s.tables.Told() {
			return retry.Permanentf("%w; pg_dump must be able to connect as the producer does, and to read every table: GRANT pg_read_all_data TO %s",
				result.err, pgdial.Quote(s.server.Role))
		}
		d.notBefore = time.Now().Add(min(time.Duration(d.tries)*time.Second, time.Minute))
		s.log.Warn("the schema could not be read for a snapshot; trying again", "error", result.err)
	default:
	}
	if d.running != nil || d.done != nil || time.Now().Before(d.notBefore) {
		return nil
	}
	if d.tries++; d.tries%10 == 0 {
		s.log.Warn("the snapshot waits for a pause in DDL that is long enough to read the schema", "tries", d.tries)
	}
	ctx, d.cancel = context.WithCancel(ctx)
	running, afterOldWriters := make(chan dumped, 1), s.plan.Action == startup.Resume && !s.tables.Told() && !s.tables.Seeding()
	d.running = running
	go func() {
		var result dumped
		result.err = s.dump(ctx, afterOldWriters, &result)
		running <- result
		d.wake()
	}()
	return nil
}

func (s *session) dump(ctx context.Context, afterOldWriters bool, result *dumped) error {
	source, err := pgsource.Connect(ctx, s.cfg.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	if afterOldWriters { // their DDL may be from before the triggers
		if err := s.awaitOldWriters(ctx, source.Conn); err != nil {
			return err
		}
	}
	in, err := capture.Inspect(ctx, source.Conn, s.policy.Publication)
	if err != nil {
		return err
	}
	if len(in.Faults) > 0 || !in.Carried {
		return startup.CannotResume("the source's event triggers have been changed or taken out of the publication")
	}
	result.Capture = wire.Capture{Triggers: in.Digest}

	dump, application := recipe.Dump{Major: pgdial.MajorVersion(source.Conn.PgConn())}, fmt.Sprintf("unbottle pg_dump %x", rand.Uint32())
	dumping, giveWay := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		watchDump(ctx, dumping, source.Conn, application, giveWay)
	}()
	dump.Entries, err = s.pgDump.Schema(dumping, "source", s.cfg.Source, application)
	err = cmp.Or(context.Cause(dumping), err)
	giveWay(nil)
	<-watched
	if err == nil {
		dump.Objects, err = shape.ReadAll(ctx, source.Conn)
	}
	var wal string
	if err == nil {
		err = source.Conn.QueryRow(ctx, `SELECT ARRAY(SELECT rolname::text FROM pg_roles WHERE oid >= 16384), to_regnamespace('public') IS NULL,
			pg_current_wal_insert_lsn()::text`).Scan(&dump.Roles, &dump.LacksPublic, &wal)
	}
	if err == nil {
		result.wal, err = unbottle.ParseLSN(wal)
	}
	if err == nil {
		result.Changes, err = dump.Pack()
	}
	return err
}

// watchDump ends a dump that is in a migration's way, since the application queues behind that.
func watchDump(ctx, dumping context.Context, conn *pgx.Conn, application string, giveWay context.CancelCauseFunc) {
	for retry.Sleep(dumping, blockedEvery) == nil {
		var ended int
		err := conn.QueryRow(ctx, `SELECT count(pg_terminate_backend(a.pid)) FROM pg_stat_activity a WHERE application_name = $1
			AND EXISTS (SELECT FROM pg_locks l WHERE NOT granted AND locktype = 'relation' AND (l.pid = a.pid OR a.pid = ANY (pg_blocking_pids(l.pid))))`,
			application).Scan(&ended)
		if err != nil || ended > 0 {
			giveWay(cmp.Or(err, errGaveWay))
		}
	}
}

func (s *session) awaitOldWriters(ctx context.Context, conn *pgx.Conn) error {
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Warn("DDL is carried once the transactions that are writing now have ended; see pg_stat_activity and pg_prepared_xacts")
	})
	defer slow.Stop()
	var next string
	err := conn.QueryRow(ctx, "SELECT pg_current_xact_id()::text").Scan(&next)
	for ended := false; err == nil && !ended; {
		if err = retry.Sleep(ctx, blockedEvery); err == nil {
			err = conn.QueryRow(ctx, "SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8", next).Scan(&ended)
		}
	}
	return err
}
