package pgcatalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// ReadBounds adds the partitions' bounds, which only a namespace that carries DDL needs.
func (c *Catalog) ReadBounds(ctx context.Context, conn *pgx.Conn) error {
	var oid uint32
	var bound string
	rows, _ := conn.Query(ctx, "SELECT c.oid, pg_get_expr(relpartbound, 0) FROM pg_class c WHERE relpartbound IS NOT NULL AND "+userTables)
	_, err := pgx.ForEachRow(rows, []any{&oid, &bound}, func() error {
		if r := c.relations[oid]; r != nil {
			r.Bound = bound
		}
		return nil
	})
	if pgdial.Code(err) != "" { // printing a value goes by its type as it is now, which may be gone
		return retry.Againf("read the partitions' bounds: %s", err.Error())
	} else if err != nil {
		return fmt.Errorf("read the partitions' bounds: %w", err)
	}
	return nil
}

// Bounds says which of its table's rows a partition has.
func (l *Leaf) Bounds() (bounds []unbottle.PartitionBound) {
	for i, r := range l.Path[1:] {
		bounds = append(bounds, unbottle.PartitionBound{Columns: l.Path[i].columnNames(l.Path[i].PartitionKey), Bound: r.Bound})
	}
	return bounds
}
