package jvm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

//go:embed poms/kafka.xml
var kafkaPOM []byte

// StartKafka starts a KRaft cluster whose nodes are both brokers and
// controllers, and returns once all of them serve clients. Node i has broker id
// i+1. Topics get up to three replicas by default.
//
// Clients use the listener CLIENT and nothing else does, so Settings can secure
// it through listener.security.protocol.map while PEER and CONTROLLER stay
// PLAINTEXT.
func StartKafka(ctx context.Context, opts Options) (*Cluster, error) {
	return start(ctx, product{
		name:      "Kafka",
		pom:       kafkaPOM,
		mainClass: "kafka.Kafka",
		settings:  kafkaSettings,
		format:    formatKafka,
		ready:     kafkaReady,
	}, opts)
}

// KafkaClasspath is what a plugin for StartKafka is compiled against.
func KafkaClasspath(ctx context.Context) (string, error) { return Classpath(ctx, kafkaPOM) }

func kafkaSettings(c *Cluster, n *node) map[string]string {
	var voters []string
	for _, voter := range c.nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, daemon.Addr(voter.quorumPort)))
	}
	listeners := fmt.Sprintf("CLIENT://%s,PEER://%s,CONTROLLER://%s",
		daemon.Addr(n.clientPort), daemon.Addr(n.peerPort), daemon.Addr(n.quorumPort))
	listeners = strings.Join(append([]string{listeners}, c.opts.Listeners...), ",")
	advertised := listeners
	if client := daemon.Addr(n.clientPort); c.opts.Advertise != nil {
		advertised = strings.Replace(listeners, client, c.opts.Advertise(client), 1)
	}
	replicas := strconv.Itoa(min(len(c.nodes), 3))
	inSync := strconv.Itoa(min(len(c.nodes)/2+1, 2))
	return map[string]string{
		"process.roles":                  "broker,controller",
		"node.id":                        strconv.Itoa(n.id),
		"log.dirs":                       n.dataDir(),
		"controller.quorum.voters":       strings.Join(voters, ","),
		"listeners":                      listeners,
		"advertised.listeners":           advertised,
		"controller.listener.names":      "CONTROLLER",
		"inter.broker.listener.name":     "PEER",
		"listener.security.protocol.map": "CLIENT:PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT",

		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      inSync,
		"transaction.state.log.min.isr":            inSync,

		// The defaults cost seconds of waiting and 128 MB for the log cleaner.
		"broker.heartbeat.interval.ms":         "500",
		"group.initial.rebalance.delay.ms":     "0",
		"offsets.topic.num.partitions":         "1",
		"transaction.state.log.num.partitions": "1",
		"log.cleaner.dedupe.buffer.size":       "4194304",
	}
}

func formatKafka(ctx context.Context, c *Cluster, n *node) error {
	// The id must be the same on all nodes, and differ between clusters.
	digest := sha256.Sum256([]byte(c.dir))
	id := base64.RawURLEncoding.EncodeToString(digest[:16])
	format := c.command(ctx, "kafka.tools.StorageTool", "format", "--cluster-id="+id, "--config", n.configFile())
	if out, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("format %s: %w\n%s", n.dataDir(), err, out)
	}
	return nil
}

// kafkaReady succeeds once n counts every running node as a live broker.
func kafkaReady(ctx context.Context, c *Cluster, n *node) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(daemon.Addr(n.peerPort)))
	if err != nil {
		return err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	metadata, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return err
	}
	for _, peer := range c.running() {
		if !slices.ContainsFunc(metadata.Brokers, func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == peer.id }) {
			return fmt.Errorf("broker %d has not joined", peer.id)
		}
	}
	return nil
}
