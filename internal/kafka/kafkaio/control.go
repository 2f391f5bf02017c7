package kafkaio

import (
	"context"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/retry"
)

// Read fetches once from partition 0 of a control topic, and returns the records
// and the offset to go on from.
func (c *Client) Read(ctx context.Context, topic string, from int64, wait time.Duration) (records []*kgo.Record, next int64, err error) {
	const controlBytes = 256 << 10
	answers, err := c.Fetch(ctx, []Want{{Partition{Topic: topic}, from, controlBytes}}, wait)
	if err != nil {
		return nil, from, err
	}
	next = from
	for batch := range answers[0].Batches() {
		more, err := batch.AppendRecords(nil)
		if err != nil {
			return nil, from, err
		}
		for _, r := range more {
			records = append(records, &kgo.Record{Offset: r.Offset, Key: r.Key, Value: r.Value, Timestamp: r.Time()})
		}
		next = batch.Last + 1
	}
	return records, next, nil
}

// Scan yields the records in [from, to) of a control topic, which must reach to.
func (c *Client) Scan(ctx context.Context, topic string, from, to int64) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		for offset := from; offset < to; {
			records, next, err := c.Read(ctx, topic, offset, time.Second)
			if err == nil && next == offset {
				err = retry.Againf("topic %s gave no records at offset %d, though it reached %d", topic, offset, to)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, record := range records {
				if record.Offset >= to || !yield(record, nil) {
					return
				}
			}
			offset = next
		}
	}
}
