package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

// newTopicDelay is how long a broker may take to hear of a topic.
const newTopicDelay = 5 * time.Second

// Partition names one partition.
type Partition struct {
	Topic  string
	Number int32
}

// TopicGoneError reports a topic or partition that ought to exist and does not,
// or that has been made anew since this client first saw it.
type TopicGoneError struct {
	Partition Partition
	Recreated bool
}

func (e *TopicGoneError) Error() string {
	if e.Recreated {
		return fmt.Sprintf("topic %s was deleted and created again", e.Partition.Topic)
	}
	return fmt.Sprintf("topic %s, or its partition %d, does not exist", e.Partition.Topic, e.Partition.Number)
}

// noTopicID is what topics have below inter.broker.protocol.version 2.8.
var noTopicID [16]byte

// route is where a topic's partitions are. Its id outlives its leaders.
type route struct {
	id       [16]byte
	leaders  map[int32]leader
	replicas int
}

type leader struct {
	topicID       [16]byte
	broker, epoch int32
}

// describe returns a topic's route, with no leaders if a broker knows no such topic.
func (c *Client) describe(ctx context.Context, topic string) (route, error) {
	resp, err := c.metadata(ctx, topic)
	if err == nil && len(resp.Topics) != 1 {
		err = fmt.Errorf("the broker described %d topics", len(resp.Topics))
	}
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return route{}, nil
	}
	if err != nil {
		return route{}, Classify(fmt.Errorf("look up topic %s: %w", topic, err))
	}
	found := route{id: resp.Topics[0].TopicID, leaders: map[int32]leader{}}
	for _, p := range resp.Topics[0].Partitions {
		found.leaders[p.Partition] = leader{found.id, p.Leader, p.LeaderEpoch}
		found.replicas = len(p.Replicas)
	}
	return found, nil
}

// Partitions returns a topic's number of partitions, or zero if a broker does not
// know it. See also Exists.
func (c *Client) Partitions(ctx context.Context, topic string) (int32, error) {
	found, err := c.describe(ctx, topic)
	return int32(len(found.leaders)), err
}

// leaderOf finds a partition that is expected to exist.
func (c *Client) leaderOf(ctx context.Context, p Partition) (leader, error) {
	c.mu.Lock()
	known := c.routes[p.Topic]
	c.mu.Unlock()
	if l, ok := known.leaders[p.Number]; ok && l.broker >= 0 {
		return l, nil
	}
	found, err := c.awaitPartition(ctx, p)
	if err == nil && len(found.leaders) == 0 {
		_, err = c.confirmAbsent(ctx, p.Topic)
	}
	if err != nil {
		return leader{}, err
	}
	l, ok := found.leaders[p.Number]
	switch {
	case !ok:
		return leader{}, retry.Permanent(&TopicGoneError{Partition: p})
	case known.id != noTopicID && found.id != noTopicID && known.id != found.id:
		return leader{}, retry.Permanent(&TopicGoneError{Partition: p, Recreated: true})
	case l.broker < 0:
		return leader{}, fmt.Errorf("topic %s, partition %d: %w", p.Topic, p.Number, kerr.LeaderNotAvailable)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.routes[p.Topic] = found
	return l, nil
}

// Forget lets the client accept a topic that was deleted and created again.
func (c *Client) Forget(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.routes, topic)
}

// awaitPartition describes a topic until it has the partition, or a broker would
// have heard of that.
func (c *Client) awaitPartition(ctx context.Context, p Partition) (route, error) {
	for begun := time.Now(); ; {
		found, err := c.describe(ctx, p.Topic)
		if _, ok := found.leaders[p.Number]; ok || err != nil || time.Since(begun) >= newTopicDelay {
			return found, err
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return route{}, err
		}
	}
}

// withFreshRoutes repeats a request a few times, looking the leaders up anew,
// so that a leader change is not worth reporting.
func (c *Client) withFreshRoutes(ctx context.Context, request func() error) error {
	for delay := 10 * time.Millisecond; ; delay *= 2 {
		err := Classify(request())
		if err == nil || !retry.Transient(err) {
			return err
		}
		c.mu.Lock()
		for topic, known := range c.routes {
			c.routes[topic] = route{id: known.id}
		}
		c.mu.Unlock()
		if _, refused := errors.AsType[*kerr.Error](err); !refused || delay > time.Second || retry.Sleep(ctx, delay) != nil {
			return err
		}
	}
}

// Bounds returns the first offset of a partition that is expected to exist, and
// the one after its last acknowledged record.
func (c *Client) Bounds(ctx context.Context, p Partition) (start, end int64, err error) {
	const earliest, latest = -2, -1
	err = c.withFreshRoutes(ctx, func() (err error) {
		if start, err = c.listOffset(ctx, p, earliest); err == nil {
			end, err = c.listOffset(ctx, p, latest)
		}
		return err
	})
	return start, end, err
}

func (c *Client) listOffset(ctx context.Context, p Partition, which int64) (int64, error) {
	l, err := c.leaderOf(ctx, p)
	if err != nil {
		return 0, err
	}
	wanted := kmsg.NewListOffsetsRequestTopicPartition()
	wanted.Partition, wanted.Timestamp, wanted.CurrentLeaderEpoch = p.Number, which, l.epoch
	topic := kmsg.NewListOffsetsRequestTopic()
	topic.Topic, topic.Partitions = p.Topic, append(topic.Partitions, wanted)
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, topic)
	bounded, cancel := c.withTimeout(ctx)
	defer cancel()
	resp, err := req.RequestWith(bounded, c.Client)
	if err == nil {
		err = errors.New("the broker did not answer for it")
		if len(resp.Topics) == 1 && len(resp.Topics[0].Partitions) == 1 {
			answer := resp.Topics[0].Partitions[0]
			if err = kerr.ErrorForCode(answer.ErrorCode); err == nil {
				return answer.Offset, nil
			}
		}
	}
	return 0, fmt.Errorf("list the offsets of topic %s, partition %d: %w", p.Topic, p.Number, err)
}
