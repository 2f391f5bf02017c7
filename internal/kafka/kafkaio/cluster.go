package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

// The oldest supported Kafka, and the version of Fetch by which it is known.
const (
	oldestKafka = "2.3"
	oldestFetch = 11
)

// checkVersion refuses a Kafka that is too old.
func (c *Client) checkVersion(ctx context.Context) error {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "unbottle", "0"
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	response, err := request.RequestWith(ctx, c.Client)
	if err != nil {
		return Classify(fmt.Errorf("ask Kafka at %s for its version: %w", c.seeds, err))
	}
	for _, api := range response.ApiKeys {
		if api.ApiKey == kmsg.Fetch.Int16() && api.MaxVersion < oldestFetch {
			return retry.Permanentf("Kafka at %s is older than %s, the oldest that unbottle supports: upgrade the brokers", c.seeds, oldestKafka)
		}
	}
	return nil
}

// metadata asks the cluster, never the client's cache. No topics means all.
func (c *Client) metadata(ctx context.Context, topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	response, err := request.RequestWith(ctx, c.Client)
	if err == nil && len(response.Brokers) == 0 {
		// In ZooKeeper mode it calls every topic unknown until the controller has spoken.
		return nil, retry.Againf("a broker of %s is starting, and knows no brokers or topics yet", c.seeds)
	}
	return response, err
}

// Cluster is what this principal can see of the cluster.
type Cluster struct {
	// Up are the brokers that serve, and Down the others that hold a replica.
	Up, Down []int32
	Topics   map[string]bool
}

// Cluster lists the brokers and topics.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	response, err := c.metadata(ctx)
	if err != nil {
		return Cluster{}, Classify(fmt.Errorf("list the brokers and topics: %w", err))
	}
	cluster := Cluster{Topics: map[string]bool{}}
	for _, broker := range response.Brokers {
		cluster.Up = append(cluster.Up, broker.NodeID)
	}
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			cluster.Topics[*topic.Topic] = true
		}
		for _, partition := range topic.Partitions {
			for _, id := range partition.Replicas {
				if !slices.Contains(cluster.Up, id) && !slices.Contains(cluster.Down, id) {
					cluster.Down = append(cluster.Down, id)
				}
			}
		}
	}
	return cluster, nil
}

// Exists is for a caller that would take a missing topic for a loss. A broker can
// lag behind the controller, so its word alone is not enough.
func (c *Client) Exists(ctx context.Context, topic string) (bool, error) {
	if partitions, err := c.Partitions(ctx, topic); err != nil || partitions > 0 {
		return partitions > 0, err
	}
	if confirmed, err := c.confirmAbsent(ctx, topic); err != nil || confirmed {
		return false, err
	}
	found, err := c.awaitPartition(ctx, Partition{Topic: topic})
	return len(found.leaders) > 0, err
}

// confirmAbsent asks the controller whether a topic could be created. It returns
// an error if the topic is there, and false if this principal may not ask.
func (c *Client) confirmAbsent(ctx context.Context, topic string) (bool, error) {
	_, err := c.create(ctx, topic, plan{spec: TopicSpec{Partitions: 1, Replicas: 1}}, true)
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return false, retry.Againf("the brokers do not know topic %s, but the controller does: %w", topic, err)
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		return false, nil
	case err != nil && retry.Transient(Classify(err)):
		return false, retry.Againf("ask the controller of %s for topic %s: %w", c.seeds, topic, err)
	}
	return true, nil
}
