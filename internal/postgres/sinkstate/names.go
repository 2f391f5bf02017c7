package sinkstate

// A sink that maps names records, with each table that it claims or defers, what that is
// called in the source. The column source is NULL where the two are the same.

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

func (s *Session) sourceOf(table unbottle.TableName) *string {
	if source := s.Names.Source(table); source != table {
		return new(source.String())
	}
	return nil
}

// KeepNames is CheckNames for a mirror that is about to apply.
func (s *Session) KeepNames(ctx context.Context, names *namemap.Tracker) error {
	needed := version
	if !names.IsZero() {
		needed = mappedVersion
		if !s.access.WriteCatalog {
			return retry.Permanentf("the role cannot record how the sink maps names: run in the target: %s", s.access.CatalogGrants())
		}
	}
	if !s.access.ReadCatalog {
		return nil
	}
	if s.HasApplied() {
		if err := CheckNames(ctx, s.Conn, s.access, s.name, names); err != nil {
			return err
		}
	}
	if _, err := s.Conn.Exec(ctx, "UPDATE unbottle.positions SET version = $2 WHERE name = $1 AND version <> $2", s.name, needed); err != nil {
		return fmt.Errorf("record in the target whether the sink maps names: %w", err)
	}
	return nil
}

// CheckNames refuses to rename a table of a sink that has applied something, since the
// table of the new name would lack its rows. It reserves the names that the sink has.
func CheckNames(ctx context.Context, conn *pgx.Conn, access Access, sink string, names *namemap.Tracker) error {
	afresh := fmt.Sprintf("or start it afresh with `unbottle position --sink %s --reset`", suggest.ShellWord(sink))
	if !names.IsZero() {
		enrolled, err := ReadEnrolment(ctx, conn, sink)
		if err != nil {
			return err
		}
		if !enrolled.TablesListed {
			return retry.Permanentf("sink %q has its tables under the source's names: run it once without mapping any, %s", sink, afresh)
		}
	}
	query := "SELECT schema_name, table_name, source, mirrored FROM unbottle.tables WHERE sink = $1"
	if access.ReadDeferred {
		query += " UNION ALL SELECT schema_name, table_name, source, true FROM unbottle.deferred WHERE sink = $1"
	}
	type named struct {
		Schema, Name string
		Source       *string
		Mirrored     bool
	}
	rows, _ := conn.Query(ctx, query+" ORDER BY 1, 2", sink)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[named])
	if err != nil {
		return fmt.Errorf("read the target's unbottle.tables: %w", err)
	}
	for _, table := range tables {
		target := unbottle.TableName{Schema: table.Schema, Name: table.Name}
		source := target
		if table.Source != nil {
			if source, err = unbottle.ParseTableName(*table.Source); err != nil {
				return retry.Permanentf("the target's record of %s is damaged: %w; mend its source in unbottle.tables, %s", target, err, afresh)
			}
		}
		if now := names.Target(source); now != target && table.Mirrored {
			return retry.Permanentf("sink %q has the source's %s in %s, and would now write it to %s: "+
				"set MirrorOptions.MapSchemas and MirrorOptions.MapTables as before, %s", sink, source, target, now, afresh)
		}
		if names.IsZero() {
			continue
		}
		if err := names.Reserve(source, target); err != nil {
			return err
		}
	}
	return nil
}
