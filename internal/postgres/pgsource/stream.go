package pgsource

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// statusEvery is also how often a quiet stream yields a keepalive.
	statusEvery = 200 * time.Millisecond
	// behindBy is the age at which a commit counts as backlog, in microseconds. It is
	// well above what a slow disk or a synchronous standby adds to a live one.
	behindBy = 250_000
)

// ErrPublicationMissing means that the publication did not exist when a change
// was made, so the change cannot be streamed.
var ErrPublicationMissing = errors.New("the publication was dropped")

// Stream is a slot's stream of changes. One goroutine calls Next, another runs
// KeepAlive, and any may call Confirm and Wake.
type Stream struct {
	// History is that of the server that streams.
	History History
	// PID is the server's process.
	PID uint32

	conn      net.Conn
	socket    *pacedSocket // beneath conn
	frontend  *pgproto3.Frontend
	message   Message
	confirmed atomic.Uint64
	wake      chan struct{}
	hides     bool
}

// SendMessages has later streams carry logical messages too.
func (s *Source) SendMessages() { s.messages = true }

// Stream takes hold of a slot and starts at the slot's own position. When the
// server has been silent for long, Next calls stillThere, and fails if that does.
func (s *Source) Stream(ctx context.Context, slot, publication string, stillThere func(pid uint32) error) (*Stream, error) {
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
	stream := &Stream{PID: pgdial.SessionOf(conn).PID, wake: make(chan struct{}, 1), hides: s.HidesColumns}
	defer func() {
		if stream.conn == nil { // not hijacked
			pgdial.Close(conn)
		}
	}()
	bounded, cancel := context.WithTimeout(ctx, pgdial.Lease)
	defer cancel()
	if stream.History, err = readHistory(bounded, conn); err != nil {
		return nil, fmt.Errorf("identify the source: %w", err)
	}
	// pgconn allows one call at a time, and status replies must not wait for reads.
	if err := conn.PgConn().SyncConn(bounded); err != nil {
		return nil, err
	}
	raw, err := conn.PgConn().Hijack()
	if err != nil {
		return nil, err
	}
	stream.conn, stream.socket = raw.Conn, pacedBeneath(raw.Conn)
	stream.frontend = pgproto3.NewFrontend(patientReader{raw.Conn, func() error { return stillThere(stream.PID) }}, raw.Conn)
	defer context.AfterFunc(ctx, stream.Close)()

	options := ""
	if s.messages {
		options = ", messages 'true'"
	}
	stream.frontend.Send(&pgproto3.Query{String: fmt.Sprintf(
		"START_REPLICATION SLOT %s LOGICAL 0/0 (proto_version '1', publication_names %s%s)",
		pgdial.Quote(slot), pgdial.Literal(pgdial.Quote(publication)), options)})
	if err = stream.frontend.Flush(); err == nil {
		_, err = stream.receive()
	}
	if err != nil {
		stream.Close()
		return nil, fmt.Errorf("stream from slot %s: %w", slot, err)
	}
	return stream, nil
}

// Close lets go of the slot, and makes Next fail.
func (s *Stream) Close() { _ = s.conn.Close() }

// Next returns the next message, which is valid until the next call.
func (s *Stream) Next() (*Message, error) {
	data, err := s.receive()
	if err != nil {
		return nil, fmt.Errorf("read the source's stream: %w", err)
	}
	r, m := reader{rest: data}, &s.message
	if r.byte() == 'k' {
		m.Kind, m.End = Keepalive, unbottle.LSN(r.uint64())
		return m, nil
	}
	m.At = unbottle.LSN(r.uint64())
	r.take(8) // the same again
	sent := int64(r.uint64()) + postgresEpoch
	if err := m.parse(r.rest); err != nil {
		return nil, err
	}
	if m.Kind == Begin {
		m.Backlog = sent-m.Commit.Time > behindBy
		s.socket.behind = m.Backlog
	}
	return m, nil
}

// receive returns the next CopyData, or nil when copying starts.
func (s *Stream) receive() ([]byte, error) {
	for {
		message, err := s.frontend.Receive()
		switch message := message.(type) {
		case nil:
			return nil, err
		case *pgproto3.CopyData:
			return message.Data, nil
		case *pgproto3.CopyBothResponse:
			return nil, nil
		case *pgproto3.ErrorResponse:
			if message.Code == "42704" && message.Where != "" { // raised while decoding
				return nil, fmt.Errorf("%w: %w", ErrPublicationMissing, pgconn.ErrorResponseToPgError(message))
			}
			refusal := pgconn.ErrorResponseToPgError(message)
			if s.hides {
				withhold(refusal)
			}
			return nil, explainEncoding(refusal)
		case *pgproto3.NoticeResponse:
			// Postgres 18 only warns, and drops the changes.
			if message.Routine == "LoadPublications" {
				return nil, fmt.Errorf("%w: %s", ErrPublicationMissing, message.Message)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, retry.Againf("the server ended it")
		}
	}
}

// Confirm lets Postgres forget the commits before lsn.
func (s *Stream) Confirm(lsn unbottle.LSN) { s.confirmed.Store(uint64(lsn)) }

// Wake has the server send a keepalive soon, so that Next returns.
func (s *Stream) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Drained reports whether Next would have to read from the network.
func (s *Stream) Drained() bool { return s.frontend.ReadBufferLen() == 0 }

// KeepAlive reports the confirmed position until ctx ends, whatever else waits,
// and then closes the stream.
func (s *Stream) KeepAlive(ctx context.Context) error {
	defer s.Close()
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			_ = s.report(statusEvery) // a courtesy: the marks, not the slot, say where to go on
			return ctx.Err()
		case <-ticker.C:
		case <-s.wake:
		}
		if err := s.report(pgdial.Lease); err != nil {
			return fmt.Errorf("report to the source: %w", err)
		}
	}
}

// report sends a status update that asks for a keepalive in return. Postgres
// takes a zero position for no news.
func (s *Stream) report(timeout time.Duration) error {
	lsn, status := s.confirmed.Load(), []byte{'r'}
	for _, field := range [...]uint64{lsn, lsn, lsn, uint64(time.Now().UnixMicro() - postgresEpoch)} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	frame, err := (&pgproto3.CopyData{Data: append(status, 1)}).Encode(nil)
	if err == nil {
		_ = s.conn.SetWriteDeadline(time.Now().Add(timeout)) // fails only if Write would
		_, err = s.conn.Write(frame)
	}
	return err
}
