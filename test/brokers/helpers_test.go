//go:build brokers

package brokers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle/internal/cli"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/testenv/jvm"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	exitOK     = 0
	exitFound  = 1
	exitFailed = 3
)

var unbottle = command.Main(cli.Run)

// shop is a namespace on a cluster, which also holds its registry.
type shop struct {
	t              *testing.T
	name, brokers  string
	source, target *testenv.DB
	kafka          *kafkaio.Client
	admin          *kadm.Client
}

func newShop(t *testing.T, cluster *jvm.Cluster) *shop {
	kafka, err := kafkaio.Dial(t.Context(), cluster.Addrs(), nil)
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	s := &shop{
		t: t, name: testenv.Namespace(t), brokers: strings.Join(cluster.Addrs(), ","),
		source: testenv.Database(t), target: testenv.TargetDatabase(t), kafka: kafka, admin: kadm.NewClient(kafka.Client),
	}
	s.source.Exec(t, "CREATE TABLE orders (id serial PRIMARY KEY, content bytea); INSERT INTO orders DEFAULT VALUES")
	return s
}

func startKafka(t *testing.T, opts jvm.Options) *jvm.Cluster {
	cluster, err := jvm.StartKafka(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(cluster.Stop)
	return cluster
}

// run starts a command on the namespace. SOURCE and TARGET stand for their flags.
func (s *shop) run(line string) *command.Process {
	line = strings.NewReplacer("SOURCE", "--source "+s.source.URL, "TARGET", "--target "+s.target.URL).Replace(line)
	return unbottle.Start(s.t, line, "--registry", "kafka://"+s.brokers, "--namespace", s.name, "--brokers", s.brokers)
}

func (s *shop) stream(flags string) *command.Process {
	s.t.Helper()
	return s.run("produce SOURCE " + flags).Await("msg=streaming")
}

// order inserts a row of about this size, which does not compress.
func (s *shop) order(bytes int) {
	s.source.Exec(s.t, fmt.Sprintf(
		"INSERT INTO orders (content) SELECT string_agg(sha512(random()::text::bytea), '') FROM generate_series(0, %d)", bytes/64))
}

const allOrders = "SELECT id, md5(content) FROM orders ORDER BY id"

// mirror applies every commit so far, and compares.
func (s *shop) mirror() {
	s.t.Helper()
	s.run("apply TARGET --evolve --until " + s.source.LSN(s.t)).Exits(exitOK)
	require.Equal(s.t, s.source.Query(s.t, allOrders), s.target.Query(s.t, allOrders))
}

func (s *shop) topic(suffix string) kafkaio.Topic {
	s.t.Helper()
	topic, err := s.kafka.CheckTopic(s.t.Context(), s.name+suffix, kafkaio.TopicSpec{})
	require.NoError(s.t, err)
	return topic
}
