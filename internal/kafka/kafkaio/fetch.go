package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// FetchBytes bounds one broker's answer, unless a single batch is larger.
const FetchBytes = 4 << 20

// Want asks for a partition's records from an offset on.
type Want struct {
	Partition Partition
	Offset    int64
	// Bytes bounds the answer as stored. A batch that does not fit is left out,
	// unless it is the first of all that its broker has for this fetch.
	Bytes int32
}

// Fetched is the answer to a Want. It may hold no records.
type Fetched struct {
	Want
	// End is the offset after the partition's last acknowledged record. It can
	// lag for a moment after a leader change, which Bounds never does.
	End     int64
	batches []byte
}

// Fetch asks each leader once for the given offsets, and answers in the same
// order. A broker with nothing to give waits that long for records to come.
//
// franz-go's own consumer would prefetch, pause and reset offsets by itself.
// Marks say exactly what to read, so asking for that alone bounds memory, costs
// idle partitions nothing and never skips an offset. An offset that a partition
// does not have is an *unbottle.DataLossError; see also TopicGoneError.
func (c *Client) Fetch(ctx context.Context, wants []Want, wait time.Duration) ([]Fetched, error) {
	answers := make([]Fetched, len(wants))
	err := c.withFreshRoutes(ctx, func() error {
		requests := map[int32]*brokerFetch{}
		for i, want := range wants {
			l, err := c.leaderOf(ctx, want.Partition)
			if err != nil {
				return err
			}
			if requests[l.broker] == nil {
				requests[l.broker] = newBrokerFetch(wait)
			}
			answers[i] = Fetched{Want: want}
			requests[l.broker].add(&answers[i], l)
		}
		var group errgroup.Group
		for broker, request := range requests {
			if len(requests) == 1 {
				return c.send(ctx, broker, request)
			}
			group.Go(func() error { return c.send(ctx, broker, request) })
		}
		return group.Wait()
	})
	return answers, err
}

// brokerFetch is one broker's share of a Fetch.
type brokerFetch struct {
	request *kmsg.FetchRequest
	answers map[Partition]*Fetched
	names   map[[16]byte]string // newer brokers answer by topic id
}

func newBrokerFetch(wait time.Duration) *brokerFetch {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, FetchBytes
	request.SessionEpoch = -1 // no fetch session
	return &brokerFetch{request, map[Partition]*Fetched{}, map[[16]byte]string{}}
}

func (f *brokerFetch) add(answer *Fetched, l leader) {
	name, topics := answer.Partition.Topic, f.request.Topics
	f.answers[answer.Partition], f.names[l.topicID] = answer, name
	if len(topics) == 0 || topics[len(topics)-1].Topic != name {
		topic := kmsg.NewFetchRequestTopic()
		topic.Topic, topic.TopicID = name, l.topicID
		topics = append(topics, topic)
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = answer.Partition.Number, answer.Offset, answer.Bytes
	p.CurrentLeaderEpoch = l.epoch
	topics[len(topics)-1].Partitions = append(topics[len(topics)-1].Partitions, p)
	f.request.Topics = topics
}

func (c *Client) send(ctx context.Context, broker int32, f *brokerFetch) error {
	bounded, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	resp, err := f.request.RequestWith(bounded, c.Broker(int(broker)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("fetch from broker %d: %w", broker, err)
	}
	for _, topic := range resp.Topics {
		if topic.Topic == "" {
			topic.Topic = f.names[topic.TopicID]
		}
		for _, p := range topic.Partitions {
			answer := f.answers[Partition{topic.Topic, p.Partition}]
			if answer == nil {
				continue
			}
			if err := kerr.ErrorForCode(p.ErrorCode); errors.Is(err, kerr.OffsetOutOfRange) {
				return c.explainRange(ctx, answer.Want)
			} else if err != nil {
				return fmt.Errorf("fetch topic %s, partition %d: %w", topic.Topic, p.Partition, err)
			}
			answer.End, answer.batches = p.HighWatermark, p.RecordBatches
		}
	}
	return nil
}

func (c *Client) explainRange(ctx context.Context, want Want) error {
	start, end, err := c.Bounds(ctx, want.Partition)
	switch {
	case err != nil:
		return err
	case want.Offset < start:
		loss := want.Partition.Loss(want.Offset, "retention or a deletion has removed the records before offset %d", start)
		loss.Expired = true
		return retry.Permanent(loss)
	case want.Offset > end:
		return retry.Permanent(want.Partition.Loss(want.Offset, "the partition ends at offset %d, so it was truncated or made anew", end))
	}
	return fmt.Errorf("fetch topic %s: %w", want.Partition.Topic, kerr.OffsetNotAvailable)
}

// Loss describes a missing or damaged record of this partition.
func (p Partition) Loss(offset int64, format string, args ...any) *unbottle.DataLossError {
	return &unbottle.DataLossError{Topic: p.Topic, Partition: p.Number, Offset: offset, Reason: fmt.Sprintf(format, args...)}
}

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
		for i := range more {
			records = append(records, &more[i])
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
