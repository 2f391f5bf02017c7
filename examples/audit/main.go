// Audit keeps a log of who changed what, in another Postgres. Each logged change gets
// one entry, whatever is copied again or killed, and what may be missing is recorded too.
// Run the producer with --messages actor, and have each of the application's transactions say
//
//	SELECT pg_logical_emit_message(true, 'actor', 'alice');
package main

import (
	"context"
	"flag"
	"log"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

func record(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
	// The actor is read first, since the message may come anywhere in the transaction.
	var actor *string
	for message, err := range txn.Messages() {
		if err != nil {
			return err
		}
		// Any role can send any bytes, and some would stop the log.
		actor = new(strings.ReplaceAll(strings.ToValidUTF8(string(message.Content), "?"), "\x00", "?"))
	}
	for change, err := range txn.Changes() {
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `INSERT INTO audit_log (committed_at, actor, table_name, operation, old_row, new_row)
			VALUES ($1, $2, $3, $4, $5, $6)`,
			txn.Time, actor, change.Table.String(), change.Op.String(), columns(change.Table, change.Before), columns(change.Table, change.After))
		if err != nil {
			return err
		}
	}
	return nil
}

// columns has the values that a row carries, and is nil for no row.
func columns(table *unbottle.Table, row unbottle.Row) map[string]*string {
	if row.IsZero() {
		return nil
	}
	values := map[string]*string{}
	for i, value := range row.Values() {
		switch value.Kind {
		case unbottle.Present:
			values[table.Columns[i].Name] = &value.Text
		case unbottle.Null:
			values[table.Columns[i].Name] = nil
		}
	}
	return values
}

func main() {
	config := consumer.Config{ChangesOnly: true, Messages: []string{"actor"}}
	flag.StringVar(&config.Registry, "registry", "zk://127.0.0.1:2181", "where to find the namespace")
	flag.StringVar(&config.Namespace, "namespace", "clinic", "the database's published name")
	target := flag.String("target", "", "the database that has the tables audit_log and audit_gaps")
	flag.Parse()
	config.OnGap = func(ctx context.Context, gap *unbottle.GapError) error {
		conn, err := pgx.Connect(ctx, *target)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, "INSERT INTO audit_gaps VALUES ($1) ON CONFLICT DO NOTHING", gap.Error())
		return err
	}
	ctx := context.Background()
	source, err := consumer.Open(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(pgsink.Run(ctx, pgsink.Config{Target: *target, Name: "audit", Source: source}, record))
}
