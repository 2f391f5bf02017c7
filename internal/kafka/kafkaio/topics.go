package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle/internal/retry"
)

// CheckTopic describes a topic, which has no partitions if it is not there, and
// refuses one whose settings would lose records.
func (c *Client) CheckTopic(ctx context.Context, name string, spec TopicSpec) (Topic, error) {
	route, err := c.describe(ctx, name)
	if err != nil || len(route.leaders) == 0 {
		return Topic{}, err
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	described, err := kadm.NewClient(c.Client).DescribeTopicConfigs(ctx, name)
	found := Topic{Name: name, Partitions: int32(len(route.leaders)), Replicas: route.replicas, Configs: map[string]string{}}
	for _, resource := range described {
		err = errors.Join(err, resource.Err)
		for _, config := range resource.Configs {
			found.note(config.Key, config.Value)
		}
	}
	if err != nil {
		return Topic{}, Classify(fmt.Errorf("read the settings of topic %s: %w", name, err))
	}
	return found, spec.check(found)
}

// SetTopicConfig changes one setting of a topic.
func (c *Client) SetTopicConfig(ctx context.Context, topic, key, value string) error {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: key, Value: &value}}
	results, err := kadm.NewClient(c.Client).AlterTopicConfigs(ctx, change, topic)
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	if refusedSettings(err) {
		return retry.Permanentf("set %s=%s on topic %s: the cluster does not allow it: %w", key, value, topic, err)
	}
	if err != nil {
		return Classify(fmt.Errorf("set %s on topic %s: %w", key, topic, err))
	}
	return nil
}

// RaiseBatchBytes sets a topic's max.message.bytes to the wanted value, or to the
// most that the cluster allows if that is at least the needed one.
func (c *Client) RaiseBatchBytes(ctx context.Context, topic string, needed, wanted int) (limit int, err error) {
	for _, limit = range append(batchLimits(wanted, needed), needed) {
		if err = c.SetTopicConfig(ctx, topic, maxMessageBytes, strconv.Itoa(limit)); !refusedSettings(err) {
			break
		}
	}
	return limit, err
}

// DeleteRecords drops the records before an offset of a control topic.
func (c *Client) DeleteRecords(ctx context.Context, topic string, before int64) error {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, before, -1)
	results, err := kadm.NewClient(c.Client).DeleteRecords(ctx, offsets)
	if err == nil {
		err = results.Error()
	}
	if err != nil {
		return Classify(fmt.Errorf("trim topic %s: %w", topic, err))
	}
	return nil
}

// DeleteTopics deletes those of the topics that exist.
func (c *Client) DeleteTopics(ctx context.Context, topics ...string) error {
	left := slices.Clone(topics)
	return Classify(c.withinQuota(ctx, func(ctx context.Context) error {
		results, err := kadm.NewClient(c.Client).DeleteTopics(ctx, left...)
		if err != nil {
			return fmt.Errorf("delete topics at %s: %w", c.seeds, err)
		}
		left = left[:0]
		for _, result := range results.Sorted() {
			if result.Err != nil && !errors.Is(result.Err, kerr.UnknownTopicOrPartition) {
				left = append(left, result.Topic)
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("delete topic %s: %w", left[0], results[left[0]].Err)
		}
		return nil
	}))
}

// AwaitDeleted waits until the brokers have heard that the topics are deleted.
func (c *Client) AwaitDeleted(ctx context.Context, topics ...string) error {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	for _, topic := range topics {
		for {
			partitions, err := c.Partitions(ctx, topic)
			if err == nil && partitions == 0 {
				break
			}
			if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
				return fmt.Errorf("topic %s is being deleted, but the brokers still list it: check that all of them are up (%w)", topic, err)
			}
		}
	}
	return nil
}
