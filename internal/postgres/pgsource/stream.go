package pgsource

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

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
// KeepAlive, and any may call Confirm, Wake and Close.
type Stream struct {
	// History is that of the server that streams.
	History History

	source            *Source
	slot, publication string
	lookUp            func() (*Slot, error)
	message           Message
	bulk              *bulkReader // nil unless ReadBacklogsInBulk was called
	confirmed         atomic.Uint64
	wake              chan struct{}

	// Only Next replaces the link, and so reads it without the lock.
	mu     sync.Mutex
	link   *link
	closed bool
}

// SendMessages has later streams carry logical messages too.
func (s *Source) SendMessages() { s.messages = true }

// Stream takes hold of a slot and starts at the slot's own position. Next calls lookUp
// to ask about the slot on another connection.
func (s *Source) Stream(ctx context.Context, slot, publication string, lookUp func() (*Slot, error)) (_ *Stream, err error) {
	stream := &Stream{source: s, slot: slot, publication: publication, lookUp: lookUp, wake: make(chan struct{}, 1)}
	stream.link, err = s.dialLink(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if stream.History, err = readHistory(ctx, conn); err != nil {
			return fmt.Errorf("identify the source: %w", err)
		}
		return nil
	}, stream.checkHolder)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, stream.Close)()
	if err := stream.start(0); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// start streams the commits from a position on, or from the slot's if that is later.
func (s *Stream) start(from unbottle.LSN) error {
	_, err := s.link.ask(fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', publication_names %s%s)",
		pgdial.Quote(s.slot), from, pgdial.Literal(pgdial.Quote(s.publication)), s.withMessages(", messages 'true'")))
	if err != nil {
		return fmt.Errorf("stream from slot %s: %w", s.slot, err)
	}
	return nil
}

func (s *Stream) withMessages(option string) string {
	if s.source.messages {
		return option
	}
	return ""
}

// checkHolder tells a quiet stream from one whose connection is half open.
func (s *Stream) checkHolder(pid uint32) error {
	slot, err := s.lookUp()
	if err == nil && (slot == nil || slot.Holder != pid) {
		return retry.Againf("the source has dropped the connection without a word")
	}
	return err
}

// Close lets go of the slot, and makes Next fail.
func (s *Stream) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.link.close()
}

func (s *Stream) replaceLink(next *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link.close()
	if s.link = next; s.closed {
		next.close()
	}
}

// Next returns the next message, which is valid until the next call.
func (s *Stream) Next() (m *Message, err error) {
	if s.bulk != nil {
		err = s.bulk.next()
	} else {
		_, err = s.readStreamed()
	}
	if err != nil {
		return nil, fmt.Errorf("read the source's stream: %w", explainEncoding(err))
	}
	return &s.message, nil
}

// readStreamed reads a message of the WAL sender, and returns its size.
func (s *Stream) readStreamed() (size int, err error) {
	data, err := s.link.receive()
	if err != nil {
		return 0, err
	}
	r, m := reader{rest: data}, &s.message
	if r.byte() == 'k' {
		m.Kind, m.End = Keepalive, unbottle.LSN(r.uint64())
		return len(data), nil
	}
	m.At = unbottle.LSN(r.uint64())
	r.take(8) // the same again
	sent := int64(r.uint64()) + postgresEpoch
	if err := m.parse(r.rest); err != nil {
		return 0, err
	}
	if m.Kind == Begin {
		m.Backlog = sent-m.Commit.Time > behindBy
		s.link.socket.behind = m.Backlog
	}
	return len(data), nil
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
func (s *Stream) Drained() bool { return s.link.frontend.ReadBufferLen() == 0 }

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

func (s *Stream) report(timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link.report(unbottle.LSN(s.confirmed.Load()), timeout)
}
