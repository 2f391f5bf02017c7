package pgsink

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Querier reads the target. A *pgx.Conn, a *pgxpool.Pool and a pgx.Tx all do.
// Its role needs to read unbottle.positions. [Wait] knows of joining tables only if it
// may read unbottle.sinks and unbottle.deferred too.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Position returns the named sink's committed position, which is zero before its
// first commit. In a repeatable-read transaction, it is the position of the very
// rows that the transaction sees.
func Position(ctx context.Context, db Querier, name string) (unbottle.Position, error) {
	sink, err := sinkstate.Read(ctx, db, name)
	return sink.Position, err
}

// Wait returns once the named sink, in any process, has committed every commit of
// the source before lsn, also if the source is quiet, and has loaded any tables that
// are joining. It returns ctx's error if ctx ends first. It polls,
// so db must not be a repeatable-read transaction.
func Wait(ctx context.Context, db Querier, name string, lsn unbottle.LSN) error {
	_, err := sinkstate.Wait(ctx, db, name, lsn)
	return err
}
