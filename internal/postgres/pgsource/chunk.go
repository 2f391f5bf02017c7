package pgsource

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

const beginReading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

var oneProcess = pgdial.Settings{"max_parallel_workers_per_gather": "0"}

// Chunk is some of a table's rows: those with these Keys, whose cells are in the order
// of the table's Key; or else those of the pages from First up to End; or else all.
type Chunk struct {
	Table      *pgcatalog.Table
	Keys       [][]pgtext.Cell
	First, End int64
}

// ChunkReader is a connection for reading chunks, one at a time.
type ChunkReader struct{ watched *pgdial.Watched }

// NewChunkReader opens one. Unlike the rest of a Source, it may be called at any time.
func (s *Source) NewChunkReader(ctx context.Context) (*ChunkReader, error) {
	// Whatever the statistics say, a chunk must not cost a scan of its table.
	watched, err := connect(ctx, s.url, s.values, lockTimeout(briefLockTimeout), oneProcess, pgdial.Settings{"enable_seqscan": "off"})
	return &ChunkReader{watched}, err
}

// Close ends the connection, and with it any snapshot and lock.
func (r *ChunkReader) Close() { r.watched.Close() }

// PID is the server's process.
func (r *ChunkReader) PID() uint32 { return pgdial.SessionOf(r.watched.Conn).PID }

// Read reads a chunk in a transaction of its own. It calls started once it has its
// snapshot and lock, and then writes each row as a line for [EachRow]. It fails with
// pgcatalog.ErrMigrated if the table is not as the chunk has it. After an error the
// reader must be closed.
func (r *ChunkReader) Read(ctx context.Context, chunk Chunk, started func(pgcatalog.Locked), rows io.Writer) error {
	table := *chunk.Table // whose filters are this read's own
	err := r.read(ctx, &table, chunk, started, rows)
	if table.HidesColumns() {
		withhold(err)
	}
	switch code := pgdial.Code(err); {
	case err == nil:
		return nil
	case code == "55P03", code == "40P01", code == "42P01", code == "3F000", code == "42703", code == "22P02" && chunk.Keys != nil:
		return fmt.Errorf("%w: %s", pgcatalog.ErrMigrated, err.Error()) // it is locked, or a name or a label has gone
	case code == "42501": // a privilege or a policy has changed since it went live
		return errors.Join(fmt.Errorf("read %s: %w", table.Name, err), errors.Join(table.Problems(r.watched.Conn.Config().User)...))
	case notUTF8(err):
		return fmt.Errorf("read %s: %w; mend the value that has those bytes, or leave the table out with Config.Exclude", table.Name, err)
	}
	return fmt.Errorf("read %s: %w", table.Name, err)
}

func (r *ChunkReader) read(ctx context.Context, table *pgcatalog.Table, chunk Chunk, started func(pgcatalog.Locked), rows io.Writer) error {
	conn := r.watched.Conn
	if err := table.ReadFilters(ctx, conn); err != nil {
		return err
	}
	// Unlike LOCK TABLE, this needs no more privileges than the read does.
	if err := conn.PgConn().Exec(ctx, beginReading+"; "+pgcatalog.OnSearchPath(table.Name, table.Select()+" LIMIT 0")).Close(); err != nil {
		return err
	}
	locked, err := table.CheckLocked(ctx, conn)
	if err != nil {
		return err
	}
	condition := "true"
	if chunk.Keys != nil {
		if condition, err = table.HasKeyIn(ctx, conn, chunk.Keys); err != nil {
			return err
		}
	} else if chunk.End > 0 {
		condition = fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", chunk.First, chunk.End)
	}
	started(locked)
	statement := "COPY (" + table.Select() + " AND " + condition + " AND " + pgcatalog.OffSearchPath + ") TO STDOUT"
	_, err = conn.PgConn().CopyTo(ctx, rows, pgcatalog.OnSearchPath(table.Name, statement)+"; COMMIT")
	return err
}

// Blockers returns the processes that hold a lock on a table for which another waits.
func (r *ChunkReader) Blockers(ctx context.Context) (pids []uint32, err error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	err = r.watched.Conn.QueryRow(ctx, `SELECT ARRAY(
		SELECT DISTINCT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE locktype = 'relation' AND NOT granted)`).Scan(&pids)
	if err != nil {
		return nil, fmt.Errorf("look for waiting locks: %w", err)
	}
	return pids, nil
}
