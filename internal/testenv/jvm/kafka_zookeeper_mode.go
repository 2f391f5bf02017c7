package jvm

import (
	"bytes"
	"context"
	_ "embed"
	"strconv"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

//go:embed poms/kafka-zookeeper-mode.xml
var zooKeeperModePOM []byte

// StartZooKeeperModeKafka is StartKafka for a version from before 4.0, which keeps
// its metadata in the ZooKeeper at HOST:PORT[/chroot].
func StartZooKeeperModeKafka(ctx context.Context, version, zooKeeper string, opts Options) (*Cluster, error) {
	return start(ctx, product{
		name:      "Kafka",
		pom:       bytes.ReplaceAll(zooKeeperModePOM, []byte("KAFKA_VERSION"), []byte(version)),
		mainClass: "kafka.Kafka",
		settings: func(c *Cluster, n *node) map[string]string {
			return map[string]string{
				"broker.id":                      strconv.Itoa(n.id),
				"log.dirs":                       n.dataDir(),
				"listeners":                      "CLIENT://" + daemon.Addr(n.clientPort) + ",PEER://" + daemon.Addr(n.peerPort),
				"inter.broker.listener.name":     "PEER",
				"listener.security.protocol.map": "CLIENT:PLAINTEXT,PEER:PLAINTEXT",
				"zookeeper.connect":              zooKeeper,
				"zookeeper.session.timeout.ms":   "18000",

				"offsets.topic.replication.factor": strconv.Itoa(min(len(c.nodes), 3)),
				"offsets.topic.num.partitions":     "1",
				"log.cleaner.dedupe.buffer.size":   "4194304",
			}
		},
		format: func(context.Context, *Cluster, *node) error { return nil },
		ready:  kafkaReady,
	}, opts)
}
