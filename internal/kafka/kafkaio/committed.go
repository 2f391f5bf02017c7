package kafkaio

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

// Committed yields the records in [from, to) of a partition that is written in Kafka
// transactions, without those that were aborted. At a transaction that is still open it
// ends, or with await it waits for the outcome.
func (c *Client) Committed(ctx context.Context, p Partition, from, to int64, await bool) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		decompressor := kgo.DefaultDecompressor()
		for offset, moved := from, time.Now(); offset < to; {
			answer, err := c.fetchCommitted(ctx, p, offset)
			if err != nil {
				yield(nil, err)
				return
			}
			opts := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: p.Topic, Partition: p.Number}
			fetched, next := kgo.ProcessFetchPartition(opts, answer, decompressor, nil)
			if fetched.Err != nil {
				yield(nil, fmt.Errorf("read topic %s, partition %d, at offset %d: %w", p.Topic, p.Number, offset, fetched.Err))
				return
			}
			for _, record := range fetched.Records {
				if record.Offset >= to || !yield(record, nil) {
					return
				}
			}
			switch {
			case !await && next >= answer.LastStableOffset:
				return
			case next > offset:
				offset, moved = next, time.Now()
			case time.Since(moved) > Timeout:
				yield(nil, retry.Againf("topic %s, partition %d, has a transaction at offset %d that does not end: "+
					"see kafka-transactions.sh find-hanging", p.Topic, p.Number, offset))
				return
			}
		}
	}
}

func (c *Client) fetchCommitted(ctx context.Context, p Partition, offset int64) (answer *kmsg.FetchResponseTopicPartition, err error) {
	const wait, readCommitted, partitionBytes = 100 * time.Millisecond, 1, 1 << 20
	err = c.withFreshRoutes(ctx, func() error {
		l, err := c.leaderOf(ctx, p)
		if err != nil {
			return err
		}
		f := newBrokerFetch(wait)
		f.request.IsolationLevel = readCommitted
		f.add(&Fetched{Want: Want{p, offset, partitionBytes}}, l)
		resp, err := c.send(ctx, l.broker, f)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 { // a quota holds it back
			answer = &kmsg.FetchResponseTopicPartition{LastStableOffset: offset + 1}
			return nil
		}
		answer = &resp.Topics[0].Partitions[0]
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return fmt.Errorf("fetch topic %s, partition %d: %w", p.Topic, p.Number, err)
		}
		return nil
	})
	return answer, err
}
