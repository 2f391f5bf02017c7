package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// everPublished lists every table that the namespace has a schema for. Going by
// that, and not by the topics' prefix, spares topics that belong to someone else.
func (n *Namespace) everPublished(ctx context.Context) (map[unbottle.TableName]bool, error) {
	topic := wire.SchemasTopic(n.name)
	start, end, err := n.kafka.Bounds(ctx, kafkaio.Partition{Topic: topic})
	if err != nil {
		return nil, err
	}
	tables := map[unbottle.TableName]bool{}
	for record, err := range n.kafka.Scan(ctx, topic, start, end) {
		if err != nil {
			return nil, err
		}
		decoder, err := rowcodec.NewDecoder(string(record.Value))
		if errors.Is(err, wire.ErrNewerFormat) {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
		if err == nil && decoder.Table().TableName != wire.MessagesTable { // key schemas fail
			tables[decoder.Table().TableName] = true
		}
	}
	return tables, nil
}

// tableTopics lists the topics that a table may have had in the per-table layout.
func tableTopics(namespace string, table unbottle.TableName) []string {
	return []string{wire.TableTopic(namespace, table), wire.EscapedTableTopic(namespace, table)}
}

// LeftOverTable is a table that the namespace no longer publishes and a target still has.
type LeftOverTable struct {
	Database string
	Table    unbottle.TableName
}

func leftOverTables(ctx context.Context, targets []string, id wire.NamespaceID, gone []unbottle.TableName) (all []LeftOverTable, err error) {
	for _, target := range targets {
		sinks, err := sinkstate.List(ctx, target)
		if err != nil {
			return nil, err
		}
		found, err := existingTables(ctx, target, mirroredAmong(gone, sinks, id))
		if err != nil {
			return nil, err
		}
		slices.SortFunc(found, func(a, b LeftOverTable) int { return strings.Compare(a.Table.String(), b.Table.String()) })
		all = append(all, found...)
	}
	return all, nil
}

// mirroredAmong returns those of the tables that a target may have from the namespace.
// It has none unless a sink follows it, and none that another namespace's sink owns.
func mirroredAmong(tables []unbottle.TableName, sinks []sinkstate.Sink, id wire.NamespaceID) []unbottle.TableName {
	tables, followed := slices.Clone(tables), false
	for _, sink := range sinks {
		if position.Reveal(position.Opaque(sink.Position)).Namespace == uint64(id) {
			followed = true
		} else {
			tables = slices.DeleteFunc(tables, func(table unbottle.TableName) bool { return slices.Contains(sink.Tables, table) })
		}
	}
	if !followed {
		return nil
	}
	return tables
}

func existingTables(ctx context.Context, target string, tables []unbottle.TableName) ([]LeftOverTable, error) {
	conn, err := pgdial.Connect(ctx, "target", target, pgdial.Reading)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(conn)
	var schemas, names []string
	for _, table := range tables {
		schemas, names = append(schemas, table.Schema), append(names, table.Name)
	}
	rows, _ := conn.Query(ctx, `SELECT current_database(), schemaname, tablename FROM pg_tables
		WHERE (schemaname, tablename) IN (SELECT * FROM unnest($1::text[], $2::text[]))`, schemas, names)
	found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (t LeftOverTable, err error) {
		err = row.Scan(&t.Database, &t.Table.Schema, &t.Table.Name)
		return t, err
	})
	if err != nil {
		return nil, fmt.Errorf("list the target's tables: %w", err)
	}
	return found, nil
}
