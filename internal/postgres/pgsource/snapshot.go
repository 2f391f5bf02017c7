package pgsource

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Snapshot is the database as it was after the commits before LSN.
type Snapshot struct {
	LSN unbottle.LSN
	// Conn is in a read-only transaction that sees it.
	Conn *pgx.Conn

	watched *pgdial.Watched
}

// TakeSnapshot returns a snapshot that is tied to a point of the stream, by way
// of a temporary slot. It fails with SQLSTATE 55P03 if a running transaction
// outlasts timeout; zero waits for ever.
func (s *Source) TakeSnapshot(ctx context.Context, timeout time.Duration) (*Snapshot, error) {
	exporter, err := connect(ctx, s.url, replication, lockTimeout(timeout))
	if err != nil {
		return nil, err
	}
	defer exporter.Close()
	lsn, name, err := createSlot(ctx, exporter.Conn, "unbottle_copy_"+strings.ToLower(rand.Text())+" TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT")
	if err != nil {
		return nil, err
	}
	// The name holds only while the exporter stays idle; an importer keeps the snapshot.
	importer, err := connect(ctx, s.url, s.values, lockTimeout(briefLockTimeout), oneProcess)
	if err != nil {
		return nil, err
	}
	if err := importer.Conn.PgConn().Exec(ctx, beginReading+"; SET TRANSACTION SNAPSHOT "+pgdial.Literal(name)).Close(); err != nil {
		importer.Close()
		// The exporter's connection was cut, whatever the error's class says.
		return nil, retry.Againf("import a snapshot: %s", err.Error())
	}
	return &Snapshot{LSN: lsn, Conn: importer.Conn, watched: importer}, nil
}

// Close lets go of the snapshot and its locks.
func (s *Snapshot) Close() { s.watched.Close() }
