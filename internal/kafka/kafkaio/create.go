package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

// planLifetime is how long one plan serves for all topics of a spec.
const planLifetime = time.Minute

// plan is a spec in a form that the cluster accepts.
type plan struct {
	spec TopicSpec
	// omitted are the settings that are left to the cluster.
	omitted []string
	// brokers, if set, hold the replicas. Otherwise the cluster places them.
	brokers []int32
	made    time.Time
}

// EnsureTopic creates a topic unless it is there. It changes nothing about one
// that exists, and refuses one whose settings would lose records.
func (c *Client) EnsureTopic(ctx context.Context, name string, spec TopicSpec) (Topic, error) {
	// Looking first needs no right to create topics.
	if found, err := c.CheckTopic(ctx, name, spec); err != nil || found.Partitions > 0 {
		return found, err
	}
	made, err := c.createAsPlanned(ctx, name, spec, false)
	if err != nil {
		return Topic{}, err // if a rival has just created it, the next attempt finds it
	}
	// Brokers hear of it a moment after the controller has answered.
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	for {
		if partitions, err := c.Partitions(ctx, name); err != nil || partitions > 0 {
			return made, err
		}
		if err := retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			return Topic{}, fmt.Errorf("topic %s was created, but the brokers do not know it yet: %w", name, err)
		}
	}
}

// ValidateTopic returns what EnsureTopic would make of a missing topic, or how it
// would fail. It sends the same requests, but as validate-only.
func (c *Client) ValidateTopic(ctx context.Context, name string, spec TopicSpec) (Topic, error) {
	return c.createAsPlanned(ctx, name, spec, true)
}

func (c *Client) createAsPlanned(ctx context.Context, name string, spec TopicSpec, validateOnly bool) (Topic, error) {
	p, reused, err := c.planFor(ctx, name, spec)
	if err != nil {
		return Topic{}, Classify(fmt.Errorf("create topic %s: %w", name, err))
	}
	made, err := c.create(ctx, name, p, validateOnly)
	if reused && (refusedSettings(err) || errors.Is(err, kerr.InvalidReplicationFactor)) {
		// A broker has left since, or the policy tells topics apart.
		if p, err = c.negotiate(ctx, name, spec); err == nil {
			made, err = c.create(ctx, name, p, validateOnly)
		}
	}
	if err != nil {
		return Topic{}, Classify(fmt.Errorf("create topic %s: %w", name, err))
	}
	return made, nil
}

func (c *Client) planFor(ctx context.Context, name string, spec TopicSpec) (p plan, reused bool, err error) {
	c.planning.Lock()
	defer c.planning.Unlock()
	if known := c.plans[spec]; time.Since(known.made) < planLifetime {
		return known, true, nil
	}
	if p, err = c.negotiate(ctx, name, spec); err == nil {
		c.plans[spec] = p
	}
	return p, false, err
}

// negotiate finds the plan closest to the spec that the cluster accepts.
func (c *Client) negotiate(ctx context.Context, name string, spec TopicSpec) (plan, error) {
	p := plan{spec: spec, made: time.Now()}
	p.spec.Replicas = cmp.Or(spec.Replicas, defaultReplicas)
	accepted, refusal := c.fitPolicy(ctx, name, p)
	if !errors.Is(refusal, kerr.InvalidReplicationFactor) {
		return accepted, refusal
	}
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return p, err
	}
	all := slices.Concat(cluster.Up, cluster.Down)
	p.spec.Replicas = cmp.Or(spec.Replicas, int16(min(defaultReplicas, len(all))))
	switch replicas := int(p.spec.Replicas); {
	case replicas > len(all):
		return p, refusal
	case len(cluster.Up) < p.spec.inSyncReplicas():
		return p, retry.Againf("brokers %v are down, so nothing could be written to it: start them, "+
			"or pass Config.Replicas %d if they are gone for good", cluster.Down, len(cluster.Up))
	case replicas > len(cluster.Up):
		// In ZooKeeper mode Kafka chooses only brokers that are up, but takes others by name.
		p.brokers = all[:replicas]
	}
	return c.fitPolicy(ctx, name, p)
}

// fitPolicy gives up as little of a plan's settings as it must. Managed services
// forbid some and cap others, and say which only in prose.
func (c *Client) fitPolicy(ctx context.Context, name string, p plan) (plan, error) {
	_, err := c.create(ctx, name, p, true)
	if !refusedSettings(err) {
		return p, err
	}
	limits := batchLimits(p.spec.MaxBatchBytes, DefaultBatchBytes)
	p.spec.MaxBatchBytes = 0
	if p.omitted, err = c.fewestOmissions(ctx, name, p); err != nil {
		return p, err
	}
	for _, limit := range limits {
		sized := p
		sized.spec.MaxBatchBytes = limit
		if _, err := c.create(ctx, name, sized, true); !refusedSettings(err) {
			return sized, err
		}
	}
	return p, nil
}

// fewestOmissions returns the first set of settings without which the cluster
// accepts the plan. Leaving out retention.bytes must not set a limit.
func (c *Client) fewestOmissions(ctx context.Context, name string, p plan) ([]string, error) {
	var refusal error
	sets := [][]string{nil}
	for _, key := range []string{segmentMillis, uncleanElection, minInSync, retentionBytes} {
		if _, set := p.spec.configs()[key]; !set {
			continue
		}
		for _, without := range sets {
			sets = append(sets, append(slices.Clone(without), key))
		}
	}
	for _, omitted := range sets {
		p.omitted = omitted
		topic, err := c.create(ctx, name, p, true)
		if refusedSettings(err) {
			refusal = err
			continue
		}
		if limit, ok := topic.Configs[retentionBytes]; ok && limit != unlimited && !p.spec.Compact {
			return nil, retry.Permanentf("the cluster would give it retention.bytes=%s, and so drop its records: "+
				"have it created beforehand with retention.bytes=-1", limit)
		}
		return omitted, err
	}
	return nil, refusal
}

// batchLimits lists values for max.message.bytes from the wanted one down: caps
// are mostly powers of two.
func batchLimits(wanted, least int) []int {
	limits := []int{wanted}
	for limit := 1 << 30; limit >= least; limit /= 2 {
		if limit < wanted {
			limits = append(limits, limit)
		}
	}
	return limits
}

func refusedSettings(err error) bool {
	return errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig)
}

// create sends one request, and again for as long as a quota on new partitions
// says to wait.
func (c *Client) create(ctx context.Context, name string, p plan, validateOnly bool) (Topic, error) {
	made := Topic{Name: name, Partitions: p.spec.Partitions, Replicas: int(p.spec.Replicas), Configs: p.spec.configs()}
	maps.DeleteFunc(made.Configs, func(key, _ string) bool { return slices.Contains(p.omitted, key) })
	err := c.withinQuota(ctx, func(ctx context.Context) error {
		answer, err := c.creations.request(ctx, c.Client, p.request(made), validateOnly)
		if err != nil {
			return err
		}
		for _, config := range answer.Configs { // which include the cluster's defaults
			made.note(config.Name, config.Value)
		}
		err = kerr.ErrorForCode(answer.ErrorCode)
		if err != nil && answer.ErrorMessage != nil {
			return fmt.Errorf("%w (%s)", err, *answer.ErrorMessage)
		}
		return err
	})
	return made, err
}

func (p plan) request(t Topic) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = t.Name, p.spec.Partitions, p.spec.Replicas
	for key, value := range t.Configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	if p.brokers == nil {
		return topic
	}
	topic.NumPartitions, topic.ReplicationFactor = -1, -1
	first := rand.N(len(p.brokers))
	for partition := range p.spec.Partitions {
		leader := (first + int(partition)) % len(p.brokers)
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: partition, Replicas: slices.Concat(p.brokers[leader:], p.brokers[:leader]),
		})
	}
	return topic
}
