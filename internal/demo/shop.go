package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

var tableNames = []string{"customers", "products", "orders", "items"}

const tables = `
CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL);
CREATE TABLE products  (id serial PRIMARY KEY, price numeric(8,2) NOT NULL, supplied int NOT NULL, in_stock int NOT NULL);
CREATE TABLE orders    (id serial PRIMARY KEY, customer_id int NOT NULL, total numeric(10,2) NOT NULL);
CREATE TABLE items     (id serial PRIMARY KEY, order_id int NOT NULL, product_id int NOT NULL,
                        quantity int NOT NULL, amount numeric(10,2) NOT NULL);
CREATE INDEX ON items (order_id);`

const foreignKeys = `
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES orders, ADD FOREIGN KEY (product_id) REFERENCES products;`

var openingStock = fmt.Sprintf(`
INSERT INTO products SELECT n, 0.99 + n, 10000, 10000 FROM generate_series(1, %d) n;`, products)

const (
	products = 50
	clerks   = 4
	// The clerks' pause keeps the load within what both copies can follow. Flat out,
	// the naive one would be wrong merely for being behind.
	meanPause = 20 * time.Millisecond
	// openOrders is how many a clerk keeps, so that the auditor's query stays quick.
	openOrders = 25
)

// serve is one clerk, who places, extends and cancels orders until closing.
func serve(ctx context.Context, url string, closing time.Time, committed *atomic.Int64) error {
	conn, err := pgdial.Connect(ctx, "source", url)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	var orders []int
	for time.Now().Before(closing) {
		// A batch is one transaction.
		var transaction pgx.Batch
		switch {
		case len(orders) > openOrders:
			cancelOrder(&transaction, orders[0])
			orders = orders[1:]
		case len(orders) > 0 && rand.N(4) == 0:
			addItems(&transaction, orders[rand.N(len(orders))])
		default:
			var order int
			if err := conn.QueryRow(ctx, "SELECT nextval('orders_id_seq')").Scan(&order); err != nil {
				return fmt.Errorf("number an order: %w", err)
			}
			placeOrder(&transaction, order)
			orders = append(orders, order)
		}
		if err := conn.SendBatch(ctx, &transaction).Close(); err != nil {
			return fmt.Errorf("write to the shop: %w", err)
		}
		committed.Add(1)
		if err := retry.Sleep(ctx, retry.Jitter(meanPause)); err != nil {
			return err
		}
	}
	return nil
}

func placeOrder(transaction *pgx.Batch, order int) {
	transaction.Queue(`WITH customer AS (INSERT INTO customers VALUES (DEFAULT, $2) RETURNING id)
		INSERT INTO orders SELECT $1, id, 0 FROM customer`, order, fmt.Sprint("customer ", order))
	addItems(transaction, order)
}

// addItems takes products in the order of their ids, as cancelOrder does, so that
// clerks never deadlock.
func addItems(transaction *pgx.Batch, order int) {
	chosen := rand.Perm(products)[:1+rand.N(3)]
	slices.Sort(chosen)
	for _, product := range chosen {
		transaction.Queue(`WITH taken AS (UPDATE products SET in_stock = in_stock - $3 WHERE id = $2 RETURNING price)
			INSERT INTO items (order_id, product_id, quantity, amount) SELECT $1, $2, $3, $3 * price FROM taken`,
			order, 1+product, 1+rand.N(5))
	}
	transaction.Queue("UPDATE orders SET total = (SELECT sum(amount) FROM items WHERE order_id = $1) WHERE id = $1", order)
}

func cancelOrder(transaction *pgx.Batch, order int) {
	transaction.Queue(`SELECT FROM products WHERE id IN (SELECT product_id FROM items WHERE order_id = $1)
		ORDER BY id FOR NO KEY UPDATE`, order)
	transaction.Queue(`WITH returned AS (DELETE FROM items WHERE order_id = $1 RETURNING product_id, quantity)
		UPDATE products SET in_stock = in_stock + quantity
		FROM (SELECT product_id, sum(quantity) AS quantity FROM returned GROUP BY 1) r WHERE id = product_id`, order)
	transaction.Queue(`WITH cancelled AS (DELETE FROM orders WHERE id = $1 RETURNING customer_id)
		DELETE FROM customers USING cancelled WHERE id = customer_id`, order)
}
