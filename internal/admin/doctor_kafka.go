package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/registry/store"
)

func (e *examination) checkKafka(ctx context.Context) (string, error) {
	n := &Namespace{name: e.Namespace}
	if err := n.dial(ctx, e.Config, e.entry); err != nil {
		return "", err
	}
	defer n.Close()
	admin := kadm.NewClient(n.kafka.Client)
	cluster, err := admin.BrokerMetadata(ctx)
	if err != nil {
		return "", kafkaio.Classify(err)
	}
	if len(cluster.Brokers) < 3 {
		e.add(Warning, "with fewer than three brokers, losing one stops the stream or loses records")
	}
	summary := fmt.Sprintf("it answers (brokers: %d)", len(cluster.Brokers))
	if e.Namespace == "" {
		return summary, nil
	}

	return summary, e.checkNamespace(ctx, n)
}

func (e *examination) checkNamespace(ctx context.Context, n *Namespace) error {
	control := []string{wire.MarksTopic(n.name), wire.SchemasTopic(n.name), wire.RequestsTopic(n.name)}
	if e.Source == "" {
		control = control[:2] // consumers make no requests
	}
	head, state, headErr := n.head(ctx) // a refusal is explained below
	var denied []string
	for _, topic := range slices.Concat(control, e.rowTopics(state)) {
		detail, lacking, err := e.checkAccess(ctx, n.kafka, topic)
		switch {
		case err != nil:
			return err
		case lacking != "":
			denied = append(denied, lacking+" topic "+topic)
		case len(detail.Partitions) > 0:
			e.checkSettings(ctx, n.kafka, detail, slices.Contains(control, topic))
		}
	}
	if len(denied) > 0 {
		e.lacksACLs(denied, "--resource-pattern-type prefixed --topic "+e.Namespace+".")
		return nil
	}
	if head == nil || headErr != nil {
		return headErr
	}
	if e.Source != "" {
		e.problems(n.marks.CheckWritable(ctx, head))
	}
	if e.listed && state.Slot != "" && !slices.ContainsFunc(e.slots, func(s pgsource.Slot) bool { return s.Name == state.Slot }) {
		e.add(Problem, "the marks name slot %s, which is gone from the source: run `unbottle produce --reseed`", state.Slot)
	}
	expired, err := n.snapshotExpired(ctx, head)
	if expired {
		e.add(Warning, "the newest snapshot has expired: run `unbottle snapshot` before starting a new consumer")
	}
	return err
}

// rowTopics lists the topics of the tables that are published, or would be.
func (e *examination) rowTopics(state *wire.State) []string {
	topics, single := map[unbottle.TableName]string{}, e.SingleTopic || state != nil && state.SingleTopic
	for _, table := range e.tables {
		if topics[table.TableName] = wire.TableTopic(e.Namespace, table.TableName); single {
			topics[table.TableName] = wire.SingleTopic(e.Namespace)
		}
	}
	for _, table := range e.entry.Tables {
		topics[table.TableName] = table.Topic
	}
	if state != nil {
		for _, table := range state.Tables {
			topics[table.Table] = table.Topic
		}
	}
	return slices.Compact(slices.Sorted(maps.Values(topics)))
}

// checkRegistryTopic is for a registry that lives in Kafka.
func (e *examination) checkRegistryTopic(ctx context.Context, brokers []string) error {
	kafka, err := kafkaio.Dial(ctx, brokers, e.Registry.Kafka)
	if err != nil {
		return err
	}
	defer kafka.Close()
	_, lacking, err := e.checkAccess(ctx, kafka, store.KafkaTopic)
	if lacking != "" {
		e.lacksACLs([]string{lacking + " topic " + store.KafkaTopic}, "--topic "+store.KafkaTopic)
	}
	return err
}

// checkAccess describes a topic, and returns the first operation that this
// principal needs on it and lacks.
func (e *examination) checkAccess(ctx context.Context, kafka *kafkaio.Client, name string) (topic kadm.TopicDetail, lacking string, err error) {
	admin, producing := kadm.NewClient(kafka.Client), e.Source != ""
	details, err := admin.ListTopics(kadm.WithAuthorizedOps(ctx), name)
	switch topic, err = details[name], cmp.Or(err, details[name].Err); {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return topic, "DESCRIBE", nil
	case errors.Is(err, kerr.UnknownTopicOrPartition) && producing:
		tried, err := admin.ValidateCreateTopics(ctx, 1, -1, nil, name)
		switch err = cmp.Or(err, tried[name].Err); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			return topic, "CREATE", nil
		case errors.Is(err, kerr.InvalidTopicException): // the name collides, and the producer will escape it
			return topic, "", nil
		}
		return topic, "", kafkaio.Classify(err)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return topic, "", nil
	}
	needed := []kadm.ACLOperation{kadm.OpRead}
	if producing {
		needed = append(needed, kadm.OpWrite, kadm.OpDescribeConfigs)
	}
	for _, operation := range needed {
		if granted := topic.AuthorizedOperations; len(granted) > 0 && !slices.Contains(granted, operation) {
			return topic, operation.String(), nil
		}
	}
	return topic, "", kafkaio.Classify(err)
}

func (e *examination) checkSettings(ctx context.Context, kafka *kafkaio.Client, topic kadm.TopicDetail, control bool) {
	found, err := kafka.CheckTopic(ctx, topic.Topic, kafkaio.TopicSpec{})
	if errors.Is(err, kerr.TopicAuthorizationFailed) && e.Source == "" {
		return // a consumer need not see them
	}
	if e.problems(err); control {
		e.problems(found.CheckUnlimited(topic.Topic))
	}
	if found.Configs["unclean.leader.election.enable"] == "true" {
		e.add(Warning, "topic %s can lose acknowledged records: set unclean.leader.election.enable=false on it", topic.Topic)
	}
	if topic.Partitions.NumReplicas() > 1 && found.Configs["min.insync.replicas"] == "1" {
		e.add(Warning, "topic %s acknowledges records that only one broker has: set min.insync.replicas=2 on it", topic.Topic)
	}
}

func (e *examination) lacksACLs(denied []string, resource string) {
	const shown = 5
	if len(denied) > shown+1 {
		denied = append(denied[:shown], fmt.Sprintf("and %d more", len(denied)-shown))
	}
	operations := "--operation Read"
	if e.Source != "" {
		operations += " --operation Write --operation Create --operation DescribeConfigs"
	}
	e.add(Problem, "this principal may not %s: run\nkafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME %s %s",
		strings.Join(denied, ", "), resource, operations)
}
