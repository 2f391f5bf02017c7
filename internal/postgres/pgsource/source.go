package pgsource

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Source is a database, with an ordinary connection to it. It is not safe for
// concurrent use.
type Source struct {
	// Conn is for short queries. It waits only briefly for locks, since the
	// application's own statements would queue behind it.
	Conn *pgx.Conn
	// HidesColumns keeps values out of the errors of its streams.
	HidesColumns bool

	watched  *pgdial.Watched
	url      string
	values   pgdial.Settings // for connections that carry rows
	messages bool
}

// QueryTimeout bounds short queries, since the connection may be half open.
const QueryTimeout = time.Minute

// briefLockTimeout is below the default deadlock_timeout, so that in a deadlock we
// give way before Postgres picks a victim.
const briefLockTimeout = 500 * time.Millisecond

// Connect opens the source.
func Connect(ctx context.Context, url string) (*Source, error) {
	watched, err := connect(ctx, url, lockTimeout(briefLockTimeout))
	if err != nil {
		return nil, err
	}
	s := &Source{Conn: watched.Conn, watched: watched, url: url}
	if s.Conn.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		// The server would refuse bytes that are not UTF-8 without saying where.
		s.values = pgdial.Settings{"client_encoding": "SQL_ASCII"}
	}
	return s, nil
}

// Close ends the connection.
func (s *Source) Close() { s.watched.Close() }

func lockTimeout(d time.Duration) pgdial.Settings {
	return pgdial.Settings{"lock_timeout": strconv.FormatInt(d.Milliseconds(), 10)}
}

var replication = pgdial.Settings{"replication": "database"}

func connect(ctx context.Context, url string, extra ...pgdial.Settings) (*pgdial.Watched, error) {
	cfg, err := pgdial.Config("source", url, append(extra, pgdial.Reading)...)
	if err != nil {
		return nil, err
	}
	return pgdial.ConnectWatched(ctx, "source", cfg, slog.New(slog.DiscardHandler)) // callers say what they wait for
}

// CheckReplication fails unless the server accepts a replication connection.
func (s *Source) CheckReplication(ctx context.Context) error {
	conn, err := connect(ctx, s.url, replication)
	if err == nil {
		conn.Close()
	}
	return err
}

// command runs a replication command that answers with one row of at least that
// many columns.
func command(ctx context.Context, conn *pgx.Conn, text string, columns int) ([][]byte, error) {
	results, err := conn.PgConn().Exec(ctx, text).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) < columns {
		return nil, fmt.Errorf("unexpected answer to %s", text)
	}
	return results[0].Rows[0], nil
}

// History is the line of descent of the source's WAL.
type History struct {
	Timeline uint32
	// End is how far the WAL has been flushed.
	End unbottle.LSN
	// Forks says where each earlier timeline was left.
	Forks map[uint32]unbottle.LSN
}

func readHistory(ctx context.Context, conn *pgx.Conn) (h History, err error) {
	row, err := command(ctx, conn, "IDENTIFY_SYSTEM", 3)
	if err != nil {
		return h, err
	}
	timeline, err := strconv.ParseUint(string(row[1]), 10, 32)
	if err != nil {
		return h, err
	}
	h.Timeline, h.Forks = uint32(timeline), map[uint32]unbottle.LSN{}
	if h.End, err = unbottle.ParseLSN(string(row[2])); err != nil || timeline == 1 {
		return h, err
	}
	if row, err = command(ctx, conn, fmt.Sprint("TIMELINE_HISTORY ", timeline), 2); pgdial.Code(err) == "58P01" {
		return h, nil // some restores leave no history file
	} else if err != nil {
		return h, err
	}
	for line := range strings.Lines(string(row[1])) {
		var parent, high, low uint32
		if _, err := fmt.Sscanf(line, "%d %X/%X", &parent, &high, &low); err == nil {
			h.Forks[parent] = unbottle.LSN(high)<<32 | unbottle.LSN(low)
		}
	}
	return h, nil
}

// Contains explains why the WAL up to lsn, as it was on a timeline, is not the
// source's past.
func (h History) Contains(timeline uint32, lsn unbottle.LSN) error {
	fork, descends := h.Forks[timeline]
	switch {
	case timeline != h.Timeline && !descends:
		return fmt.Errorf("the source is on timeline %d, which does not descend from the published timeline %d", h.Timeline, timeline)
	case timeline != h.Timeline && fork < lsn:
		return fmt.Errorf("the source left timeline %d at %s, but commits up to %s were published: a failover or restore lost them",
			timeline, fork, lsn)
	case h.End < lsn:
		return fmt.Errorf("the source's WAL ends at %s, but commits up to %s were published: it was restored from an older copy", h.End, lsn)
	}
	return nil
}
