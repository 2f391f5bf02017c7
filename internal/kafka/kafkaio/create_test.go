package kafkaio

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

var rowSpec = TopicOptions{Partitions: 3, MaxRowBytes: 16 << 20}.RowSpec()

func enforce(cluster *kfake.Cluster, allowed func(configs map[string]string) bool) {
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: -1, When: func(request kmsg.Request) bool {
		configs := map[string]string{}
		for _, config := range request.(*kmsg.CreateTopicsRequest).Topics[0].Configs {
			configs[config.Name] = *config.Value
		}
		return !allowed(configs)
	}})
}

func TestATopicKeepsEverySettingThatThePolicyAllows(t *testing.T) {
	under := func(configs map[string]string, limit int) bool {
		bytes, _ := strconv.Atoi(configs[maxMessageBytes])
		return bytes <= limit
	}
	for name, c := range map[string]struct {
		allowed    func(map[string]string) bool
		omitted    []string
		batchBytes int
	}{
		"all":   {func(map[string]string) bool { return true }, nil, 34 << 20},
		"a cap": {func(c map[string]string) bool { return under(c, 8<<20) }, nil, 8 << 20},
		"no batch size": {
			func(c map[string]string) bool { return c[maxMessageBytes] == "" }, []string{maxMessageBytes}, DefaultBatchBytes,
		},
		"two are forbidden": {
			func(c map[string]string) bool { return c[minInSync]+c[uncleanElection] == "" }, []string{minInSync, uncleanElection}, 34 << 20,
		},
		"one is demanded and one forbidden": {
			func(c map[string]string) bool {
				return c[minInSync] != "" && c[retentionBytes] == "" && under(c, 3<<20)
			},
			[]string{retentionBytes}, 2 << 20,
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, cluster := dialFake(t)
			enforce(cluster, c.allowed)
			planned, err := client.ValidateTopic(t.Context(), rows.Topic, rowSpec)
			require.NoError(t, err)
			require.Nil(t, cluster.TopicInfo(rows.Topic))
			made, err := client.EnsureTopic(t.Context(), rows.Topic, rowSpec)
			require.NoError(t, err)
			require.Equal(t, planned, made)
			require.Equal(t, c.batchBytes, made.BatchBytes())
			for key := range rowSpec.configs() {
				require.Equal(t, slices.Contains(c.omitted, key), made.Configs[key] == "", key)
			}
		})
	}
}

func TestALimitThatTheClusterWouldSetIsRefused(t *testing.T) {
	c, cluster := dialFake(t)
	intercept(cluster, kmsg.CreateTopics, func(request *kmsg.CreateTopicsRequest) kmsg.Response {
		answer := kmsg.CreateTopicsResponseTopic{Configs: []kmsg.CreateTopicsResponseTopicConfig{{Name: retentionBytes, Value: new("1000")}}}
		if slices.ContainsFunc(request.Topics[0].Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return c.Name == retentionBytes }) {
			answer = kmsg.CreateTopicsResponseTopic{ErrorCode: kerr.PolicyViolation.Code}
		}
		answer.Topic = request.Topics[0].Topic
		return &kmsg.CreateTopicsResponse{Version: request.Version, Topics: []kmsg.CreateTopicsResponseTopic{answer}}
	})
	_, err := c.EnsureTopic(t.Context(), rows.Topic, rowSpec)
	require.ErrorContains(t, err, "beforehand with retention.bytes=-1")
	require.False(t, retry.Transient(err))

	require.NoError(t, cluster.CreateTopic(rows.Topic, 1, map[string]string{retentionBytes: unlimited}))
	_, err = c.EnsureTopic(t.Context(), rows.Topic, rowSpec)
	require.NoError(t, err)
}

func TestRetentionIsNeverLeftToThePolicy(t *testing.T) {
	c, cluster := dialFake(t)
	enforce(cluster, func(configs map[string]string) bool { return configs[retentionMillis] != unlimited })
	_, err := c.EnsureTopic(t.Context(), rows.Topic, rowSpec)
	require.ErrorContains(t, err, "create topic rows")
	require.ErrorContains(t, err, "Config.Retention")
	require.False(t, retry.Transient(err))

	limited := rowSpec
	limited.Retention = 1 << 50
	_, err = c.EnsureTopic(t.Context(), rows.Topic, limited)
	require.NoError(t, err)
}

// withBrokersDown has three brokers in all, as a cluster in ZooKeeper mode shows them.
func withBrokersDown(t *testing.T, down int) *Client {
	c, cluster := dialFake(t, kfake.NumBrokers(3-down), kfake.SeedTopics(1, "other"))
	described, err := c.metadata(t.Context())
	require.NoError(t, err)
	described.Topics[0].Partitions[0].Replicas = []int32{0, 1, 2}
	intercept(cluster, kmsg.Metadata, func(request *kmsg.MetadataRequest) kmsg.Response {
		if request.Topics != nil {
			return nil
		}
		return described
	})
	return c
}

func TestNoTopicIsMadeThatCouldNotBeWritten(t *testing.T) {
	c := withBrokersDown(t, 2)
	_, err := c.EnsureTopic(t.Context(), rows.Topic, rowSpec)
	require.ErrorContains(t, err, "brokers [1 2] are down")
	require.ErrorContains(t, err, "Config.Replicas 1")
	require.True(t, retry.Outage(err))

	one := rowSpec
	one.Replicas = 1
	_, err = c.EnsureTopic(t.Context(), rows.Topic, one)
	require.NoError(t, err)
}

func TestReplicasCountBrokersThatAreDown(t *testing.T) {
	c := withBrokersDown(t, 1)
	p, err := c.negotiate(t.Context(), rows.Topic, rowSpec)
	require.NoError(t, err)
	leaders := map[int32]bool{}
	for _, partition := range p.request(Topic{}).ReplicaAssignment {
		require.ElementsMatch(t, []int32{0, 1, 2}, partition.Replicas)
		leaders[partition.Replicas[0]] = true
	}
	require.Len(t, leaders, 3)
}

func TestReplicasFitASmallCluster(t *testing.T) {
	c, _ := dialFake(t)
	three := rowSpec
	three.Replicas = 3
	_, err := c.EnsureTopic(t.Context(), rows.Topic, three)
	require.ErrorContains(t, err, "Config.Replicas")
	require.False(t, retry.Transient(err))

	made, err := c.EnsureTopic(t.Context(), rows.Topic, rowSpec)
	require.NoError(t, err)
	require.Equal(t, 1, made.Replicas)
	require.Empty(t, made.Warnings())
}

func TestTopicsWaitOutAQuota(t *testing.T) {
	c, cluster := dialFake(t)
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.ThrottlingQuotaExceeded, Count: 3})
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DeleteTopics}, Topic: "b", Err: kerr.ThrottlingQuotaExceeded, Count: 3})
	for _, name := range []string{"a", "b"} {
		_, err := c.EnsureTopic(t.Context(), name, rowSpec)
		require.NoError(t, err)
	}
	require.NoError(t, c.DeleteTopics(t.Context(), "a", "b", "missing"))
	left, err := c.Cluster(t.Context())
	require.NoError(t, err)
	require.Empty(t, left.Topics)
}

func TestWarnings(t *testing.T) {
	for want, topic := range map[string]Topic{
		"can lose acknowledged":      {Replicas: 1, Configs: map[string]string{uncleanElection: "true"}},
		"only one broker has":        {Replicas: 3, Configs: map[string]string{minInSync: "1"}},
		"needs all of its 2 replica": {Replicas: 2, Configs: map[string]string{minInSync: "2"}},
	} {
		require.Len(t, topic.Warnings(), 1)
		require.Contains(t, topic.Warnings()[0], want)
	}
	require.Empty(t, Topic{Replicas: 3, Configs: TopicSpec{Replicas: 3}.configs()}.Warnings())
}
