package pgsink_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

// This mirrors a database into the schema eu of a warehouse, which others may share.
func ExampleMirror() {
	ctx := context.Background()
	source, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	cfg := pgsink.Config{Target: "postgres://localhost/warehouse", Name: "shop", Source: source}
	log.Print(pgsink.Mirror(ctx, cfg, pgsink.MirrorOptions{Evolve: true, MapSchemas: map[string]string{"public": "eu"}}))
}

// This keeps an exact count of each table's rows.
func ExampleRun() {
	ctx := context.Background()
	source, err := consumer.Open(ctx, consumer.Config{Registry: "zk://localhost:2181", Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	statements := map[unbottle.Op]string{
		unbottle.Insert:   "INSERT INTO counts VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET n = counts.n + 1",
		unbottle.Delete:   "UPDATE counts SET n = n - 1 WHERE name = $1",
		unbottle.Truncate: "DELETE FROM counts WHERE name = $1", // a snapshot starts with this too
	}
	cfg := pgsink.Config{Target: "postgres://localhost/reports", Name: "counts", Source: source}
	log.Print(pgsink.Run(ctx, cfg, func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		for change, err := range txn.Changes() {
			if err == nil && change.Op != unbottle.Update {
				_, err = tx.Exec(ctx, statements[change.Op], change.Table.String())
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
}

func ExampleWait() {
	ctx := context.Background()
	replica, err := pgx.Connect(ctx, "postgres://localhost/replica")
	if err != nil {
		log.Fatal(err)
	}
	defer replica.Close(ctx)

	var written unbottle.LSN // from the source, after the application's commit
	if err := pgsink.Wait(ctx, replica, "shop", written); err != nil {
		log.Print(err)
		return
	}
	// Reads of the replica now show that commit.
}
