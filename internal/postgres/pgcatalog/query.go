package pgcatalog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// ReadFilters must come before Where and Select. Printing a row filter locks its
// table, which is why Read leaves that out.
func (t *Table) ReadFilters(ctx context.Context, conn *pgx.Conn) error {
	t.filters = map[uint32]string{0: "true"}
	for _, l := range t.Leaves {
		if _, read := t.filters[l.filterEntry]; read {
			continue
		}
		// It is NULL once the table is dropped, which the query will then report.
		var filter string
		err := conn.QueryRow(ctx, "SELECT coalesce(pg_get_expr(prqual, prrelid), 'false') FROM pg_publication_rel WHERE oid = $1", l.filterEntry).Scan(&filter)
		if errors.Is(err, pgx.ErrNoRows) {
			return fmt.Errorf("the row filter of %s has changed: %w", t.Name, ErrMigrated)
		}
		if err != nil {
			return err
		}
		t.filters[l.filterEntry] = filter
	}
	return nil
}

// From returns the table's name for a FROM clause, without its inheritance children.
func (t *Table) From() string {
	if t.Root.Partitioned {
		return quote(t.Name)
	}
	return "ONLY " + quote(t.Name)
}

// Where returns the condition that the published rows meet.
func (t *Table) Where() string {
	if !t.Root.Partitioned {
		return "(" + t.filters[t.Leaves[0].filterEntry] + ")"
	}
	// Foreign and unlogged partitions are not published.
	byFilter := map[uint32][]string{}
	for _, l := range t.Leaves {
		byFilter[l.filterEntry] = append(byFilter[l.filterEntry], fmt.Sprint(l.OID))
	}
	conditions := []string{"false"}
	for entry, oids := range byFilter {
		conditions = append(conditions, fmt.Sprintf("tableoid = ANY ('{%s}'::oid[]) AND (%s)", strings.Join(oids, ","), t.filters[entry]))
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// Select returns the query for the published columns of the published rows. It
// ends in its WHERE clause.
func (t *Table) Select() string {
	columns := t.ColumnNames()
	for i, name := range columns {
		columns[i] = pgdial.Quote(name)
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM " + t.From() + " WHERE " + t.Where()
}

// OnSearchPath wraps a statement that reads a table, for use in a transaction.
// Planning it expands the functions in the table's indexes and constraints, which
// may call others by their bare names, as the application's search path allows.
// The statement must name nothing that a user's function or operator could match
// better than a built-in one.
func OnSearchPath(table unbottle.TableName, statement string) string {
	return `SELECT set_config('search_path', concat_ws(', ', 'pg_catalog', ` + pgdial.Literal(pgdial.Quote(table.Schema)) + `, (
		SELECT string_agg(substr(setting, length('search_path=') + 1), ', ') FROM pg_db_role_setting, unnest(setconfig) AS setting
		WHERE setrole = 0 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND starts_with(setting, 'search_path=')), 'public'), true); ` + statement + `; SET LOCAL search_path = pg_catalog`
}

// OffSearchPath is a condition that undoes OnSearchPath before a query's first
// row, so that regclass and its kin are printed in full.
const OffSearchPath = `(SELECT pg_catalog.set_config('search_path', 'pg_catalog', true)) IS NOT NULL`
