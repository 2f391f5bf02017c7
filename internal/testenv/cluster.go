package testenv

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

var (
	sharedKafka = sharedServer(func() (*jvm.Cluster, error) {
		return jvm.StartKafka(context.Background(), jvm.Options{})
	})
	sharedZooKeeper = sharedServer(func() (*jvm.Cluster, error) {
		return jvm.StartZooKeeper(context.Background(), jvm.Options{})
	})
)

// Kafka returns the brokers of a shared, single-node Apache Kafka.
func Kafka(t testing.TB) []string {
	t.Helper()
	return sharedKafka(t).Addrs()
}

// ZooKeeper returns the host:port of a shared, standalone ZooKeeper.
func ZooKeeper(t testing.TB) string {
	t.Helper()
	return sharedZooKeeper(t).Addrs()[0]
}

// KafkaCluster starts Apache Kafka for this test alone, as [jvm.StartKafka]
// describes. extraProperties may be nil.
func KafkaCluster(t testing.TB, nodes int, extraProperties map[string]string) *Cluster {
	t.Helper()
	NeedsServer(t)
	cluster, err := jvm.StartKafka(t.Context(), jvm.Options{Nodes: nodes, Settings: extraProperties})
	require.NoError(t, err)
	t.Cleanup(cluster.Stop)
	return &Cluster{t, cluster}
}

// ZooKeeperEnsemble starts ZooKeeper for this test alone. extraConfig may be nil.
func ZooKeeperEnsemble(t testing.TB, nodes int, extraConfig map[string]string) *Cluster {
	t.Helper()
	NeedsServer(t)
	cluster, err := jvm.StartZooKeeper(t.Context(), jvm.Options{Nodes: nodes, Settings: extraConfig})
	require.NoError(t, err)
	t.Cleanup(cluster.Stop)
	return &Cluster{t, cluster}
}

// A Cluster is a test's own Kafka or ZooKeeper, with nodes numbered from 0.
// Its methods can fail the test, so call them from the test's goroutine.
type Cluster struct {
	t     testing.TB
	nodes *jvm.Cluster
}

// Addrs returns each node's client address, which restarts do not change.
func (c *Cluster) Addrs() []string { return c.nodes.Addrs() }

// Kill ends node i with SIGKILL.
func (c *Cluster) Kill(i int) { c.nodes.Kill(i) }

// Wipe kills node i and deletes its data. Start brings it back empty.
func (c *Cluster) Wipe(i int) {
	c.t.Helper()
	require.NoError(c.t, c.nodes.Wipe(i))
}

// Start starts node i again. Unless a majority is still down, it waits until
// every running node serves clients.
func (c *Cluster) Start(i int) {
	c.t.Helper()
	require.NoError(c.t, c.nodes.Start(c.t.Context(), i))
}
