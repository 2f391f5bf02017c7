package producer_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/unbottle/unbottle/producer"
)

func Example() {
	p, err := producer.New(producer.Config{
		Source:    "postgres://localhost/shop",
		Brokers:   []string{"localhost:9092"},
		Registry:  "zk://localhost:2181",
		Namespace: "shop",
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := p.Run(ctx); ctx.Err() == nil {
		log.Print(err)
	}
}
