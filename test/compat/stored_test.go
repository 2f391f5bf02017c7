package compat

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/testenv"
)

// recording is all that a release stored for the namespace shop.
type recording struct {
	Topics []storedTopic
	// Nodes holds ZooKeeper's nodes by path.
	Nodes map[string]string
	// Target is a dump of a mirror that stopped halfway, with its position.
	Target string
	// Tail is what the release printed from the first mark until the LSN End, at which
	// the source had Rows.
	Tail, End, Rows string
}

type storedTopic struct {
	Name       string
	Configs    map[string]*string
	Partitions [][]storedRecord
}

type storedRecord struct {
	Key, Value []byte
	Time       time.Time
}

const (
	recordedNamespace = "shop"
	fromFirstMark     = " --from 2000-01-01T00:00:00Z"
)

func TestWhatReleasesStoredOpensWhole(t *testing.T) {
	files, err := filepath.Glob("testdata/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		var stored recording
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(content, &stored))
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Run("registry in Kafka", func(t *testing.T) { checkRecording(restore(t, stored), stored) })
			t.Run("registry in ZooKeeper", func(t *testing.T) {
				s := restore(t, stored)
				s.restoreNodes(stored.Nodes)
				checkRecording(s, stored)
			})
		})
	}
}

func checkRecording(s *site, stored recording) {
	t, until := s.t, " --until "+stored.End
	want := jsonLines(t, stored.Tail)
	got := jsonLines(t, s.run(current, "tail --json"+fromFirstMark+until).Exits(exitOK).Stdout())
	require.Len(t, got, len(want))
	for i := range want {
		require.Subset(t, got[i], want[i]) // later releases may add fields
	}
	resumed := s.run(current, "tail --json --from "+want[1]["position"].(string)+until).Exits(exitOK)
	require.Equal(t, got[2:], jsonLines(t, resumed.Stdout()))

	s.run(current, "status TARGET").Exits(exitOK, "public.orders", "sink")
	require.NotEqual(t, stored.Rows, rows(t, s.target))
	s.run(current, "apply TARGET --evolve"+until).Exits(exitOK)
	require.Equal(t, stored.Rows, rows(t, s.target), "the mirror that went on from its position")
	s.run(current, "position TARGET").Exits(exitOK, `public."Odd name"`, "public.items", "public.orders")

	s.target = testenv.TargetDatabase(t)
	s.run(current, "apply TARGET --evolve"+until).Exits(exitOK)
	require.Equal(t, stored.Rows, rows(t, s.target), "a new mirror")

	checkProducersPart(s)
}

// checkProducersPart checks what only a producer reads. One cannot run here, since
// the recorded source is gone.
func checkProducersPart(s *site) {
	t, marks, requests := s.t, wire.MarksTopic(s.name), wire.RequestsTopic(s.name)
	log := marklog.New(s.kafka, marks)
	for record, err := range s.kafka.Scan(t.Context(), marks, 0, s.end(marks)) {
		require.NoError(t, err)
		mark, err := wire.ParseMark(record.Key, record.Value, record.Offset)
		require.NoError(t, err)
		require.NoError(t, log.CheckWritable(t.Context(), mark))
		key, again, err := mark.Encode()
		require.NoError(t, err)
		require.Equal(t, string(record.Key), string(key))
		require.Equal(t, string(record.Value), string(again))
	}
	require.Positive(t, s.end(requests))
	for record, err := range s.kafka.Scan(t.Context(), requests, 0, s.end(requests)) {
		require.NoError(t, err)
		request, err := wire.ParseRequest(record.Value)
		require.NoError(t, err)
		require.NotNil(t, request)
	}
}

// restore puts the topics on a new broker, at the same offsets, and the dump in a new target.
func restore(t *testing.T, stored recording) *site {
	s := newSite(t, recordedNamespace, testenv.FakeKafka(t).ListenAddrs())
	for _, topic := range stored.Topics {
		_, err := kadm.NewClient(s.kafka.Client).CreateTopic(t.Context(), int32(len(topic.Partitions)), 1, topic.Configs, topic.Name)
		require.NoError(t, err)
		var records []*kgo.Record
		for number, partition := range topic.Partitions {
			for _, r := range partition {
				records = append(records, &kgo.Record{Topic: topic.Name, Partition: int32(number), Key: r.Key, Value: r.Value, Timestamp: r.Time})
			}
		}
		require.NoError(t, s.kafka.ProduceSync(t.Context(), records...).FirstErr())
	}
	s.target.Exec(t, stored.Target)
	return s
}

// restoreNodes makes ZooKeeper the site's registry.
func (s *site) restoreNodes(nodes map[string]string) {
	conn, chroot := connectZooKeeper(s.t), "/"+testenv.Namespace(s.t)
	for _, path := range append([]string{""}, slices.Sorted(maps.Keys(nodes))...) {
		_, err := conn.Create(chroot+path, []byte(nodes[path]), 0, zk.WorldACL(zk.PermAll))
		require.NoError(s.t, err)
	}
	s.registry = "zk://" + testenv.ZooKeeper(s.t) + chroot
}
