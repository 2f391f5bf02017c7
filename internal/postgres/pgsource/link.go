package pgsource

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// link is a replication connection. It may run statements, but decodes only once: Postgres
// does not stream twice on one, and after a failed query pgoutput has kept state that makes
// it leave out tables' descriptions, or crash.
type link struct {
	// pid is the server's process, and serverSince tells that server from any other.
	pid         uint32
	serverSince string

	conn      net.Conn
	socket    *pacedSocket // beneath conn
	frontend  *pgproto3.Frontend
	streaming atomic.Bool
	hides     bool
}

// dialLink lets setUp use the connection first. When the server has been silent for long,
// the link calls stillThere, and fails if that does.
func (s *Source) dialLink(ctx context.Context, setUp func(context.Context, *pgx.Conn) error, stillThere func(pid uint32) error) (*link, error) {
	// A frozen producer must let go of the slot as soon as it does of its lock.
	lease := pgdial.Settings{"wal_sender_timeout": strconv.FormatInt(pgdial.Lease.Milliseconds(), 10)}
	cfg, err := pgdial.Config("source", s.url, pgdial.Reading, s.values, replication, lease)
	if err != nil {
		return nil, err
	}
	cfg.DialFunc = paced(cfg.DialFunc)
	conn, err := pgdial.ConnectConfig(ctx, "source", cfg)
	if err != nil {
		return nil, err
	}
	l := &link{pid: pgdial.SessionOf(conn).PID, hides: s.HidesColumns}
	defer func() {
		if l.conn == nil { // not hijacked
			pgdial.Close(conn)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, pgdial.Lease)
	defer cancel()
	started, err := command(ctx, conn, "SELECT pg_postmaster_start_time()", 1)
	if err != nil {
		return nil, fmt.Errorf("identify the source: %w", err)
	}
	l.serverSince = string(started[0])
	if err := setUp(ctx, conn); err != nil {
		return nil, err
	}
	// pgconn allows one call at a time, and status replies must not wait for reads.
	if err := conn.PgConn().SyncConn(ctx); err != nil {
		return nil, err
	}
	raw, err := conn.PgConn().Hijack()
	if err != nil {
		return nil, err
	}
	l.conn, l.socket = raw.Conn, pacedBeneath(raw.Conn)
	l.frontend = pgproto3.NewFrontend(patientReader{raw.Conn, func() error { return stillThere(l.pid) }}, raw.Conn)
	return l, nil
}

func (l *link) close() { _ = l.conn.Close() }

// ask sends statements, and returns what receive first gives.
func (l *link) ask(statements string) ([]byte, error) {
	l.frontend.Send(&pgproto3.Query{String: statements})
	if err := l.frontend.Flush(); err != nil {
		return nil, err
	}
	return l.receive()
}

// receive returns the next CopyData, or nil when streaming starts or the statements are done.
func (l *link) receive() ([]byte, error) {
	for {
		message, err := l.frontend.Receive()
		switch message := message.(type) {
		case nil:
			return nil, err
		case *pgproto3.CopyData:
			return message.Data, nil
		case *pgproto3.CopyBothResponse:
			l.streaming.Store(true)
			return nil, nil
		case *pgproto3.ReadyForQuery:
			return nil, nil
		case *pgproto3.ErrorResponse:
			if message.Code == "42704" && message.Where != "" { // raised while decoding
				return nil, fmt.Errorf("%w: %w", ErrPublicationMissing, pgconn.ErrorResponseToPgError(message))
			}
			refusal := pgconn.ErrorResponseToPgError(message)
			if l.hides {
				withhold(refusal)
			}
			return nil, refusal
		case *pgproto3.NoticeResponse:
			// Postgres 18 only warns, and drops the changes.
			if message.Routine == "LoadPublications" {
				return nil, fmt.Errorf("%w: %s", ErrPublicationMissing, message.Message)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			if l.streaming.Load() {
				return nil, retry.Againf("the server ended it")
			}
		}
	}
}

// report sends a status update that asks for a keepalive in return, if the link streams.
// Postgres takes a zero position for no news.
func (l *link) report(confirmed unbottle.LSN, timeout time.Duration) error {
	if !l.streaming.Load() {
		return nil
	}
	lsn, status := uint64(confirmed), []byte{'r'}
	for _, field := range [...]uint64{lsn, lsn, lsn, uint64(time.Now().UnixMicro() - postgresEpoch)} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	frame, err := (&pgproto3.CopyData{Data: append(status, 1)}).Encode(nil)
	if err == nil {
		_ = l.conn.SetWriteDeadline(time.Now().Add(timeout)) // fails only if Write would
		_, err = l.conn.Write(frame)
	}
	return err
}
