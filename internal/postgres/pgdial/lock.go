package pgdial

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/retry"
)

// Lease is how long a frozen or cut-off process keeps its lock.
const Lease = 15 * time.Second

const (
	renewEvery = 2 * time.Second
	tryEvery   = 500 * time.Millisecond
)

// LockKey turns a name into the key of an advisory lock.
func LockKey(name string) int64 {
	digest := sha256.Sum256([]byte("unbottle " + name))
	return int64(binary.BigEndian.Uint64(digest[:]))
}

// WithLock waits for the named advisory lock, calling standby once if another
// has it, and runs work while it holds the lock. work's context ends if the lock
// may have been lost. The lock only keeps rivals out of each other's way: it can
// be lost before its holder knows, so safety must rest on something else.
func WithLock(ctx context.Context, role, url, name string, standby func(), work func(context.Context) error) error {
	return withLock(ctx, role, url, func(conn *pgx.Conn) error { return acquire(ctx, conn, LockKey(name), standby) }, work)
}

// WithLockNext is WithLock for a caller that goes ahead of all standbys. If another
// has the lock, evict must make it let go within a Lease.
func WithLockNext(ctx context.Context, role, url, name string, evict, work func(context.Context) error) error {
	return withLock(ctx, role, url, func(conn *pgx.Conn) error { return acquireNext(ctx, conn, LockKey(name), evict) }, work)
}

func withLock(ctx context.Context, role, url string, lock func(*pgx.Conn) error, work func(context.Context) error) error {
	// The server ends the session, and so frees the lock, if we stop talking.
	conn, err := Connect(ctx, role, url, Reading, Settings{"idle_session_timeout": strconv.FormatInt(Lease.Milliseconds(), 10)})
	if err != nil {
		return err
	}
	defer Close(conn)
	if err := lock(conn); err != nil {
		return fmt.Errorf("lock the %s: %w", role, err)
	}
	defer release(conn)

	held, lose := context.WithCancelCause(ctx)
	renewed := make(chan struct{})
	go func() {
		defer close(renewed)
		lose(retry.Againf("lost the connection that holds the %s's lock: %w", role, renew(held, conn)))
	}()
	err = work(held)
	if err != nil && held.Err() != nil && retry.Transient(err) {
		err = context.Cause(held)
	}
	lose(nil)
	<-renewed
	return err
}

func acquire(ctx context.Context, conn *pgx.Conn, key int64, standby func()) error {
	for first := true; ; first = false {
		if locked, err := tryLock(ctx, conn, key); err != nil || locked {
			return err
		}
		if first {
			standby()
		}
		if err := retry.Sleep(ctx, retry.Jitter(tryEvery)); err != nil {
			return err
		}
	}
}

func tryLock(ctx context.Context, conn *pgx.Conn, key int64) (locked bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, Lease)
	defer cancel()
	err = conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", key).Scan(&locked)
	return locked, err
}

// acquireNext waits in the server's queue, which standbys never join. It tries a few
// times, since the holder may let go and return before this is queued.
func acquireNext(ctx context.Context, conn *pgx.Conn, key int64, evict func(context.Context) error) error {
	const attempts, lockNotAvailable = 3, "55P03"
	if locked, err := tryLock(ctx, conn, key); err != nil || locked {
		return err
	}
	for range attempts {
		if err := evict(ctx); err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, 2*Lease)
		_, err := conn.Exec(bounded, fmt.Sprintf("SET LOCAL lock_timeout = %d; SELECT pg_advisory_lock(%d)", Lease.Milliseconds(), key))
		cancel()
		if Code(err) != lockNotAvailable {
			return err
		}
	}
	return errors.New("its holder does not let go: stop that process, and try again")
}

// release frees the lock before the caller goes on. Hanging up would free it only
// once the server's process has ended, and a successor could still find it taken.
func release(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = conn.Exec(ctx, "SELECT pg_advisory_unlock_all()") // failing that, the session's end frees it
}

// renew keeps the session busy, and returns why it no longer can.
func renew(ctx context.Context, conn *pgx.Conn) error {
	for {
		// Listening, and not sleeping, notices at once when the server hangs up.
		pause, cancel := context.WithTimeout(ctx, renewEvery)
		err := conn.PgConn().WaitForNotification(pause)
		cancel()
		if conn.IsClosed() {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, Lease-renewEvery)
		err = conn.Ping(bounded)
		cancel()
		if err != nil {
			return err
		}
	}
}
