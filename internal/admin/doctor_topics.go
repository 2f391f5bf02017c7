package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
)

// topicCheck gathers what is wrong with some topics, as they are or as a producer
// would create them.
type topicCheck struct {
	kafka     *kafkaio.Client
	producing bool

	denied             []string
	problems, warnings []string
}

// check returns only an error that keeps it from finding out.
func (c *topicCheck) check(ctx context.Context, spec kafkaio.TopicSpec, names ...string) error {
	for _, name := range names {
		err := c.checkOne(ctx, spec, name)
		if err != nil && retry.Transient(err) {
			return err
		}
		if err != nil {
			c.problems = append(c.problems, err.Error())
		}
	}
	return nil
}

func (c *topicCheck) checkOne(ctx context.Context, spec kafkaio.TopicSpec, name string) error {
	details, err := kadm.NewClient(c.kafka.Client).ListTopics(kadm.WithAuthorizedOps(ctx), name)
	switch err := cmp.Or(err, details[name].Err); {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		c.deny(kadm.OpDescribe, name)
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return c.checkMissing(ctx, spec, name)
	case err != nil:
		return kafkaio.Classify(fmt.Errorf("look up topic %s: %w", name, err))
	}
	needed := []kadm.ACLOperation{kadm.OpRead}
	if c.producing {
		needed = append(needed, kadm.OpWrite, kadm.OpDescribeConfigs)
	}
	for _, operation := range needed {
		if granted := details[name].AuthorizedOperations; len(granted) > 0 && !slices.Contains(granted, operation) {
			c.deny(operation, name)
			return nil
		}
	}
	found, err := c.kafka.CheckTopic(ctx, name, spec)
	if errors.Is(err, kerr.TopicAuthorizationFailed) && !c.producing {
		return nil // a consumer need not see the settings
	}
	c.warnings = append(c.warnings, found.Warnings()...)
	return err
}

func (c *topicCheck) checkMissing(ctx context.Context, spec kafkaio.TopicSpec, name string) error {
	if !c.producing {
		return nil
	}
	holdsRows := !spec.KeepAll && !spec.Compact
	planned, err := c.kafka.ValidateTopic(ctx, name, spec)
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		c.deny(kadm.OpCreate, name)
		return nil
	case errors.Is(err, kerr.InvalidTopicException) && holdsRows:
		return nil // the name collides, and the producer will escape it
	case err != nil:
		return err
	}
	c.warnings = append(c.warnings, planned.Warnings()...)
	if limit := planned.BatchBytes(); limit < spec.MaxBatchBytes && holdsRows {
		c.warnings = append(c.warnings, fmt.Sprintf("the cluster allows new topics only max.message.bytes=%d, "+
			"so a larger record would stop the producer: --exclude tables with such rows", limit))
	}
	return nil
}

func (c *topicCheck) deny(operation kadm.ACLOperation, topic string) {
	c.denied = append(c.denied, operation.String()+" topic "+topic)
}

// report adds the findings. resource is how kafka-acls.sh names the topics.
func (e *examination) report(c topicCheck, resource string) {
	for _, text := range firstFew(c.problems, "and %d more topics have a problem") {
		e.add(Problem, "%s", text)
	}
	for _, text := range firstFew(slices.Compact(slices.Sorted(slices.Values(c.warnings))), "and %d more warnings about topics") {
		e.add(Warning, "%s", text)
	}
	if len(c.denied) == 0 {
		return
	}
	operations := "--operation Read"
	if c.producing {
		operations += " --operation Write --operation Create --operation DescribeConfigs"
	}
	e.add(Problem, "this principal may not %s: run\nkafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME %s %s",
		strings.Join(firstFew(c.denied, "and %d more"), ", "), resource, operations)
}

// firstFew shortens a long list, and ends it with the number left out.
func firstFew(items []string, more string) []string {
	const shown = 5
	if len(items) <= shown+1 {
		return items
	}
	return append(items[:shown:shown], fmt.Sprintf(more, len(items)-shown))
}

// checkRegistryTopic is for a registry that lives in Kafka.
func (e *examination) checkRegistryTopic(ctx context.Context, brokers []string) error {
	kafka, err := kafkaio.Dial(ctx, brokers, e.Registry.Kafka)
	if err != nil {
		return err
	}
	defer kafka.Close()
	topic := topicCheck{kafka: kafka, producing: e.producing()}
	err = topic.check(ctx, kafkaio.RegistrySpec(), store.KafkaTopic)
	e.report(topic, "--topic "+store.KafkaTopic)
	return err
}
