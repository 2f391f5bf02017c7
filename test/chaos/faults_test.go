package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

const zooKeeperSession = 4 * time.Second

// strike starts a fault, and returns what ends it, if anything must.
type strike func(*storm, *rand.Rand) (heal func())

type fault struct {
	name string
	// subject keeps two faults of one round from undoing each other.
	subject string
	weight  int
	long    bool // it takes many seconds, or several nodes
	strike  strike
}

func activeProducer(s *storm) *process { return holder(s.source, s.producers[:]...) }
func activeApplier(s *storm) *process  { return holder(s.target, s.appliers[:]...) }
func theConsumer(s *storm) *process    { return s.consumer }

func theSource(s *storm) *database { return s.source }
func theTarget(s *storm) *database { return s.target }

func allFaults() []fault {
	faults := []fault{
		{"kill both producers", "producer", 4, false, killAll(func(s *storm) []*process { return s.producers[:] })},
		{"kill both appliers", "applier", 4, false, killAll(func(s *storm) []*process { return s.appliers[:] })},
		{"freeze the producer past its lease", "producer", 2, true, lasting(pgdial.Lease+2*time.Second, freeze(activeProducer))},
		{"freeze the applier past its lease", "applier", 2, true, lasting(pgdial.Lease+2*time.Second, freeze(activeApplier))},
		{"crash the source", "source", 8, false, crash(theSource)},
		{"crash the target", "target", 8, false, crash(theTarget)},
		{"shut the source down", "source", 4, false, shutDownSource},
		{"kill a broker", "brokers", 5, true, killBroker},
		{"move the leaders", "brokers", 8, true, moveLeaders},
		{"add partitions", "brokers", 4, false, addPartitions},
		{"kill a ZooKeeper", "keepers", 4, false, killZooKeeper},
		{"wipe ZooKeeper", "keepers", 3, true, wipeZooKeeper},
		{"expire ZooKeeper's sessions", "ZooKeeper link", 3, true, lasting(zooKeeperSession+time.Second, away(toZooKeeper))},
	}
	for _, p := range []struct {
		name string
		find func(*storm) *process
	}{{"producer", activeProducer}, {"applier", activeApplier}, {"consumer", theConsumer}} {
		faults = append(faults,
			fault{"kill the " + p.name, p.name, 16, false, killAll(func(s *storm) []*process { return []*process{p.find(s)} })},
			fault{"pause the " + p.name, p.name, 4, false, freeze(p.find)})
	}
	for _, n := range []struct {
		name   string
		weight int
		find   func(*storm) faultproxy.Network
	}{
		{"source", 3, func(s *storm) faultproxy.Network { return s.source.Network }},
		{"target", 3, func(s *storm) faultproxy.Network { return s.target.Network }},
		{"Kafka", 3, func(s *storm) faultproxy.Network { return s.kafka }},
		{"ZooKeeper", 1, toZooKeeper},
	} {
		subject := n.name + " link"
		faults = append(faults,
			fault{"cut the " + subject, subject, 3 * n.weight, false, cut(n.find)},
			fault{"take away the " + subject, subject, 2 * n.weight, false, away(n.find)},
			fault{"slow the " + subject, subject, 2 * n.weight, false, slow(n.find)},
			fault{"half-open the " + subject, subject, 2, true, halfOpen(n.find)})
	}
	return faults
}

func toZooKeeper(s *storm) faultproxy.Network { return s.zooKeeper }

func pickFaults(r *rand.Rand, count int, long bool) (picked []fault) {
	var urn []fault
	for _, f := range allFaults() {
		if long || !f.long {
			urn = append(urn, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for range count {
		f := urn[r.IntN(len(urn))]
		picked, urn = append(picked, f), slices.DeleteFunc(urn, func(other fault) bool { return other.subject == f.subject })
	}
	return picked
}

func lasting(d time.Duration, inner strike) strike {
	return func(s *storm, r *rand.Rand) func() {
		heal, end := inner(s, r), time.Now().Add(d)
		return func() {
			time.Sleep(time.Until(end))
			heal()
		}
	}
}

func killAll(find func(*storm) []*process) strike {
	return func(s *storm, _ *rand.Rand) func() {
		for _, p := range find(s) {
			if p.Running() { // or its own exit would be excused
				p.kill()
			}
		}
		return s.revive
	}
}

func freeze(find func(*storm) *process) strike {
	return func(s *storm, _ *rand.Rand) func() {
		p := find(s)
		p.freeze()
		return p.wake
	}
}

func crash(find func(*storm) *database) strike {
	return func(s *storm, _ *rand.Rand) func() {
		server := find(s).server
		server.Crash()
		return func() { require.NoError(s.t, server.Restart(s.t.Context())) }
	}
}

func shutDownSource(s *storm, _ *rand.Rand) func() {
	require.NoError(s.t, s.source.server.Shutdown())
	return func() { require.NoError(s.t, s.source.server.Restart(s.t.Context())) }
}

func cut(find func(*storm) faultproxy.Network) strike {
	return func(s *storm, _ *rand.Rand) func() {
		find(s).Cut()
		return nil
	}
}

func away(find func(*storm) faultproxy.Network) strike {
	return func(s *storm, _ *rand.Rand) func() {
		find(s).SetAway(true)
		return func() { find(s).SetAway(false) }
	}
}

func slow(find func(*storm) faultproxy.Network) strike {
	return func(s *storm, r *rand.Rand) func() {
		find(s).SetDelay(time.Duration(20+r.IntN(300)) * time.Millisecond)
		return func() { find(s).SetDelay(0) }
	}
}

// halfOpen takes all connections or about half of them, and never gives them back.
func halfOpen(find func(*storm) faultproxy.Network) strike {
	return func(s *storm, r *rand.Rand) func() {
		all := r.IntN(2) == 0
		for _, l := range find(s).Conns() {
			if all || r.IntN(2) == 0 {
				l.HalfOpen()
			}
		}
		return nil
	}
}

func killBroker(s *storm, r *rand.Rand) func() {
	return s.brokers.stop(s.t, false, r.IntN(len(s.kafka)))
}

// persist makes a request to Kafka now, or if that fails, once all else is healed.
func (s *storm) persist(what string, request func(context.Context) error) func() {
	attempt := func() bool {
		ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Second)
		defer cancel()
		return request(ctx) == nil
	}
	if !attempt() {
		s.afterRound = func() { s.await(what, attempt) }
	}
	return nil
}

// moveLeaders has each partition prefer another replica, and holds an election.
func moveLeaders(s *storm, _ *rand.Rand) func() {
	return s.persist("the leaders to move", func(ctx context.Context) error {
		topics, err := s.kadm().ListTopics(ctx)
		if err != nil {
			return err
		}
		var orders kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(p kadm.PartitionDetail) {
			orders.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[1:], p.Replicas[:1]))
		})
		if _, err = s.kadm().AlterPartitionAssignments(ctx, orders); err == nil {
			_, err = s.kadm().ElectLeaders(ctx, kadm.ElectPreferredReplica, topics.TopicsSet())
		}
		return err
	})
}

func addPartitions(s *storm, r *rand.Rand) func() {
	topic := s.topic(tables[r.IntN(len(tables))])
	return s.persist("a partition to be added", func(ctx context.Context) error {
		added, err := s.kadm().CreatePartitions(ctx, 1, topic)
		if err != nil {
			return err
		}
		return added.Error()
	})
}

func killZooKeeper(s *storm, r *rand.Rand) func() {
	return s.keepers.stop(s.t, false, r.IntN(len(s.zooKeeper)))
}

func wipeZooKeeper(s *storm, _ *rand.Rand) func() {
	return s.keepers.stop(s.t, true, 0, 1, 2)
}

// cluster is Kafka or ZooKeeper. Java is slow to start, so nodes come back while
// the next rounds go on.
type cluster struct {
	*jvm.Cluster
	starting errgroup.Group
}

func newCluster(t *testing.T, start func(context.Context, jvm.Options) (*jvm.Cluster, error), options jvm.Options) *cluster {
	testenv.NeedsServer(t)
	nodes, err := start(t.Context(), options)
	require.NoError(t, err)
	c := &cluster{Cluster: nodes}
	t.Cleanup(func() {
		_ = c.starting.Wait() // the test's end cancels it
		c.Stop()
	})
	return c
}

// newBrokers starts Kafka behind proxies.
func newBrokers(t *testing.T, nodes int) (brokers *cluster, proxies faultproxy.Network) {
	brokers = newCluster(t, jvm.StartKafka, jvm.Options{
		Nodes: nodes, Settings: map[string]string{"broker.session.timeout.ms": "4000"},
		Advertise: func(addr string) string {
			proxies = append(proxies, faultproxy.New(t, addr))
			return proxies[len(proxies)-1].Addr
		},
	})
	return brokers, proxies
}

func (c *cluster) stop(t *testing.T, wipe bool, nodes ...int) (heal func()) {
	require.NoError(t, c.starting.Wait())
	for _, node := range nodes {
		if c.Kill(node); wipe {
			require.NoError(t, c.Wipe(node))
		}
	}
	return func() {
		c.starting.Go(func() (err error) {
			for _, node := range nodes {
				err = errors.Join(err, c.Start(t.Context(), node))
			}
			return err
		})
	}
}
