package testenv_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/testenv"
)

// A topic has one partition and the cluster's default replication.
type topic struct {
	t       *testing.T
	ctx     context.Context
	name    string
	brokers []string
}

func createTopic(t *testing.T, brokers []string) topic {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	tp := topic{t, ctx, testenv.Namespace(t), brokers}
	_, err := kadm.NewClient(tp.client()).CreateTopic(ctx, 1, -1, nil, tp.name)
	require.NoError(t, err)
	return tp
}

func (tp topic) client(opts ...kgo.Opt) *kgo.Client {
	tp.t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(tp.brokers...), kgo.MetadataMinAge(250*time.Millisecond), kgo.UnknownTopicRetries(-1))...)
	require.NoError(tp.t, err)
	tp.t.Cleanup(client.Close)
	return client
}

func (tp topic) write(value string) {
	tp.t.Helper()
	require.NoError(tp.t, tp.client().ProduceSync(tp.ctx, &kgo.Record{Topic: tp.name, Value: []byte(value)}).FirstErr())
}

func (tp topic) wantRecords(want ...string) {
	tp.t.Helper()
	client := tp.client(kgo.ConsumeTopics(tp.name))
	var got []string
	for len(got) < len(want) && tp.ctx.Err() == nil {
		client.PollFetches(tp.ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if !slices.Equal(got, want) {
		tp.t.Fatalf("read %q, want %q", got, want)
	}
}

func TestBrokersStoreRecords(t *testing.T) {
	for name, brokers := range map[string]func(testing.TB) []string{
		"real": testenv.Kafka,
		"fake": func(t testing.TB) []string { return testenv.FakeKafka(t).ListenAddrs() },
	} {
		t.Run(name, func(t *testing.T) {
			topic := createTopic(t, brokers(t))
			topic.write("hello")
			topic.wantRecords("hello")
		})
	}
}

func TestKafkaClusterSurvivesItsLeader(t *testing.T) {
	cluster := testenv.KafkaCluster(t, 3, map[string]string{"broker.session.timeout.ms": "4000"})
	topic := createTopic(t, cluster.Addrs())
	topic.write("before")
	admin := kadm.NewClient(topic.client())
	partition := func() kadm.PartitionDetail {
		topics, _ := admin.ListTopics(topic.ctx, topic.name) // An error reads as no replicas.
		return topics[topic.name].Partitions[0]
	}
	inSync := func(n int) func() bool {
		return func() bool { return len(partition().ISR) == n }
	}
	testenv.Eventually(t, time.Minute, "three replicas", inSync(3))

	leader := int(partition().Leader) - 1
	cluster.Kill(leader)
	testenv.Eventually(t, time.Minute, "the leader to drop out", inSync(2))
	topic.write("after")
	topic.wantRecords("before", "after")

	cluster.Start(leader)
	testenv.Eventually(t, time.Minute, "the old leader to catch up", inSync(3))
}
