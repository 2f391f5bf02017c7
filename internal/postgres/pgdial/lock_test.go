package pgdial_test

import (
	"context"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTheLockIsFreeOnReturnEvenIfTheServerIsSlow(t *testing.T) {
	db := testenv.Database(t)
	rival := db.Connect(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := pgdial.WithLock(ctx, "source", db.URL, "name", func() {}, func(context.Context) error {
		defer stop()
		holder, err := strconv.Atoi(db.Query(t, "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"))
		if err != nil {
			return err
		}
		err = syscall.Kill(holder, syscall.SIGSTOP)
		time.AfterFunc(100*time.Millisecond, func() { _ = syscall.Kill(holder, syscall.SIGCONT) })
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	var free bool
	if err := rival.QueryRow(t.Context(), "SELECT pg_try_advisory_lock($1)", pgdial.LockKey("name")).Scan(&free); err != nil || !free {
		t.Errorf("the lock is still held (%v)", err)
	}
}
