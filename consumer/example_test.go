package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

func Example() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for txn, err := range c.Transactions(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		for change, err := range txn.Changes() {
			if err != nil {
				log.Fatal(err)
			}
			if change.Op == unbottle.Insert && change.Table.Name == "orders" {
				total, err := change.After.Text("total")
				if err != nil { // it is NULL, or there is no such column
					log.Fatal(err)
				}
				fmt.Println("an order of", total, "in a", txn.Kind())
			}
		}
	}
}

// This keeps its position in a file, and so repeats at most one transaction
// after a crash.
func ExampleFromPosition() {
	saved, err := os.ReadFile("position")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		log.Fatal(err)
	}
	position, err := unbottle.ParsePosition(string(saved)) // zero on the first run
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{
		Registry: "zk://localhost:2181", Namespace: "shop", Start: consumer.FromPosition(position),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for txn, err := range c.Transactions(ctx) {
		if errors.Is(err, unbottle.ErrPositionExpired) {
			log.Fatal("this consumer was away for longer than the retention: ", err)
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println("handled", txn.LSN)
		if err := os.WriteFile("position.new", []byte(txn.Position.String()), 0o600); err != nil {
			log.Fatal(err)
		}
		if err := os.Rename("position.new", "position"); err != nil {
			log.Fatal(err)
		}
	}
}

// Of all the processes that run this, one is active at a time.
func ExampleConfig_group() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{
		Registry: "zk://localhost:2181", Namespace: "shop",
		Tables: []string{"orders"}, Group: "receipts", Start: consumer.FromNow(),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for txn, err := range c.Transactions(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if txn.Kind() != unbottle.Commit {
			continue // a snapshot's inserts are not new orders
		}
		for change, err := range txn.Changes() {
			if err != nil {
				log.Fatal(err)
			}
			if change.Op == unbottle.Insert {
				fmt.Println("send a receipt, once for the key", txn.IdempotencyKey(change))
			}
		}
	}
}

func ExampleConsumer_Wait() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	go func() {
		for txn, err := range c.Transactions(ctx) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println("handled", txn.LSN)
		}
	}()

	lsn, err := unbottle.ParseLSN("16/B374D848") // SELECT pg_current_wal_flush_lsn(), after the commit
	if err == nil {
		err = c.Wait(ctx, lsn)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the loop has handled that commit")
}

func ExampleConsumer_Status() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	go func() {
		for txn, err := range c.Transactions(ctx) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println("handled", txn.LSN)
		}
	}()

	status, err := c.Status(ctx)
	if err != nil {
		log.Print("the head may be out of date: ", err)
	}
	for _, table := range status.Tables {
		fmt.Println(table.Table, "is", table.LagBytes, "bytes behind")
	}
}

func ExampleConsumer_RequestSnapshot() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop", Start: consumer.FromNow()})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	if err := c.RequestSnapshot(ctx, "orders", "audit.*"); err != nil {
		log.Print(err)
	}
	// The loop will get snapshots of those tables, among the commits.
}
