package registry_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/unbottle/unbottle/registry"
)

func Example() {
	ctx := context.Background()
	r, err := registry.Open(ctx, registry.Config{Address: "zk://localhost:2181"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	shop, err := r.Lookup(ctx, "shop")
	if err != nil {
		log.Fatal(err)
	}
	for _, table := range shop.Tables {
		fmt.Println(table, "is on", table.Topic, "in", table.Partitions, "partitions")
	}
}

func ExampleRegistry_Watch() {
	ctx := context.Background()
	r, err := registry.Open(ctx, registry.Config{Address: "kafka://kafka1:9092"})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	for shop, err := range r.Watch(ctx, "shop") {
		switch {
		case errors.Is(err, registry.ErrNotFound):
			fmt.Println("not registered yet")
		case err != nil:
			log.Print(err) // The loop ends here.
		case shop.Producer == nil:
			fmt.Println("no producer is running")
		default:
			fmt.Println("published by", shop.Producer.Host)
		}
	}
}
