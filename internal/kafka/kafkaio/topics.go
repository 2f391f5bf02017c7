package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle/internal/retry"
)

// TopicSpec is what a topic is created with.
type TopicSpec struct {
	Partitions int32
	// Replicas is the replication factor; zero means three, or as many brokers
	// as there are.
	Replicas int16
	// Retention is how long records are kept; zero means for ever.
	Retention time.Duration
	// MaxBatchBytes is the topic's max.message.bytes.
	MaxBatchBytes int
	// Compact keeps only each key's last record.
	Compact bool
	// SegmentAge is how long new records may stay out of compaction's reach;
	// zero leaves it to the broker.
	SegmentAge time.Duration
}

// Topic is a topic as it was found or made.
type Topic struct {
	Partitions int32
	Configs    map[string]string
}

// EnsureTopic creates a topic unless it is there. It changes nothing about one
// that exists, and refuses one whose settings would lose records.
func (c *Client) EnsureTopic(ctx context.Context, name string, spec TopicSpec) (Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	// Looking first needs no right to create topics.
	if found, err := c.CheckTopic(ctx, name, spec); err != nil || found.Partitions > 0 {
		return found, err
	}
	admin := kadm.NewClient(c.Client)
	if spec.Replicas == 0 {
		cluster, err := admin.BrokerMetadata(ctx)
		if err != nil {
			return Topic{}, Classify(fmt.Errorf("count the brokers: %w", err))
		}
		spec.Replicas = int16(min(3, len(cluster.Brokers)))
	}
	made, configs := Topic{spec.Partitions, spec.Configs()}, map[string]*string{}
	for key, value := range made.Configs {
		configs[key] = &value
	}
	if created, err := admin.CreateTopic(ctx, spec.Partitions, spec.Replicas, configs, name); err != nil {
		// If a rival has just created it, the next attempt finds it.
		return Topic{}, Classify(fmt.Errorf("create topic %s: %w %s", name, err, created.ErrMessage))
	}
	// Brokers hear of it a moment after the controller has answered.
	for {
		if partitions, err := c.Partitions(ctx, name); err != nil || partitions > 0 {
			return made, err
		}
		if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			return Topic{}, fmt.Errorf("topic %s was created, but the brokers do not know it yet: %w", name, err)
		}
	}
}

// Configs returns the topic settings that the spec stands for.
func (s TopicSpec) Configs() map[string]string {
	configs := map[string]string{
		"cleanup.policy":                 "delete",
		"unclean.leader.election.enable": "false",
		"min.insync.replicas":            strconv.Itoa(int(min(2, max(1, s.Replicas)))),
		"max.message.bytes":              strconv.Itoa(s.MaxBatchBytes),
		"retention.bytes":                "-1",
		"retention.ms":                   "-1",
	}
	if s.Retention > 0 {
		configs["retention.ms"] = strconv.FormatInt(s.Retention.Milliseconds(), 10)
	}
	if s.SegmentAge > 0 {
		configs["segment.ms"] = strconv.FormatInt(s.SegmentAge.Milliseconds(), 10)
	}
	if s.Compact {
		configs["cleanup.policy"] = "compact"
	}
	return configs
}

// CheckTopic describes a topic, which has no partitions if it is not there, and
// refuses one that is compacted against the spec.
func (c *Client) CheckTopic(ctx context.Context, name string, spec TopicSpec) (Topic, error) {
	partitions, err := c.Partitions(ctx, name)
	if err != nil || partitions == 0 {
		return Topic{}, err
	}
	described, err := kadm.NewClient(c.Client).DescribeTopicConfigs(ctx, name)
	found := Topic{partitions, map[string]string{}}
	for _, resource := range described {
		err = errors.Join(err, resource.Err)
		for _, config := range resource.Configs {
			found.Configs[config.Key] = config.MaybeValue()
		}
	}
	if err != nil {
		return Topic{}, Classify(fmt.Errorf("read the settings of topic %s: %w", name, err))
	}
	if !spec.Compact && strings.Contains(found.Configs["cleanup.policy"], "compact") {
		return Topic{}, retry.Permanentf("topic %s is compacted, and compaction removes records that transactions need to be whole: "+
			"set cleanup.policy=delete on it", name)
	}
	return found, nil
}

// CheckUnlimited refuses a control topic whose records Kafka would expire.
func (t Topic) CheckUnlimited(name string) error {
	for _, key := range []string{"retention.ms", "retention.bytes"} {
		if value, ok := t.Configs[key]; ok && value != "-1" {
			return retry.Permanentf("topic %s has %s=%s, but the namespace cannot be read without its old records: "+
				"set %[2]s=-1 on it", name, key, value)
		}
	}
	return nil
}

// SetTopicConfig changes one setting of a topic.
func (c *Client) SetTopicConfig(ctx context.Context, topic, key, value string) error {
	change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: key, Value: &value}}
	results, err := kadm.NewClient(c.Client).AlterTopicConfigs(ctx, change, topic)
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	if err != nil {
		return Classify(fmt.Errorf("set %s on topic %s: %w", key, topic, err))
	}
	return nil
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
	results, err := kadm.NewClient(c.Client).DeleteTopics(ctx, topics...)
	if err != nil {
		return Classify(fmt.Errorf("delete topics: %w", err))
	}
	for _, result := range results {
		if result.Err != nil && !errors.Is(result.Err, kerr.UnknownTopicOrPartition) {
			return Classify(fmt.Errorf("delete topic %s: %w", result.Topic, result.Err))
		}
	}
	return nil
}
