package kafkaio

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

var rows = Partition{Topic: "rows"}

// fetch returns each answer's values, joined by spaces.
func fetch(t *testing.T, c *Client, wants ...Want) (values []string, err error) {
	answers, err := c.Fetch(t.Context(), wants, 10*time.Millisecond)
	if err != nil {
		return nil, err
	}
	for _, answer := range answers {
		var found []string
		for batch := range answer.Batches() {
			records, err := batch.AppendRecords(nil)
			require.NoError(t, err)
			for _, record := range records {
				found = append(found, string(record.Value))
			}
		}
		values = append(values, strings.Join(found, " "))
	}
	return values, nil
}

func requireFetched(t *testing.T, c *Client, want Want, values string) {
	t.Helper()
	got, err := fetch(t, c, want)
	require.NoError(t, err)
	require.Equal(t, []string{values}, got)
}

func TestFetchAnswersInOrderAcrossBrokersAndLeaderChanges(t *testing.T) {
	c, cluster := dialFake(t, kfake.NumBrokers(3), kfake.SeedTopics(3, rows.Topic))
	var wants []Want
	for number := range int32(3) {
		fill(t, c, Partition{rows.Topic, number}, 3)
		wants = append(wants, Want{Partition{rows.Topic, 2 - number}, int64(number) + 1, FetchBytes})
	}
	for shift := range int32(3) {
		for number := range int32(3) {
			require.NoError(t, cluster.MoveTopicPartition(rows.Topic, number, (number+shift)%3))
		}
		values, err := fetch(t, c, wants...)
		require.NoError(t, err)
		require.Equal(t, []string{"1 2", "2", ""}, values)
	}
}

func TestFetchGivesTheFirstBatchWhateverItsSize(t *testing.T) {
	c, _ := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	fill(t, c, rows, 3)
	requireFetched(t, c, Want{rows, 1, 1}, "1")
}

func TestFetchNeverSkipsToAnotherOffset(t *testing.T) {
	c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	fill(t, c, rows, 3)
	require.NoError(t, cluster.DeleteRecords(rows.Topic, 0, 2))
	for offset, expired := range map[int64]bool{1: true, 4: false} {
		_, err := fetch(t, c, Want{rows, offset, FetchBytes})
		var loss *unbottle.DataLossError
		require.ErrorAs(t, err, &loss)
		require.Equal(t, offset, loss.Offset)
		require.Equal(t, expired, loss.Expired)
		require.False(t, retry.Transient(err))
	}
}

func TestFetchRefusesATopicMadeAnewUntilItIsForgotten(t *testing.T) {
	c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	requireFetched(t, c, Want{rows, 0, FetchBytes}, "")
	require.NoError(t, cluster.DeleteTopic(rows.Topic))
	require.NoError(t, cluster.CreateTopic(rows.Topic, 1, nil))
	fill(t, c, rows, 1)
	_, err := fetch(t, c, Want{rows, 0, FetchBytes})
	var gone *TopicGoneError
	require.ErrorAs(t, err, &gone)
	require.True(t, gone.Recreated)
	c.Forget(rows.Topic)
	requireFetched(t, c, Want{rows, 0, FetchBytes}, "0")
}

func TestFetchWaitsOutAQuota(t *testing.T) {
	c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	fill(t, c, rows, 2)
	var throttles, millis atomic.Int32
	intercept(cluster, kmsg.Fetch, func(request *kmsg.FetchRequest) kmsg.Response {
		if throttles.Add(-1) < 0 {
			return nil
		}
		return &kmsg.FetchResponse{Version: request.Version, ThrottleMillis: millis.Load()}
	})
	throttles.Store(20)
	millis.Store(1)
	requireFetched(t, c, Want{rows, 0, FetchBytes}, "0 1")

	throttles.Store(1)
	millis.Store(100_000)
	_, err := fetch(t, c, Want{rows, 0, FetchBytes})
	require.ErrorContains(t, err, "consumer_byte_rate")
	require.True(t, retry.Outage(err))
}

func TestFetchGivesTieredStorageTime(t *testing.T) {
	c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	fill(t, c, rows, 2)
	// As Kafka 3.6 answers when a remote read of three seconds outlasts the wait.
	intercept(cluster, kmsg.Fetch, func(request *kmsg.FetchRequest) kmsg.Response {
		if request.MaxWaitMillis >= 3000 {
			return nil
		}
		return &kmsg.FetchResponse{Version: request.Version, Topics: []kmsg.FetchResponseTopic{{
			TopicID: request.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 2}},
		}}}
	})
	requireFetched(t, c, Want{rows, 0, FetchBytes}, "0 1")
}

func TestFetchFromATopicWithoutAnID(t *testing.T) {
	c, cluster := dialFake(t, kfake.SeedTopics(1, rows.Topic))
	fill(t, c, rows, 2)
	described, err := c.metadata(t.Context(), rows.Topic)
	require.NoError(t, err)
	described.Topics[0].TopicID = noTopicID
	intercept(cluster, kmsg.Metadata, func(*kmsg.MetadataRequest) kmsg.Response { return described })
	requireFetched(t, c, Want{rows, 0, FetchBytes}, "0 1")
}
