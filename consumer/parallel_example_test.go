package consumer_test

import (
	"context"
	"log"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// Each order is kept in step with its items, and different orders are handled at once.
func ExampleConsumer_Parallel() {
	ctx := context.Background()
	c, err := consumer.Open(ctx, consumer.Config{
		Registry: "zk://zk1:2181", Namespace: "shop", Group: "indexer",
		Tables:         []string{"orders", "items"},
		RequireOldRows: []string{"items"}, // so that a deleted item names its order
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	orderOf := func(event unbottle.Event) (orders []string, err error) {
		change, _ := event.(unbottle.Change)
		for _, row := range []unbottle.Row{change.Before, change.After} {
			if row.IsZero() {
				continue
			}
			var order string
			if err := row.Scan(map[string]string{"orders": "id", "items": "order_id"}[change.Table.Name], &order); err != nil {
				return nil, err
			}
			orders = append(orders, order)
		}
		return orders, nil
	}
	err = c.Parallel(ctx, consumer.ParallelOptions{Workers: 32, Keys: orderOf, Retries: 5}, func(_ context.Context, txn *unbottle.Transaction) error {
		for change, err := range txn.Changes() {
			if err != nil {
				return err
			}
			log.Println(change.Op, change.Table) // the slow work
		}
		return nil
	})
	log.Println(err)
}
