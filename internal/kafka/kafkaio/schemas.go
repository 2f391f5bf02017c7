package kafkaio

import "context"

// SchemaLog is a cache of a _schemas topic, which maps a record's framing to
// its Avro schema. The first record under a key holds for good. A SchemaLog is
// not safe for concurrent use.
type SchemaLog struct {
	client  *Client
	topic   string
	next    int64
	schemas map[string]string
}

// SchemaLog returns an empty cache of the topic.
func (c *Client) SchemaLog(topic string) *SchemaLog {
	return &SchemaLog{client: c, topic: topic, schemas: map[string]string{}}
}

// Lookup returns the schema under a prefix, or "" if the topic has none.
func (l *SchemaLog) Lookup(ctx context.Context, prefix []byte) (string, error) {
	if schema, ok := l.schemas[string(prefix)]; ok {
		return schema, nil
	}
	start, end, err := l.client.Bounds(ctx, Partition{Topic: l.topic})
	if err != nil {
		return "", err
	}
	for record, err := range l.client.Scan(ctx, l.topic, max(start, l.next), end) {
		if err != nil {
			return "", err
		}
		if _, ok := l.schemas[string(record.Key)]; !ok {
			l.schemas[string(record.Key)] = string(record.Value)
		}
		l.next = record.Offset + 1
	}
	return l.schemas[string(prefix)], nil
}

// Publish makes sure that the topic has a schema under the prefix, and returns
// the one that holds, which is the given one unless another came first.
func (l *SchemaLog) Publish(ctx context.Context, prefix []byte, schema string) (string, error) {
	if known, err := l.Lookup(ctx, prefix); err != nil || known != "" {
		return known, err
	}
	if _, err := l.client.Append(ctx, l.topic, prefix, []byte(schema)); err != nil {
		return "", err
	}
	return l.Lookup(ctx, prefix)
}
