package store

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
)

// kafkaStore returns a store whose clock is ahead by *skew.
func kafkaStore(t *testing.T, cluster *kfake.Cluster, skew *time.Duration) *Store {
	s, err := New(Config{Address: "kafka://" + cluster.ListenAddrs()[0]})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	if skew != nil {
		s.backend.(*kafka).now = func() time.Time { return time.Now().Add(*skew) }
	}
	return s
}

func kafkaClient(t *testing.T, cluster *kfake.Cluster) *kafkaio.Client {
	client, err := kafkaio.Dial(t.Context(), cluster.ListenAddrs(), nil)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func read(t *testing.T, s *Store) Snapshot {
	t.Helper()
	snapshot, err := s.Read(t.Context(), "shop")
	require.NoError(t, err)
	return snapshot
}

func commit(t *testing.T, s *Store, changes Nodes) {
	t.Helper()
	require.NoError(t, s.Commit(t.Context(), "shop", read(t, s), changes))
}

var liveNamespace = Nodes{Head: []byte(`{}`), Live: []byte(`{}`)}

func TestReadersDoNotCreateTheTopic(t *testing.T) {
	cluster := testenv.FakeKafka(t, kfake.AllowAutoTopicCreation())
	s := kafkaStore(t, cluster, nil)
	if names, err := s.Names(t.Context()); err != nil || len(names) > 0 || read(t, s).Exists() {
		t.Errorf("got %q, %v", names, err)
	}
	require.NoError(t, s.Remove(t.Context(), "shop", read(t, s)))
	if partitions, err := kafkaClient(t, cluster).Partitions(t.Context(), KafkaTopic); err != nil || partitions != 0 {
		t.Errorf("the topic has %d partitions, %v", partitions, err)
	}
}

func TestTopicThatWouldExpireIsRefused(t *testing.T) {
	s := kafkaStore(t, testenv.FakeKafka(t, kfake.SeedTopics(1, KafkaTopic)), nil)
	err := s.Commit(t.Context(), "shop", read(t, s), liveNamespace)
	if err == nil || retry.Transient(err) || !strings.Contains(err.Error(), "set cleanup.policy=compact") {
		t.Errorf("got %v", err)
	}
}

func TestLiveNodeLapsesWithoutHeartbeats(t *testing.T) {
	cluster := testenv.FakeKafka(t)
	var writerSkew, readerSkew time.Duration
	writer, reader := kafkaStore(t, cluster, &writerSkew), kafkaStore(t, cluster, &readerSkew)
	commit(t, writer, liveNamespace)
	if got := read(t, reader); got.Nodes[Live] == nil || got.Held {
		t.Fatalf("a reader sees %+v", got)
	}
	const pause = time.Second
	time.Sleep(pause)
	readerSkew = liveFor - pause/2
	require.NoError(t, writer.Renew(t.Context(), "shop")) // not due
	if got := read(t, reader); got.Nodes[Live] != nil || !got.Exists() {
		t.Fatalf("after the lapse a reader sees %q", got.Nodes)
	}
	writerSkew = heartbeatEvery
	require.NoError(t, writer.Renew(t.Context(), "shop"))
	if read(t, reader).Nodes[Live] == nil {
		t.Fatal("a heartbeat did not renew the node")
	}
}

func TestCompactionKeepsTheTopicSmall(t *testing.T) {
	cluster, skew := testenv.FakeKafka(t), heartbeatEvery
	writer := kafkaStore(t, cluster, &skew)
	commit(t, writer, liveNamespace)
	for i := range 5 * maxKeys {
		commit(t, writer, Nodes{fmt.Sprint("public.t", i%7): fmt.Append(nil, i)})
		require.NoError(t, writer.Renew(t.Context(), "shop"))
	}
	want := read(t, writer).Nodes
	cluster.Compact()
	for _, s := range []*Store{writer, kafkaStore(t, cluster, nil)} {
		if got := read(t, s); len(want) != 9 || !reflect.DeepEqual(got.Nodes, want) || got.Held != (s == writer) {
			t.Errorf("got %q, held %v, want %q", got.Nodes, got.Held, want)
		}
	}
	client, kept := kafkaClient(t, cluster), 0
	start, end, err := client.Bounds(t.Context(), kafkaio.Partition{Topic: KafkaTopic})
	require.NoError(t, err)
	for record, err := range client.Scan(t.Context(), KafkaTopic, start, end) {
		if require.NoError(t, err); record.Value != nil {
			kept++
		}
	}
	if kept > maxKeys+2 {
		t.Errorf("%d records outlive compaction", kept)
	}
}

func TestDeletedTopicIsAnEmptyRegistry(t *testing.T) {
	cluster := testenv.FakeKafka(t)
	writer, reader := kafkaStore(t, cluster, nil), kafkaStore(t, cluster, nil)
	commit(t, writer, liveNamespace)
	read(t, reader)
	require.NoError(t, kafkaClient(t, cluster).DeleteTopics(t.Context(), KafkaTopic))
	if read(t, writer).Exists() {
		t.Fatal("the namespace outlived its topic")
	}
	// The new topic ends where the old did, and the reader slept through it all.
	commit(t, writer, Nodes{Head: []byte(`{"new":1}`)})
	if got := read(t, reader).Nodes; len(got) != 1 || string(got[Head]) != `{"new":1}` {
		t.Fatalf("got %q", got)
	}
}
