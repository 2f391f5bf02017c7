package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// producing reports whether the Kafka credentials are taken for a producer's.
func (e *examination) producing() bool { return e.Source != "" }

func (e *examination) checkKafka(ctx context.Context) (string, error) {
	n := &Namespace{name: e.Namespace}
	if err := n.dial(ctx, e.Config, e.entry); err != nil {
		return "", err
	}
	defer n.Close()
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return "", err
	}
	if len(cluster.Down) > 0 {
		e.add(Warning, "brokers %v hold replicas and are down: start them", cluster.Down)
	} else if len(cluster.Up) < 3 {
		e.add(Warning, "with fewer than three brokers, losing one stops the stream or loses records")
	}
	if e.producing() {
		e.checkRequestLimit(ctx, n.kafka, cluster.Up[0])
	}
	summary := fmt.Sprintf("it answers (brokers: %d)", len(cluster.Up))
	if e.Namespace == "" {
		return summary + "; give --namespace to check its topics", nil
	}
	return summary, e.checkNamespace(ctx, n)
}

func (e *examination) checkRequestLimit(ctx context.Context, kafka *kafkaio.Client, broker int32) {
	needed := e.Topics.RowSpec().MaxBatchBytes
	if limit, known := kafka.RequestLimit(ctx, broker); known && limit < needed {
		e.add(Warning, "broker %d has socket.request.max.bytes=%d, so a row near --max-row-bytes would stop the producer: "+
			"raise that to %d", broker, limit, needed)
	}
}

func (e *examination) checkNamespace(ctx context.Context, n *Namespace) error {
	head, state, headErr := n.head(ctx) // a refusal is explained below
	e.state = state
	control := []string{wire.MarksTopic(n.name), wire.SchemasTopic(n.name)}
	if e.producing() {
		control = append(control, wire.RequestsTopic(n.name))
	}
	topics := topicCheck{kafka: n.kafka, producing: e.producing()}
	if err := topics.check(ctx, e.Topics.ControlSpec(), control...); err != nil {
		return err
	}
	if err := topics.check(ctx, e.Topics.RowSpec(), e.rowTopics(state)...); err != nil {
		return err
	}
	if len(e.Messages) > 0 || state != nil && len(state.Prefixes()) > 0 {
		spec := e.Topics.RowSpec()
		spec.Partitions = 1
		if err := topics.check(ctx, spec, wire.MessagesTopic(e.Namespace)); err != nil {
			return err
		}
	}
	e.report(topics, "--resource-pattern-type prefixed --topic "+e.Namespace+".")
	switch {
	case len(topics.denied) > 0:
		return nil
	case headErr != nil:
		return headErr
	case head == nil:
		return e.checkUnused(ctx, n)
	case e.producing():
		e.problems(n.marks.CheckWritable(ctx, head), n.checkRequests(ctx, state))
		e.checkState(state)
	}
	expired, err := n.snapshotExpired(ctx, head)
	if expired {
		e.add(Warning, "the newest snapshot has expired: run `unbottle snapshot` before starting a new consumer")
	}
	return err
}

// checkRequests finds an unserved request that only a later release can serve.
func (n *Namespace) checkRequests(ctx context.Context, state *wire.State) error {
	topic := wire.RequestsTopic(n.name)
	if partitions, err := n.kafka.Partitions(ctx, topic); partitions == 0 {
		return err
	}
	start, end, err := n.kafka.Bounds(ctx, kafkaio.Partition{Topic: topic})
	if err != nil {
		return err
	}
	for record, err := range n.kafka.Scan(ctx, topic, max(start, state.NextRequest), end) {
		if err == nil {
			_, err = wire.ParseRequest(record.Value)
		}
		if err != nil {
			return fmt.Errorf("read topic %s: %w", topic, err)
		}
	}
	return nil
}

// checkUnused tells a first start from marks that were lost.
func (e *examination) checkUnused(ctx context.Context, n *Namespace) error {
	used := len(e.slots) > 0
	schemas := kafkaio.Partition{Topic: wire.SchemasTopic(n.name)}
	partitions, err := n.kafka.Partitions(ctx, schemas.Topic)
	if partitions > 0 {
		var end int64
		_, end, err = n.kafka.Bounds(ctx, schemas)
		used = used || end > 0
	}
	if used {
		e.add(Problem, "the namespace has been published, but %s has no marks: check --brokers, "+
			"or if they were lost, run `unbottle produce --reseed`", wire.MarksTopic(n.name))
	}
	return err
}

// checkState finds what would keep a producer with these flags from going on.
func (e *examination) checkState(state *wire.State) {
	if state.SingleTopic != e.SingleTopic {
		layout := map[bool]string{true: "single", false: "per-table"}[state.SingleTopic]
		e.add(Problem, "the namespace was made with another layout, which cannot change: give --layout %s", layout)
	}
	if state.Slot == "" {
		return
	}
	given := e.Policy.Publication
	if given != state.Publication && (given != "" || state.Publication != pgsource.PublicationName(e.Namespace)) {
		e.add(Problem, "the namespace follows publication %q: give --publication as before, or run `unbottle produce --reseed`", state.Publication)
	}
	if e.listed && !slices.ContainsFunc(e.slots, func(s pgsource.Slot) bool { return s.Name == state.Slot }) {
		e.add(Problem, "the marks name slot %s, which is gone from the source: run `unbottle produce --reseed`", state.Slot)
	}
}

// rowTopics lists the topics of the tables that are published, or would be.
func (e *examination) rowTopics(state *wire.State) []string {
	if e.SingleTopic || state != nil && state.SingleTopic {
		return []string{wire.SingleTopic(e.Namespace)}
	}
	topics := map[unbottle.TableName]string{}
	for _, table := range e.tables {
		topics[table.TableName] = wire.TableTopic(e.Namespace, table.TableName)
	}
	for _, table := range e.entry.Tables {
		topics[table.TableName] = table.Topic
	}
	if state != nil {
		for _, table := range state.WithTopics() {
			topics[table.Table] = table.Topic
		}
	}
	return slices.Compact(slices.Sorted(maps.Values(topics)))
}
