package kafkaio

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
)

func dialFake(t *testing.T, opts ...kfake.Opt) (*Client, *kfake.Cluster) {
	t.Parallel()
	cluster := testenv.FakeKafka(t, opts...)
	c, err := Dial(t.Context(), cluster.ListenAddrs(), nil)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, cluster
}

// fill writes the values 0 to count-1 to a partition, each in a batch of its own.
func fill(t *testing.T, c *Client, p Partition, count int) {
	for i := range count {
		record := &kgo.Record{Topic: p.Topic, Partition: p.Number, Value: []byte(strconv.Itoa(i))}
		require.NoError(t, c.ProduceSync(t.Context(), record).FirstErr())
	}
}

// intercept answers requests of one type in the broker's place, unless answer returns nil.
func intercept[R kmsg.Request](cluster *kfake.Cluster, key kmsg.Key, answer func(R) kmsg.Response) {
	cluster.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := answer(request.(R))
		return response, nil, response != nil
	})
}
