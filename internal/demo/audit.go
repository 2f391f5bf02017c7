package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// auditPause leaves the processor to those being audited.
const auditPause = 2 * time.Millisecond

// Faults names what an audit looks for. The shop's every commit is free of them.
var Faults = [...]string{
	"an order with no items",
	"a total that does not add up",
	"a row whose parent is missing",
	"stock that does not add up",
}

// Being one statement, it reads one snapshot. Its last column tells states apart.
const auditQuery = `
WITH ordered AS (SELECT order_id, sum(amount) AS amount FROM items GROUP BY 1),
     sold AS (SELECT product_id, sum(quantity) AS quantity FROM items GROUP BY 1)
SELECT ARRAY[
  EXISTS (SELECT FROM orders WHERE id NOT IN (SELECT order_id FROM ordered)),
  EXISTS (SELECT FROM orders JOIN ordered ON order_id = id WHERE total <> amount),
  EXISTS (SELECT FROM ordered WHERE order_id NOT IN (SELECT id FROM orders))
    OR EXISTS (SELECT FROM orders WHERE customer_id NOT IN (SELECT id FROM customers)),
  EXISTS (SELECT FROM products LEFT JOIN sold ON product_id = id WHERE in_stock + coalesce(quantity, 0) <> supplied)],
  (SELECT coalesce(sum(id), 0) FROM items)`

// Audit counts the reads of one copy.
type Audit struct {
	Reads int64
	// Inconsistent reads saw at least one fault, and ByFault counts them for each
	// of Faults.
	Inconsistent int64
	ByFault      [len(Faults)]int64
	// States is how many different ones were seen. A copy that stood still would be
	// consistent too.
	States int64

	state int64
}

// audit reads the copies in turn, and so equally often, until closing.
func audit(ctx context.Context, closing time.Time, urls ...string) ([]Audit, error) {
	var conns []*pgx.Conn
	for _, url := range urls {
		conn, err := pgdial.Connect(ctx, "target", url)
		if err != nil {
			return nil, err
		}
		defer pgdial.Close(conn)
		conns = append(conns, conn)
	}
	audits := make([]Audit, len(conns))
	for time.Now().Before(closing) {
		for i, conn := range conns {
			if err := audits[i].read(ctx, conn); err != nil {
				return nil, err
			}
			if err := retry.Sleep(ctx, auditPause); err != nil {
				return nil, err
			}
		}
	}
	return audits, nil
}

func (a *Audit) read(ctx context.Context, conn *pgx.Conn) error {
	var found [len(Faults)]bool
	var state int64
	if err := conn.QueryRow(ctx, auditQuery).Scan(&found, &state); err != nil {
		return fmt.Errorf("audit a copy: %w", err)
	}
	if a.Reads++; a.Reads == 1 || state != a.state {
		a.States, a.state = a.States+1, state
	}
	if found != [len(Faults)]bool{} {
		a.Inconsistent++
	}
	for i, fault := range found {
		if fault {
			a.ByFault[i]++
		}
	}
	return nil
}
