// Package sinkstate keeps what the sinks of one database share: their positions,
// the catalog of which tables each owns and what it waits for, and the advisory locks
// by which a sink, its standbys and those who watch or hold it signal to each other.
//
// Safety rests on the positions alone: each target transaction ends with a
// compare-and-swap of its sink's row. The locks die with their sessions.
package sinkstate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	target  = "target"
	version = 1
	// mappedVersion marks the position of a sink that maps names. It stops the first
	// release, which would write to the tables of the source's names.
	mappedVersion = 2

	selectSinks = `SELECT name, version, position, COALESCE(commit_lsn, '0/0')::text, commit_time, updated_at FROM unbottle.positions`
)

// ErrMoved means that a sink's position is not where the caller last saw it.
var ErrMoved = errors.New("the sink's position has moved")

// Querier is a connection, a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Sink is a row of the position table.
type Sink struct {
	Name     string
	Position unbottle.Position
	// CommitLSN and CommitTime are those of the last transaction or snapshot
	// applied. They are zero before the first, and after a Move to the zero position.
	CommitLSN  unbottle.LSN
	CommitTime time.Time
	UpdatedAt  time.Time

	// Only List sets the rest. Running says whether a process is applying.
	Running bool
	Waiting Waiting
	// Tables are those that it owns.
	Tables   []unbottle.TableName
	Deferred []Deferred
}

// List returns a database's sinks, by name. It changes nothing.
func List(ctx context.Context, url string) ([]Sink, error) {
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(conn)
	sinks, err := query(ctx, conn, "ORDER BY name")
	if err != nil {
		return nil, err
	}
	access, err := Inspect(ctx, conn)
	for i := 0; err == nil && i < len(sinks); i++ {
		err = sinks[i].describe(ctx, conn, access)
	}
	return sinks, err
}

func (s *Sink) describe(ctx context.Context, conn *pgx.Conn, access Access) (err error) {
	if s.Running, err = running(ctx, conn, s.Name); err != nil {
		return err
	}
	if s.Waiting, err = LockWaiting(ctx, conn, s.Name); err != nil || !access.ReadCatalog {
		return err
	}
	if s.Waiting.For == "" {
		if s.Waiting, err = recordedWaiting(ctx, conn, s.Name); err != nil {
			return err
		}
	}
	claims, err := queryClaims(ctx, conn, "sink = $1", s.Name)
	for _, claim := range claims {
		s.Tables = append(s.Tables, claim.Table)
	}
	if err == nil && access.ReadDeferred {
		s.Deferred, err = queryDeferred(ctx, conn, s.Name)
	}
	return err
}

// Read returns the named sink, whose position is zero if it has never run.
func Read(ctx context.Context, db Querier, name string) (Sink, error) {
	sinks, err := query(ctx, db, "WHERE name = $1", name)
	if len(sinks) == 0 {
		return Sink{Name: name}, err
	}
	return sinks[0], err
}

func query(ctx context.Context, db Querier, clause string, args ...any) ([]Sink, error) {
	var sinks []Sink
	rows, err := db.Query(ctx, selectSinks+" "+clause, args...)
	if err == nil {
		sinks, err = pgx.CollectRows(rows, scanSink)
	}
	if err != nil && pgdial.Code(err) != undefinedTable {
		return nil, fmt.Errorf("read unbottle.positions: %w", err)
	}
	return sinks, nil
}

func scanSink(row pgx.CollectableRow) (sink Sink, err error) {
	var (
		stored        int
		position, lsn string
		commitTime    *time.Time
	)
	if err := row.Scan(&sink.Name, &stored, &position, &lsn, &commitTime, &sink.UpdatedAt); err != nil {
		return sink, err
	}
	if err := checkVersion(sink.Name, stored, mappedVersion); err != nil {
		return sink, err
	}
	if commitTime != nil {
		sink.CommitTime = *commitTime
	}
	if err := errors.Join(sink.Position.UnmarshalText([]byte(position)), sink.CommitLSN.UnmarshalText([]byte(lsn))); err != nil {
		return sink, retry.Permanentf("the row of sink %q in the target's unbottle.positions: %w; or delete that row, and start the sink afresh with MirrorOptions.Replace", sink.Name, err)
	}
	return sink, nil
}

func checkVersion(sink string, stored, newest int) error {
	if stored < version || stored > newest {
		return retry.Permanentf("the target's row of sink %q has version %d, and this release reads version %d: upgrade unbottle", sink, stored, newest)
	}
	return nil
}

// Move sets a sink's position if it is still from, and otherwise returns
// ErrMoved. A running sink notices within a second and resumes there. The zero
// position starts it afresh.
func Move(ctx context.Context, url, name string, from, to unbottle.Position) error {
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	if from.IsZero() {
		if _, err := register(ctx, conn, name); err != nil {
			return err
		}
	}
	tag, err := conn.Exec(ctx, `UPDATE unbottle.positions SET position = $3, updated_at = now(),
		  commit_lsn = CASE WHEN $3 <> '' THEN commit_lsn END, commit_time = CASE WHEN $3 <> '' THEN commit_time END
		WHERE name = $1 AND position = $2 AND version <= $4`, name, from.String(), to.String(), mappedVersion)
	switch {
	case err != nil && pgdial.Code(err) != undefinedTable:
		return fmt.Errorf("move sink %q: %w", name, err)
	case tag.RowsAffected() == 0:
		return fmt.Errorf("move sink %q: %w since it was read: look at it again", name, ErrMoved)
	}
	return nil
}
