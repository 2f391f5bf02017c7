package histories

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// state is a database's tables by name, read with no help from the product.
type state map[string]table

type table struct {
	oid     string
	columns []string
	// rows hold the text of each value that is not NULL. So a column or table that
	// the mirror has yet to make is equal to an empty one.
	rows []map[string]string
}

const mirroredTables = `SELECT format('%I.%I', nspname, relname), c.oid, format('TABLE ONLY %I.%I', nspname, relname)
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid >= 16384 AND relkind = 'r' AND nspname <> 'unbottle'`

// claimedTables leaves out those that the mirror keeps from an earlier table of their name.
const claimedTables = mirroredTables + ` AND (nspname, relname) IN (SELECT schema_name, table_name FROM unbottle.tables WHERE mirrored)`

// readState takes a query for each table's name, OID and the query for its rows.
func readState(ctx context.Context, conn *pgx.Conn, listing string) (state, error) {
	listed, err := query(ctx, conn, listing)
	if err != nil {
		return nil, err
	}
	var queries []string
	for _, row := range listed[0].Rows {
		queries = append(queries, string(row[2]))
	}
	results, err := query(ctx, conn, strings.Join(queries, ";"))
	if err != nil {
		return nil, err
	}
	s := state{}
	for i, row := range listed[0].Rows {
		s[string(row[0])] = newTable(string(row[1]), results[i])
	}
	return s, nil
}

func query(ctx context.Context, conn *pgx.Conn, sql string) ([]*pgconn.Result, error) {
	return conn.PgConn().Exec(ctx, sql).ReadAll()
}

func newTable(oid string, result *pgconn.Result) table {
	t := table{oid: oid}
	for _, field := range result.FieldDescriptions {
		t.columns = append(t.columns, field.Name)
	}
	for _, values := range result.Rows {
		row := map[string]string{}
		for i, value := range values {
			if value != nil {
				row[t.columns[i]] = shorten(string(value))
			}
		}
		t.rows = append(t.rows, row)
	}
	return t
}

func shorten(value string) string {
	if len(value) > 100 {
		return fmt.Sprintf("%d bytes, %.6x", len(value), sha256.Sum256([]byte(value)))
	}
	return value
}

func (t table) lines(columns []string) (lines []string) {
	for _, row := range t.rows {
		line := "\t"
		for _, column := range columns {
			if value, notNull := row[column]; notNull {
				line += fmt.Sprintf(" %s=%q", column, value)
			}
		}
		lines = append(lines, line+"\n")
	}
	slices.Sort(lines)
	return lines
}

// difference describes the first table of the source that the mirror has wrong.
// The mirror may have more tables and columns, since it never drops any.
func difference(source, mirror state) string {
	for _, name := range slices.Sorted(maps.Keys(source)) {
		columns := source[name].columns
		want, got := source[name].lines(columns), mirror[name].lines(columns)
		if !slices.Equal(want, got) {
			return fmt.Sprintf("%s has in the source\n%sand in the mirror\n%s", name, strings.Join(want, ""), strings.Join(got, ""))
		}
	}
	return ""
}

// lasting returns the tables and columns that the later states have too. A producer
// that lags may never learn of the others.
func (s state) lasting(later []state) state {
	kept := maps.Clone(s)
	for _, next := range later {
		for name, t := range kept {
			t.columns = slices.DeleteFunc(slices.Clone(t.columns), func(c string) bool { return !slices.Contains(next[name].columns, c) })
			kept[name] = t
			if next[name].oid != t.oid {
				delete(kept, name)
			}
		}
	}
	return kept
}
