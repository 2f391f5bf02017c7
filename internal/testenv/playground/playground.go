// Package playground gives Example functions, which have no testing.T, a
// database and a broker to run against. Any failure ends the process.
package playground

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
	"github.com/unbottle/unbottle/producer"
)

// Playground is a database named shop, an empty one, and an embedded broker.
type Playground struct {
	Source, Target, Registry string
	Brokers                  []string

	stops []func()
}

// Start runs a script in the source.
func Start(script string) *Playground {
	ctx := context.Background()
	server := must(pgserver.Start(ctx, pgserver.Options{}))
	broker := must(kfake.NewCluster(kfake.NumBrokers(1)))
	p := &Playground{
		Source: must(server.CreateDatabase(ctx, "shop")), Target: must(server.CreateDatabase(ctx, "replica")),
		Brokers: broker.ListenAddrs(), Registry: "kafka://" + broker.ListenAddrs()[0],
		stops: []func(){server.Stop, broker.Close},
	}
	p.Exec(script)
	return p
}

// Published is Start with a producer of the namespace shop, which has taken its snapshot.
func Published(script string) *Playground {
	p := Start(script)
	running := must(producer.New(producer.Config{
		Source: p.Source, Brokers: p.Brokers, Registry: p.Registry, Namespace: "shop", Logger: slog.New(slog.DiscardHandler),
	}))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- running.Run(ctx) }()
	for running.Stats().Phase != producer.PhaseStreaming {
		select {
		case err := <-ended:
			log.Fatal(err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	stop := func() {
		cancel()
		if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
			log.Fatal(err)
		}
	}
	p.stops = append([]func(){stop}, p.stops...)
	return p
}

// Exec runs a script in the source, as one transaction.
func (p *Playground) Exec(script string) {
	ctx := context.Background()
	conn := must(pgx.Connect(ctx, p.Source))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, script))
}

// Stop removes everything.
func (p *Playground) Stop() {
	for _, stop := range p.stops {
		stop()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
