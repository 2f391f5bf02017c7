//go:build upgrade

package compat

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// TestRecord has the release store a namespace and a mirror, and keeps both in testdata.
func TestRecord(t *testing.T) {
	released := buildRelease(t)
	s := newSite(t, recordedNamespace, testenv.KafkaCluster(t, 1, nil).Addrs())
	s.source.Exec(t, `
		CREATE TABLE orders (id int PRIMARY KEY, note text, price numeric(10,2), placed timestamptz, tags text[], extra jsonb);
		ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
		INSERT INTO orders VALUES (1, repeat('long ', 500), 9.99, '2024-02-29 12:00:00.000001+00', '{a,NULL}', '{"a": 1}'),
			(2, 'café', 'NaN', 'infinity', '{}', NULL);
		CREATE TABLE "Odd name" (line text, raw bytea);
		ALTER TABLE "Odd name" REPLICA IDENTITY FULL;
		INSERT INTO "Odd name" VALUES ('twice', '\x00ff'), ('twice', '\x00ff');
		CREATE TABLE items (id uuid PRIMARY KEY)`)

	// One epoch for each kind of registry.
	inKafka := s.registry
	s.registry = "zk://" + testenv.ZooKeeper(t)
	producer := s.run(released, "produce SOURCE --partitions 2").Await("msg=streaming")
	s.source.Exec(t, `BEGIN; UPDATE orders SET price = 1 WHERE id = 1; INSERT INTO items VALUES (gen_random_uuid()); COMMIT`)
	s.run(released, "apply TARGET --evolve --until "+s.source.LSN(t)).Exits(exitOK)
	stored := recording{Target: dump(t, s.target), Nodes: readNodes(t)}
	producer.Stop().Exits(exitOK)

	s.registry = inKafka
	producer = s.run(released, "produce SOURCE --partitions 2").Await("msg=streaming")
	s.source.Exec(t, `
		UPDATE orders SET id = 3 WHERE id = 1;
		DELETE FROM "Odd name" WHERE ctid = '(0,1)';
		TRUNCATE items;
		ALTER TABLE orders ADD stock int DEFAULT 7;
		UPDATE orders SET stock = 8 WHERE id = 2`)
	s.run(released, "snapshot --tables orders").Exits(exitOK)
	s.source.Exec(t, "BEGIN; CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1); COMMIT")
	s.run(released, "snapshot").Exits(exitOK)
	s.source.Exec(t, "DELETE FROM orders WHERE id = 2")
	stored.End, stored.Rows = s.source.LSN(t), rows(t, s.source)
	stored.Tail = s.run(released, "tail --json"+fromFirstMark+" --until "+stored.End).Exits(exitOK).Stdout()
	producer.Stop().Exits(exitOK)
	stored.Topics = s.readTopics()

	content, err := json.MarshalIndent(stored, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("testdata/"+*release+".json", append(content, '\n'), 0o644))
}

// dump leaves out comments, settings and psql's commands, which vary with the version.
func dump(t *testing.T, db *testenv.DB) string {
	pgDump, err := pgserver.Tool("pg_dump")
	require.NoError(t, err)
	script := runTool(t, ".", pgDump, "--no-owner", "--inserts", db.URL)
	return regexp.MustCompile(`(?m)^(--.*|SET .*|\\.*|)\n`).ReplaceAllString(script, "")
}

func readNodes(t *testing.T) map[string]string {
	conn, nodes := connectZooKeeper(t), map[string]string{}
	for paths := []string{"/unbottle"}; len(paths) > 0; paths = paths[1:] {
		content, _, err := conn.Get(paths[0])
		require.NoError(t, err)
		nodes[paths[0]] = string(content)
		children, _, err := conn.Children(paths[0])
		require.NoError(t, err)
		for _, child := range children {
			paths = append(paths, paths[0]+"/"+child)
		}
	}
	return nodes
}

func (s *site) readTopics() (topics []storedTopic) {
	admin := kadm.NewClient(s.kafka.Client)
	listed, err := admin.ListTopics(s.t.Context())
	require.NoError(s.t, err)
	described, err := admin.DescribeTopicConfigs(s.t.Context(), listed.Names()...)
	require.NoError(s.t, err)
	for _, resource := range described {
		require.NoError(s.t, resource.Err)
		topic := storedTopic{Name: resource.Name, Configs: map[string]*string{}}
		for _, config := range resource.Configs {
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				topic.Configs[config.Key] = config.Value
			}
		}
		for number := range int32(len(listed[topic.Name].Partitions)) {
			topic.Partitions = append(topic.Partitions, s.readPartition(kafkaio.Partition{Topic: topic.Name, Number: number}))
		}
		topics = append(topics, topic)
	}
	return topics
}

func (s *site) readPartition(p kafkaio.Partition) (stored []storedRecord) {
	answers, err := s.kafka.Fetch(s.t.Context(), []kafkaio.Want{{Partition: p, Bytes: kafkaio.FetchBytes}}, 0)
	require.NoError(s.t, err)
	for batch := range answers[0].Batches() {
		records, err := batch.AppendRecords(nil)
		require.NoError(s.t, err)
		for _, r := range records {
			stored = append(stored, storedRecord{r.Key, r.Value, r.Time().UTC()})
		}
	}
	require.Len(s.t, stored, int(answers[0].End))
	return stored
}
