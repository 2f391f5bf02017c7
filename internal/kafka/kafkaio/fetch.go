package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// FetchBytes bounds one broker's answer, unless a single batch is larger.
	FetchBytes = 4 << 20
	// longestFetchWait is the most time that a broker gets to read from tiered storage.
	longestFetchWait = Timeout / 2
	// throttleTimeout is how long a quota may hold one fetch back before that is reported.
	throttleTimeout = time.Minute
	// throttledFetchBytes is the least that a fetch shrinks to under a quota.
	throttledFetchBytes = 16 << 10
	// lastFetchByName is the last version of Fetch that needs no topic ids.
	lastFetchByName = 12
)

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

// Fetch asks each leader for the given offsets, and answers in the same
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
				return c.fetchFrom(ctx, broker, request)
			}
			group.Go(func() error { return c.fetchFrom(ctx, broker, request) })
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
	first   *Fetched            // the only one that is sure to get a batch of any size
}

func newBrokerFetch(wait time.Duration) *brokerFetch {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, FetchBytes
	request.SessionEpoch = -1 // no fetch session
	return &brokerFetch{request: request, answers: map[Partition]*Fetched{}, names: map[[16]byte]string{}}
}

func (f *brokerFetch) add(answer *Fetched, l leader) {
	name, topics := answer.Partition.Topic, f.request.Topics
	f.answers[answer.Partition], f.names[l.topicID] = answer, name
	if f.first == nil {
		f.first = answer
	}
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

// fetchFrom asks again while the broker has records and holds them back.
func (c *Client) fetchFrom(ctx context.Context, broker int32, f *brokerFetch) error {
	for throttled := time.Duration(0); ; {
		resp, err := c.send(ctx, broker, f)
		if err != nil {
			return err
		}
		if err := c.distribute(ctx, resp, f); err != nil {
			return err
		}
		wait := time.Duration(f.request.MaxWaitMillis) * time.Millisecond
		switch {
		case resp.ThrottleMillis > 0 && len(resp.Topics) == 0:
			// franz-go waits as long as it was told. A smaller answer fits the quota sooner.
			throttled += time.Duration(resp.ThrottleMillis) * time.Millisecond
			if throttled > throttleTimeout {
				return retry.Againf("a quota on broker %d of %s lets nothing of topic %s through: raise this client's consumer_byte_rate",
					broker, c.seeds, f.first.Partition.Topic)
			}
			f.request.MaxBytes = max(f.request.MaxBytes/4, throttledFetchBytes)
		case len(f.first.batches) == 0 && f.first.Offset < f.first.End && wait < longestFetchWait:
			// Before 3.8, a read from tiered storage is abandoned when the wait ends.
			f.request.MaxWaitMillis = int32(min(max(4*wait, time.Second), longestFetchWait).Milliseconds())
		default:
			return nil
		}
	}
}

// fetchByName is a request for topics that have no ids.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return lastFetchByName }

func (c *Client) send(ctx context.Context, broker int32, f *brokerFetch) (*kmsg.FetchResponse, error) {
	var request kmsg.Request = f.request
	if f.names[noTopicID] != "" {
		request = fetchByName{f.request}
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	answer, err := c.Broker(int(broker)).Request(ctx, request)
	resp, ok := answer.(*kmsg.FetchResponse)
	if err == nil && ok {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch from broker %d of %s: %w", broker, c.seeds, err)
	}
	return resp, nil
}

// distribute fills the answers from a response.
func (c *Client) distribute(ctx context.Context, resp *kmsg.FetchResponse, f *brokerFetch) error {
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
