//go:build brokers

package brokers

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

// compilePolicy returns the folder of the policy's class. Any of javac's warnings fails the test.
func compilePolicy(t *testing.T) string {
	classpath, err := jvm.KafkaClasspath(t.Context())
	require.NoError(t, err)
	dir := t.TempDir()
	// Only the launcher expands the classpath's wildcard, and javac falls back on its value.
	out, err := exec.CommandContext(t.Context(), testenv.Java(t), "-cp", classpath, "com.sun.tools.javac.Main",
		"-Xlint:all,-path", "-Werror", "-proc:none", "-d", dir, "ManagedPolicy.java").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return dir
}

func TestTopicPolicy(t *testing.T) {
	cluster := startKafka(t, jvm.Options{Plugins: compilePolicy(t), Settings: map[string]string{
		"create.topic.policy.class.name": "ManagedPolicy", "alter.config.policy.class.name": "ManagedPolicy",
	}})

	t.Run("default flags", func(t *testing.T) {
		s := newShop(t, cluster)
		s.run("doctor SOURCE").Exits(exitOK, "max.message.bytes=8388608")
		producer := s.stream("")
		require.Equal(t, 8<<20, s.topic(".public.orders").BatchBytes())
		s.order(7 << 20)
		s.mirror()

		s.order(9 << 20)
		producer.Exits(exitFailed, "public.orders", "max.message.bytes", "--exclude")
		s.source.Exec(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
		s.stream("--exclude orders")
		s.run("apply TARGET --evolve --until " + s.source.LSN(t)).Exits(exitOK)
	})

	t.Run("a flag that the policy refuses", func(t *testing.T) {
		s := newShop(t, cluster)
		s.run("doctor SOURCE --partitions 9").Exits(exitFound, s.name+".public.orders", "at most 8 partitions", "--partitions")
		s.run("produce SOURCE --partitions 9").Exits(exitFailed, s.name+".public.orders", "at most 8 partitions", "--partitions")
		s.run("doctor SOURCE --partitions 8").Exits(exitOK)
		s.stream("--partitions 8")
		s.mirror()
	})

	t.Run("a topic that is too small is raised to the cap", func(t *testing.T) {
		s := newShop(t, cluster)
		_, err := s.admin.CreateTopic(t.Context(), 1, 1, nil, s.name+".public.orders")
		require.NoError(t, err)
		s.stream("")
		s.order(3 << 20)
		s.mirror()
		require.Equal(t, 8<<20, s.topic(".public.orders").BatchBytes())
	})
}

func TestQuotas(t *testing.T) {
	s := newShop(t, startKafka(t, jvm.Options{Settings: map[string]string{"controller.quota.window.num": "2"}}))
	client := "unbottle"
	results, err := s.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &client}},
		Ops: []kadm.AlterClientQuotaOp{
			{Key: "consumer_byte_rate", Value: 50_000},
			{Key: "producer_byte_rate", Value: 50_000},
			{Key: "controller_mutation_rate", Value: 5},
		},
	}})
	require.NoError(t, err)
	require.NoError(t, results[0].Err)
	s.source.Exec(t, "SELECT format('CREATE TABLE t%s (id int PRIMARY KEY)', n) FROM generate_series(1, 5) n \\gexec")
	s.run("doctor SOURCE").Exits(exitOK)
	producer := s.stream("")

	// One reader uses the quota up, which all of a client id share.
	tail := s.run("tail")
	for range 8 {
		s.order(100_000)
	}
	for !strings.Contains(tail.Stdout(), "id=9 ") {
		s.run("status").Exits(exitOK)
		time.Sleep(3 * time.Second) // or status would be that reader, and tail would rightly warn
	}
	s.mirror()
	require.Empty(t, strings.TrimPrefix(tail.Output(), tail.Stdout()), "its log")
	producer.Omits("trying again").Stop().Exits(exitOK)
	s.run("drop SOURCE --yes").Exits(exitOK)
}

func TestRowOverTheRequestLimit(t *testing.T) {
	cluster := startKafka(t, jvm.Options{Settings: map[string]string{"socket.request.max.bytes": "4000000"}})
	s := newShop(t, cluster)
	s.run("doctor SOURCE").Exits(exitOK, "socket.request.max.bytes")
	producer := s.stream("")
	s.source.Exec(t, "INSERT INTO orders (content) VALUES (repeat('compresses', 600000)::bytea)")
	s.mirror()
	s.order(6 << 20)
	producer.Exits(exitFailed, "public.orders", "broker 1", "socket.request.max.bytes of 4000000").Omits("in-sync")

	_, advice, _ := strings.Cut(producer.Output(), "set that to ")
	require.True(t, cluster.Shutdown(0))
	require.NoError(t, cluster.Configure("socket.request.max.bytes", strings.Fields(advice)[0]))
	require.NoError(t, cluster.Start(t.Context(), 0))
	s.stream("")
	s.mirror()
}
