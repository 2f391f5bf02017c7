package pgsource

// Reading a backlog in bulk. The WAL sender sends each message by itself, which costs the
// source several times what decoding does. A query decodes a long stretch into a temporary
// file instead, and COPY sends that in full packets.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// restAfterRefusal keeps a read that cannot succeed from being a burden.
	restAfterRefusal = 10 * time.Minute

	// The second ends a read whose reader has stalled, which the first does not.
	readTimeouts = "SET LOCAL statement_timeout = '1min'; SET LOCAL tcp_user_timeout = '1min'; "
)

// binaryCopyHeader has no flags and no extension.
var binaryCopyHeader = []byte("PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00")

var (
	errOldMinor    = errors.New("this release of Postgres cannot advance a slot safely; install the current minor release")
	errNoTempLimit = errors.New("nothing limits the temporary file that it needs; run GRANT SET ON PARAMETER temp_file_limit TO the role, " +
		"or ALTER ROLE with SET temp_file_limit = '1GB'")
)

// BulkRest is the pause in bulk reads that follows a refusal. It outlasts a stream, since
// a refusal in the middle of a read ends that.
type BulkRest struct{ until time.Time }

// bulkReader moves a stream between the WAL sender and bulk reads, always between two
// transactions. Its stream's caller gets each commit once, whichever way it came.
type bulkReader struct {
	*Stream
	thresholds
	dial    func() (*link, error)
	log     *slog.Logger
	resting *BulkRest

	// stretch ends where the last commit did that was passed on.
	stretch stretch
	// row is the first of a read, until it is taken.
	row []byte
	// repeats is set within a transaction that was passed on before.
	repeats bool
}

// ReadBacklogsInBulk lets Next do so, until ctx ends.
func (s *Stream) ReadBacklogsInBulk(ctx context.Context, resting *BulkRest, log *slog.Logger) {
	s.bulk = &bulkReader{Stream: s, thresholds: defaultThresholds, log: log, resting: resting}
	s.bulk.dial = func() (*link, error) { return s.source.dialLink(ctx, s.bulk.setLimits, s.checkHolder) }
}

func (b *bulkReader) next() error {
	m := &b.message
	if m.Kind == Commit && b.link.streaming.Load() {
		if err := b.leaveStreamIfSlow(); err != nil {
			return err
		}
	}
	size, err := b.read()
	b.stretch.messages++
	b.stretch.bytes += int64(size)
	if m.Kind == Commit {
		b.stretch.to = m.End
	}
	return err
}

func (b *bulkReader) endStretch(now time.Time) (ended stretch) {
	ended, b.stretch = b.stretch, stretch{began: now, from: b.stretch.to, to: b.stretch.to}
	return ended
}

// leaveStreamIfSlow lets go of the stream only once it has a link that can do better.
func (b *bulkReader) leaveStreamIfSlow() error {
	now := time.Now()
	if !b.message.Backlog || b.stretch.from == 0 || now.Before(b.resting.until) {
		b.endStretch(now)
		return nil
	}
	if now.Sub(b.stretch.began) < b.sampleFor {
		return nil
	}
	sample := b.endStretch(now)
	if sample.rate(now) < b.busyRate {
		return nil
	}
	slot, err := b.checkSlot()
	if err != nil {
		return err
	}
	if _, worthIt := b.plan(sample, now, slot, unbottle.LSN(b.confirmed.Load())); !worthIt {
		return nil
	}
	next, err := b.dialSameServer()
	if err != nil {
		b.rest(err)
		return nil
	}
	if err := b.moveTo(next); err != nil {
		return err
	}
	return b.goOn(sample, now)
}

func (b *bulkReader) dialSameServer() (*link, error) {
	next, err := b.dial()
	if err == nil && next.serverSince != b.link.serverSince {
		next.close()
		return nil, errors.New("a new connection has reached another server")
	}
	return next, err
}

// moveTo closes the present link, and waits for its process to let go of the slot.
func (b *bulkReader) moveTo(next *link) error {
	b.replaceLink(next)
	for begun := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if slot, err := b.checkSlot(); err != nil || slot.Holder == 0 || time.Since(begun) >= pgdial.Lease {
			return err
		}
	}
}

// renewLink replaces one that has decoded. Failing that, the caller must start a new stream.
func (b *bulkReader) renewLink() error {
	next, err := b.dialSameServer()
	if err != nil {
		b.rest(err)
		return retry.Againf("connect again after a bulk read: %w", err)
	}
	return b.moveTo(next)
}

// setLimits makes sure that no read can harm the source, or fill its disk.
func (b *bulkReader) setLimits(ctx context.Context, conn *pgx.Conn) error {
	// This has a read let go of the slot when its reader is gone. Not every system can do it.
	_, _ = conn.PgConn().Exec(ctx, "SET client_connection_check_interval = '1s'").ReadAll()
	row, err := command(ctx, conn, "SELECT setting, current_setting('server_version_num') FROM pg_settings WHERE name = 'temp_file_limit'", 2)
	if err != nil {
		return err
	}
	kilobytes, limitErr := strconv.ParseInt(string(row[0]), 10, 64)
	version, versionErr := strconv.Atoi(string(row[1]))
	if err := errors.Join(limitErr, versionErr); err != nil {
		return err
	}
	if !advancesSafely(version) {
		return errOldMinor
	}
	if kilobytes >= 0 { // an administrator has chosen it
		b.tempBytes = min(kilobytes<<10, b.tempBytes)
		return nil
	}
	_, err = conn.PgConn().Exec(ctx, fmt.Sprint("SET temp_file_limit = ", b.tempBytes>>10)).ReadAll()
	if pgdial.Code(err) == "42501" {
		return errNoTempLimit
	}
	return err
}

func (b *bulkReader) rest(why error) {
	b.resting.until = time.Now().Add(restAfterRefusal)
	b.log.Info("a backlog is streamed, which is slower than reading it in bulk", "reason", why)
}

// checkSlot fails if the slot may have forgotten a commit that is yet to be passed on.
// It only ever moves forward, so an answer speaks for all that has been decoded before.
func (b *bulkReader) checkSlot() (*Slot, error) {
	slot, err := b.lookUp()
	if err == nil && (slot == nil || slot.Lost || slot.Confirmed > b.stretch.to) {
		return nil, retry.Againf("slot %s was dropped, invalidated or moved between two reads", b.slot)
	}
	return slot, err
}

func refused(err error) bool { return pgdial.Code(err) != "" || errors.Is(err, ErrPublicationMissing) }

// goOn begins the next read on a new link, or else streams. What Postgres refuses here is
// left to the stream, which either gets past it or stops at the right commit.
func (b *bulkReader) goOn(sample stretch, ended time.Time) error {
	err := b.beginRead(sample, ended)
	if refused(err) {
		b.rest(err)
		err = b.renewLink()
	}
	if err != nil {
		return err
	}
	if b.row == nil {
		err = b.start(b.stretch.to)
	}
	if _, slotErr := b.checkSlot(); slotErr != nil {
		return slotErr
	}
	return err
}

// beginRead confirms what it may, and sets row if a read is worth it.
func (b *bulkReader) beginRead(sample stretch, ended time.Time) error {
	// Advancing the slot reads the WAL once more, which only another read repays.
	slot, err := b.checkSlot()
	if err != nil || int64(slot.walEnd()-sample.to) < b.leastSpan {
		return err
	}
	name := pgdial.Literal(b.slot)
	_, err = b.link.ask(fmt.Sprintf("SELECT pg_replication_slot_advance(slot_name, '%[2]s') FROM pg_replication_slots "+
		"WHERE slot_name = %[1]s AND confirmed_flush_lsn < '%[2]s'", name, unbottle.LSN(b.confirmed.Load())))
	if err != nil {
		return err
	}
	if slot, err = b.checkSlot(); err != nil {
		return err
	}
	read, worthIt := b.plan(sample, ended, slot, 0)
	if !worthIt {
		return nil
	}
	b.log.Debug("reading a backlog in bulk", "from", sample.to, "to", read.to, "messages", read.messages)
	row, err := b.link.ask(fmt.Sprintf(readTimeouts+"COPY (SELECT lsn, data FROM pg_logical_slot_peek_binary_changes(%s, '%s', %d, "+
		"'proto_version', '1', 'publication_names', %s%s)) TO STDOUT (FORMAT binary)",
		name, read.to, read.messages, pgdial.Literal(pgdial.Quote(b.publication)), b.withMessages(", 'messages', 'true'")))
	b.row = bytes.TrimPrefix(row, binaryCopyHeader)
	return err
}

// read reads the next message that is no repeat, and returns its size.
func (b *bulkReader) read() (size int, err error) {
	for m := &b.message; !b.link.streaming.Load(); {
		r := reader{rest: b.row}
		if b.row = nil; r.rest == nil {
			if r.rest, err = b.link.receive(); err != nil {
				if refused(err) { // most likely the reader was too slow for its time
					b.rest(err)
				}
				return 0, err
			}
		}
		size = len(r.rest)
		if fields := int16(r.uint16()); fields < 0 { // the trailer
			if err := b.endRead(); err != nil {
				return 0, err
			}
			continue
		}
		r.take(4) // each field has its length
		m.At = unbottle.LSN(r.uint64())
		if err := m.parse(r.take(int(int32(r.uint32())))); err != nil {
			return 0, err
		}
		if m.Kind == Begin {
			m.Backlog, b.repeats = true, m.Commit.LSN < b.stretch.to
		}
		// A read describes a table only once, so that counts also in a repeat.
		if !b.repeats || m.Kind == Describe {
			return size, nil
		}
		b.repeats = m.Kind != Commit
	}
	return b.readStreamed()
}

func (b *bulkReader) endRead() error {
	if _, err := b.link.receive(); err != nil {
		return err
	}
	now := time.Now()
	if err := b.renewLink(); err != nil {
		return err
	}
	return b.goOn(b.endStretch(now), now)
}
