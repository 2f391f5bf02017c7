package pgsource

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
)

// pagesPerJob splits a large table between workers: 32 MB at the usual page size.
const pagesPerJob = 4096

// ErrSnapshotOutrun means that a migration got to a table between the snapshot
// and its copy. A new snapshot will do.
var ErrSnapshotOutrun = retry.Againf("a migration got in the way of the snapshot")

// Snapshot is the database as it was after the commits before LSN.
type Snapshot struct {
	LSN      unbottle.LSN
	Timeline uint32
	// Conn is in a read-only transaction that sees it.
	Conn *pgx.Conn

	watched *pgdial.Watched
	source  *Source
}

func (s *Source) importSnapshot(ctx context.Context, name string) (*pgdial.Watched, error) {
	importer, err := connect(ctx, s.url, s.values, lockTimeout(briefLockTimeout),
		pgdial.Settings{"max_parallel_workers_per_gather": "0"})
	if err != nil {
		return nil, err
	}
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " + pgdial.Literal(name)
	if err := importer.Conn.PgConn().Exec(ctx, begin).Close(); err != nil {
		importer.Close()
		// The exporter's connection was cut, whatever the error's class says.
		return nil, retry.Againf("import a snapshot: %s", err.Error())
	}
	return importer, nil
}

// Close lets go of the snapshot and its locks.
func (s *Snapshot) Close() { s.watched.Close() }

// Lock keeps migrations away from the tables until Close, and fails with
// ErrSnapshotOutrun if one has come already: TRUNCATE and rewrites do not keep
// rows for older snapshots. The tables come from this snapshot's catalog.
func (s *Snapshot) Lock(ctx context.Context, policy pgcatalog.Policy, tables []*pgcatalog.Table) error {
	for _, t := range tables {
		err := t.ReadFilters(ctx, s.Conn)
		if err == nil {
			err = lock(ctx, s.Conn, t)
		}
		switch pgdial.Code(err) {
		case "55P03", "40P01", "42P01", "3F000", "42703": // locked, or no longer there
			return fmt.Errorf("%w: %s: %s", ErrSnapshotOutrun, t.Name, err.Error())
		case "42501": // a privilege or a policy has changed since it went live
			return errors.Join(fmt.Errorf("read %s: %w", t.Name, err), errors.Join(t.Problems(s.Conn.Config().User)...))
		default:
			if err != nil {
				return fmt.Errorf("read %s: %w", t.Name, err)
			}
		}
	}
	catalog, err := pgcatalog.Read(ctx, s.source.Conn, policy.Publication)
	if err != nil {
		return err
	}
	now := map[unbottle.TableName]*pgcatalog.Table{}
	for _, t := range catalog.Published(policy.Selection) {
		now[t.Name] = t
	}
	for _, t := range tables {
		if now[t.Name] == nil || !t.StoredLike(now[t.Name]) {
			return fmt.Errorf("%w: %s has changed", ErrSnapshotOutrun, t.Name)
		}
	}
	return nil
}

// lock needs no more privileges than the copy does, unlike LOCK TABLE.
func lock(ctx context.Context, conn *pgx.Conn, t *pgcatalog.Table) error {
	return conn.PgConn().Exec(ctx, pgcatalog.OnSearchPath(t.Name, t.Select()+" LIMIT 0")).Close()
}

// RowWriter takes some of one table's rows. The cells are borrowed.
type RowWriter interface {
	WriteRow(cells []pgtext.Cell) error
	Flush() error
}

type copyJob struct {
	table *pgcatalog.Table
	index int
	pages string // a further condition
}

// Copy reads the locked tables on up to that many connections, each with
// writers of its own from newWriter, which is given a table's index.
func (s *Snapshot) Copy(ctx context.Context, tables []*pgcatalog.Table, workers int, newWriter func(table int) RowWriter) error {
	jobs, err := s.split(ctx, tables)
	if err != nil {
		return err
	}
	var name string
	if err := s.Conn.QueryRow(ctx, "SELECT pg_export_snapshot()").Scan(&name); err != nil {
		return fmt.Errorf("share the snapshot: %w", err)
	}
	queue := make(chan copyJob, len(jobs))
	for _, job := range jobs {
		queue <- job
	}
	group, groupCtx := errgroup.WithContext(ctx)
	var helpers sync.WaitGroup
	for range min(workers, len(jobs)) - 1 {
		helpers.Add(1)
		group.Go(func() error {
			defer helpers.Done()
			helper, err := s.source.importSnapshot(groupCtx, name)
			if err != nil {
				return err
			}
			defer helper.Close()
			return drain(groupCtx, helper.Conn, queue, newWriter)
		})
	}
	group.Go(func() error {
		if err := drain(groupCtx, s.Conn, queue, newWriter); err != nil {
			return err
		}
		helpers.Wait() // they may hand jobs back
		return drain(groupCtx, s.Conn, queue, newWriter)
	})
	return group.Wait()
}

func (s *Snapshot) split(ctx context.Context, tables []*pgcatalog.Table) (jobs []copyJob, err error) {
	for i, t := range tables {
		var pages int64
		err := s.Conn.QueryRow(ctx, `SELECT coalesce(max(pg_relation_size(leaf)), 0) / current_setting('block_size')::int
			FROM unnest($1::oid[]) AS leaf`, t.LeafOIDs()).Scan(&pages)
		if err != nil {
			return nil, fmt.Errorf("measure %s: %w", t.Name, err)
		}
		if pages <= pagesPerJob || !t.Splittable() {
			jobs = append(jobs, copyJob{table: t, index: i})
			continue
		}
		// Pages added from now on hold no row that the snapshot sees.
		for first := int64(0); first < pages; first += pagesPerJob {
			jobs = append(jobs, copyJob{t, i, fmt.Sprintf(" AND ctid >= '(%d,0)' AND ctid < '(%d,0)'", first, min(first+pagesPerJob, pages))})
		}
	}
	return jobs, nil
}

func drain(ctx context.Context, conn *pgx.Conn, queue chan copyJob, newWriter func(table int) RowWriter) error {
	for {
		var job copyJob
		select {
		case job = <-queue:
		default:
			return nil
		}
		// A migration that waits for the first connection's lock keeps the others
		// from getting theirs. The first never waits, and takes over.
		err := lock(ctx, conn, job.table)
		if pgdial.Code(err) == "55P03" {
			queue <- job
			return nil
		}
		if err == nil {
			err = job.run(ctx, conn, newWriter(job.index))
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", job.table.Name, err)
		}
	}
}

func (j copyJob) run(ctx context.Context, conn *pgx.Conn, rows RowWriter) error {
	parser := &copyParser{cells: make([]pgtext.Cell, len(j.table.Columns)), emit: rows.WriteRow}
	statement := "COPY (" + j.table.Select() + j.pages + " AND " + pgcatalog.OffSearchPath + ") TO STDOUT"
	_, err := conn.PgConn().CopyTo(ctx, parser, pgcatalog.OnSearchPath(j.table.Name, statement))
	if notUTF8(err) {
		return fmt.Errorf("%w; mend the value that has those bytes, or leave the table out with --exclude", err)
	} else if err != nil {
		return err
	}
	return rows.Flush()
}
