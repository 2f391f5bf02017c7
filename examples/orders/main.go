// Orders joins three tables into order documents, and prints each one that a
// transaction has changed. A document is never half updated, because it is
// built only between transactions.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"reflect"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// row has the columns of all three tables.
type row struct {
	ID       int64
	customer struct {
		Name string `db:"name,keep"` // an update may leave a long one out
	}
	order struct{ CustomerID, TotalCents int64 }
	item  struct{ OrderID, Cents int64 }
}

// shop is an unbottle.Handler that keeps each table's rows by id.
type shop map[string]map[int64]row

func (s shop) Insert(c unbottle.Change) error { return s.Update(c) }
func (s shop) Delete(c unbottle.Change) error { return s.Update(c) }

func (s shop) Update(c unbottle.Change) error {
	rows := s[c.Table.Name]
	var r row
	if !c.Before.IsZero() {
		if err := c.Before.Scan("id", &r.ID); err != nil {
			return err
		}
		r = rows[r.ID]
		delete(rows, r.ID)
	}
	if !c.After.IsZero() {
		part := map[string]any{"customers": &r.customer, "orders": &r.order, "items": &r.item}[c.Table.Name]
		if err := errors.Join(c.After.Scan("id", &r.ID), c.After.ScanStruct(part)); err != nil {
			return err
		}
		rows[r.ID] = r
	}
	return nil
}

func (s shop) Truncate(c unbottle.Change) error {
	clear(s[c.Table.Name])
	return nil
}

type document struct {
	ID         int64           `json:"id"`
	Customer   string          `json:"customer"`
	TotalCents int64           `json:"total_cents"`
	ItemCents  map[int64]int64 `json:"item_cents"`
}

// documents rebuilds them all, for brevity.
func (s shop) documents() map[int64]document {
	all := map[int64]document{}
	for id, r := range s["orders"] {
		all[id] = document{id, s["customers"][r.order.CustomerID].customer.Name, r.order.TotalCents, map[int64]int64{}}
	}
	for id, r := range s["items"] {
		all[r.item.OrderID].ItemCents[id] = r.item.Cents // the foreign key holds here too
	}
	return all
}

func main() {
	config := consumer.Config{Tables: []string{"customers", "orders", "items"}, OnStale: consumer.StaleWait}
	flag.StringVar(&config.Registry, "registry", "zk://127.0.0.1:2181", "where to find the namespace")
	flag.StringVar(&config.Namespace, "namespace", "shop", "the database's published name")
	flag.Parse()
	ctx := context.Background()
	c, err := consumer.Open(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	tables, shown := shop{"customers": {}, "orders": {}, "items": {}}, map[int64]document{}
	for txn, err := range c.Transactions(ctx) {
		if err == nil {
			err = txn.Dispatch(tables)
		}
		if err != nil {
			log.Fatal(err)
		}
		shown = show(shown, tables.documents())
	}
}

func show(before, now map[int64]document) map[int64]document {
	for id, doc := range now {
		if !reflect.DeepEqual(doc, before[id]) {
			if err := json.NewEncoder(os.Stdout).Encode(doc); err != nil {
				log.Fatal(err)
			}
		}
		delete(before, id)
	}
	for id := range before {
		fmt.Printf(`{"id":%d,"deleted":true}`+"\n", id)
	}
	return now
}
