package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// topicConsumer is the usual way to copy a table from Kafka: poll its topic, and
// write each poll's rows at once, in one round trip and one transaction. It ignores
// stamps and marks, and knows nothing of the other tables.
type topicConsumer struct {
	*stage
	topic   string
	records *kgo.Client
	written atomic.Int64
	shapes  map[string]*shape // by framing
}

// shape is how to read and write the rows of one schema.
type shape struct {
	*rowcodec.Decoder
	insert, remove string
}

func newTopicConsumer(s *stage, table string) (*topicConsumer, error) {
	topic := wire.TableTopic(s.namespace, unbottle.TableName{Schema: "public", Name: table})
	// A topic that is yet to be made is looked for again soon.
	records, err := kgo.NewClient(append(slices.Clone(s.Registry.Kafka),
		kgo.SeedBrokers(s.Brokers...), kgo.ConsumeTopics(topic), kgo.MetadataMinAge(100*time.Millisecond))...)
	return &topicConsumer{stage: s, topic: topic, records: records, shapes: map[string]*shape{}}, err
}

func (c *topicConsumer) run(ctx context.Context) error {
	defer c.records.Close()
	kafka, err := kafkaio.Dial(ctx, c.Brokers, c.Registry.Kafka)
	if err != nil {
		return err
	}
	defer kafka.Close()
	schemas := kafka.SchemaLog(wire.SchemasTopic(c.namespace))
	conn, err := pgdial.Connect(ctx, "target", c.naive, pgdial.Settings{"synchronous_commit": "off"})
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	for {
		fetches := c.records.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		var writes pgx.Batch
		for record := range fetches.RecordsAll() {
			if err := c.queue(ctx, &writes, schemas, record.Value); err != nil {
				return err
			}
		}
		if err := conn.SendBatch(ctx, &writes).Close(); err != nil {
			return err
		}
		c.written.Add(int64(fetches.NumRecords()))
	}
}

func (c *topicConsumer) queue(ctx context.Context, writes *pgx.Batch, schemas *kafkaio.SchemaLog, value []byte) error {
	record, err := wire.ParseRecord(value)
	if err != nil {
		return err
	}
	s := c.shapes[string(record.Prefix)]
	if s == nil {
		schema, err := schemas.Lookup(ctx, record.Prefix)
		if err != nil {
			return err
		}
		if s, err = newShape(schema); err != nil {
			return err
		}
		c.shapes[string(record.Prefix)] = s
	}
	change, err := s.Decode(record.Body)
	if err != nil {
		return err
	}
	if change.Op == rowcodec.Delete {
		writes.Queue(s.remove, change.Before.Value("id").Text)
		return nil
	}
	var values []any
	for _, value := range change.After.Values() {
		values = append(values, value.Text)
	}
	writes.Queue(s.remove, change.After.Value("id").Text)
	writes.Queue(s.insert, values...)
	return nil
}

// newShape serves the shop's tables, whose key is id and which hold no NULL. It names
// no other column, so that rows from before and after the migration both fit.
func newShape(schema string) (*shape, error) {
	decoder, err := rowcodec.NewDecoder(schema)
	if err != nil {
		return nil, err
	}
	table := decoder.Table()
	var parameters []string
	for i := range table.Columns {
		parameters = append(parameters, fmt.Sprint("$", i+1))
	}
	name := pgdial.Quote(table.Schema, table.Name)
	insert := fmt.Sprintf("INSERT INTO %s VALUES (%s)", name, strings.Join(parameters, ", "))
	return &shape{decoder, insert, "DELETE FROM " + name + " WHERE id = $1"}, nil
}

// awaitEnd returns once every record that the topic has is written.
func (c *topicConsumer) awaitEnd(ctx context.Context) error {
	ends, err := kadm.NewClient(c.records).ListEndOffsets(ctx, c.topic)
	if err == nil {
		err = ends.Error()
	}
	var records int64
	ends.Each(func(end kadm.ListedOffset) { records += end.Offset })
	for err == nil && c.written.Load() < records {
		err = retry.Sleep(ctx, 10*time.Millisecond)
	}
	return err
}
