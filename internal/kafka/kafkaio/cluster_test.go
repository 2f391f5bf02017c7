package kafkaio

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestDialRefusesAnOldKafka(t *testing.T) {
	addrs := testenv.FakeKafka(t, kfake.MaxVersions(kversion.V2_2_0())).ListenAddrs()
	_, err := Dial(t.Context(), addrs, nil)
	require.ErrorContains(t, err, addrs[0]+" is older than 2.3")
	require.False(t, retry.Transient(err))

	c, err := Dial(t.Context(), testenv.FakeKafka(t, kfake.MaxVersions(kversion.V2_3_0())).ListenAddrs(), nil)
	require.NoError(t, err)
	c.Close()
}

func TestAnUninformedBrokerIsNoProofThatATopicIsGone(t *testing.T) {
	for name, knowsBrokers := range map[string]bool{"it is starting": false, "the controller is new": true} {
		t.Run(name, func(t *testing.T) {
			c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
			uninformed, err := c.metadata(t.Context(), rows.Topic)
			require.NoError(t, err)
			uninformed.Topics = []kmsg.MetadataResponseTopic{{Topic: &rows.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code}}
			if !knowsBrokers {
				uninformed.Brokers, uninformed.ControllerID = nil, -1
			}
			intercept(cluster, kmsg.Metadata, func(*kmsg.MetadataRequest) kmsg.Response { return uninformed })

			_, existsErr := c.Exists(t.Context(), rows.Topic)
			_, leaderErr := c.leaderOf(t.Context(), rows)
			for _, err := range []error{existsErr, leaderErr} {
				require.Error(t, err)
				require.True(t, retry.Outage(err), err)
			}
		})
	}
}

func TestExistsCreatesNothing(t *testing.T) {
	c, cluster := dialFake(t)
	exists, err := c.Exists(t.Context(), rows.Topic)
	require.NoError(t, err)
	require.False(t, exists)
	require.Nil(t, cluster.TopicInfo(rows.Topic))
}
