// Index keeps three tables in a SQLite file, whose view "purchases" says who bought what.
// The position commits with the rows, so kill it at any time. Readers of the file see
// only states that the source had, even during a migration.
package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

//go:embed index.sql
var schema string

var columns = map[string][]string{"customers": {"name"}, "orders": {"customer_id", "notes"}, "items": {"order_id", "product"}}

// index is an unbottle.Handler for one transaction.
type index struct{ *sql.Tx }

func (x index) Truncate(c unbottle.Change) error { return x.exec(c, "DELETE FROM %s") }
func (x index) Delete(c unbottle.Change) error   { return x.exec(c, "DELETE FROM %s WHERE id = :old") }
func (x index) Insert(c unbottle.Change) error   { return x.put(c, "INSERT INTO %s (id) VALUES (:id)") }
func (x index) Update(c unbottle.Change) error {
	return x.put(c, "UPDATE %s SET id = :id WHERE id = :old")
}

func (x index) put(c unbottle.Change, statement string) error {
	err := x.exec(c, statement)
	for _, column := range columns[c.Table.Name] {
		var value *string
		// A large value that an update left alone stays. A column that is gone is an error.
		if scanErr := c.After.Scan(column, &value); !errors.Is(scanErr, unbottle.ErrNotSent) {
			err = errors.Join(err, scanErr, x.exec(c, "UPDATE %s SET "+column+" = :value WHERE id = :id", sql.Named("value", value)))
		}
	}
	return err
}

func (x index) exec(c unbottle.Change, statement string, args ...any) error {
	id, err := c.Key()
	old, _ := c.OldKey()
	if err == nil || c.Op == unbottle.Truncate {
		_, err = x.Exec(fmt.Sprintf(statement, c.Table.Name), append(args, sql.Named("id", id), sql.Named("old", old))...)
	}
	return err
}

func main() {
	config := consumer.Config{Tables: []string{"customers", "orders", "items"}, OnStale: consumer.StaleWait}
	flag.StringVar(&config.Registry, "registry", "zk://127.0.0.1:2181", "where to find the namespace")
	flag.StringVar(&config.Namespace, "namespace", "shop", "the database's published name")
	file := flag.String("file", "index.db", "the SQLite file")
	flag.Parse()
	ctx, db := context.Background(), must(sql.Open("sqlite", *file+"?_pragma=busy_timeout(10000)"))
	must(db.Exec(schema))
	var saved string
	check(db.QueryRow("SELECT saved FROM position").Scan(&saved))
	// Follow also reports idle progress, which keeps the position ahead of Kafka's retention.
	for txn, err := range must(consumer.Open(ctx, config)).Follow(ctx, must(unbottle.ParsePosition(saved))) {
		check(err)
		if len(txn.Removes) > 0 {
			log.Fatal("no longer published: ", txn.Removes)
		}
		tx := must(db.Begin())
		check(txn.Dispatch(index{tx}))
		must(tx.Exec("UPDATE position SET saved = ?", txn.Position.String()))
		check(tx.Commit())
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
