//go:build brokers

package brokers

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

const (
	lastWithZooKeeper = "3.9.1"
	oldestSupported   = "2.3.1"
)

func startZooKeeperMode(t *testing.T, version string, opts jvm.Options) *jvm.Cluster {
	cluster, err := jvm.StartZooKeeperModeKafka(t.Context(), version, testenv.ZooKeeper(t)+"/"+testenv.Namespace(t), opts)
	require.NoError(t, err)
	t.Cleanup(cluster.Stop)
	return cluster
}

var modes = map[string]func(*testing.T, jvm.Options) *jvm.Cluster{
	"KRaft": startKafka,
	"ZooKeeper mode": func(t *testing.T, opts jvm.Options) *jvm.Cluster {
		return startZooKeeperMode(t, lastWithZooKeeper, opts)
	},
}

func TestZooKeeperModeThroughRestarts(t *testing.T) {
	cluster := startZooKeeperMode(t, lastWithZooKeeper, jvm.Options{})
	s := newShop(t, cluster)
	// With these flags, taking a starting broker's word for a loss would go unnoticed.
	producer := s.stream("--reseed")
	s.mirror()
	sink := s.run("apply TARGET --resnapshot")
	const slots = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
	slot := s.source.Query(t, slots)

	for range 5 {
		require.True(t, cluster.Shutdown(0))
		s.order(100)
		require.NoError(t, cluster.Start(t.Context(), 0))
		s.order(100)
		testenv.Eventually(t, command.Patience, "the mirror to catch up", func() bool {
			return s.source.Query(t, allOrders) == s.target.Query(t, allOrders)
		})
	}
	require.Equal(t, slot, s.source.Query(t, slots))
	producer.Omits("cannot resume").Stop().Exits(exitOK)
	sink.Omits("snapshot").Stop().Exits(exitOK)
}

func TestTopicMadeWhileABrokerIsDown(t *testing.T) {
	for name, start := range modes {
		t.Run(name, func(t *testing.T) {
			cluster := start(t, jvm.Options{Nodes: 3})
			s := newShop(t, cluster)
			s.stream("")
			require.True(t, cluster.Shutdown(0))
			s.source.Exec(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
			s.run("snapshot").Exits(exitOK)
			s.mirror()
			require.Equal(t, 3, s.topic(".public.items").Replicas)

			// So it outlives the loss of another.
			require.NoError(t, cluster.Start(t.Context(), 0))
			require.True(t, cluster.Shutdown(1))
			s.source.Exec(t, "INSERT INTO items SELECT generate_series(2, 20)")
			s.mirror()
			require.Equal(t, "20", s.target.Query(t, "SELECT count(*) FROM items"))
		})
	}
}

func TestTopicsWithoutIDs(t *testing.T) {
	for version, settings := range map[string]map[string]string{
		oldestSupported:   nil,
		lastWithZooKeeper: {"inter.broker.protocol.version": "2.7"},
	} {
		t.Run(version, func(t *testing.T) {
			s := newShop(t, startZooKeeperMode(t, version, jvm.Options{Settings: settings}))
			s.run("doctor SOURCE").Exits(exitOK)
			producer := s.stream("--retention 7d")
			s.order(2 << 20)
			s.run("snapshot").Exits(exitOK)
			s.mirror()
			s.run("status TARGET").Exits(exitOK)
			producer.Omits("level=WARN").Stop().Exits(exitOK)
			s.run("drop SOURCE --yes").Exits(exitOK)
		})
	}
}
