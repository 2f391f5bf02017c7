package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var start = command.Main(Run).Start

const shopSchema = `
	CREATE TABLE orders (id int PRIMARY KEY, note text);
	CREATE TABLE items (id int PRIMARY KEY);
	INSERT INTO orders VALUES (1, 'first');`

// pipeline is a source, a broker of its own and a target, with nothing running.
type pipeline struct {
	t              *testing.T
	source, target *testenv.DB
	kafka          *kfake.Cluster
	admin          *kadm.Client
	name, brokers  string
	// where holds --registry and --namespace.
	where string
}

func newPipeline(t *testing.T) *pipeline {
	t.Parallel()
	p := &pipeline{t: t, source: testenv.Database(t), target: testenv.TargetDatabase(t), kafka: testenv.FakeKafka(t), name: testenv.Namespace(t)}
	p.brokers = p.kafka.ListenAddrs()[0]
	p.where = " --registry kafka://" + p.brokers + " --namespace " + p.name + " "
	client, err := kgo.NewClient(kgo.SeedBrokers(p.brokers))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	p.admin = kadm.NewClient(client)
	p.source.Exec(t, shopSchema)
	return p
}

// run starts a command on the namespace. SOURCE and TARGET stand for their flags.
func (p *pipeline) run(line string, more ...string) *command.Process {
	return start(p.t, strings.NewReplacer("SOURCE", "--source "+p.source.URL, "TARGET", "--target "+p.target.URL).Replace(line)+p.where, more...)
}

func (p *pipeline) produce(flags string) *command.Process {
	return p.run("produce SOURCE --partitions 2 --brokers " + p.brokers + " " + flags)
}

func (p *pipeline) stream(flags string) *command.Process {
	p.t.Helper()
	return p.produce(flags).Await("msg=streaming")
}

// applyAll applies every commit so far.
func (p *pipeline) applyAll(flags string) *command.Process {
	return p.run("apply TARGET --evolve --until " + p.source.LSN(p.t) + " " + flags)
}

func (p *pipeline) eventually(what string, done func() bool) {
	p.t.Helper()
	testenv.Eventually(p.t, command.Patience, what, done)
}

const allOrders = "SELECT * FROM orders ORDER BY id"

// awaitMirror waits for a running apply.
func (p *pipeline) awaitMirror() {
	p.t.Helper()
	want := p.source.Query(p.t, allOrders)
	p.eventually("the target to hold "+want, func() bool {
		return p.target.Query(p.t, "SELECT to_regclass('orders')") != "" && p.target.Query(p.t, allOrders) == want
	})
}

func (p *pipeline) status(flags string) (s admin.Status) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal([]byte(p.run("status --json "+flags).Exits(exitOK).Stdout()), &s))
	return s
}

// topics lists the broker's topics, with NS for the namespace.
func (p *pipeline) topics() string {
	p.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(p.brokers)) // with nothing cached
	require.NoError(p.t, err)
	defer client.Close()
	listed, err := kadm.NewClient(client).ListTopics(context.Background())
	require.NoError(p.t, err)
	return strings.ReplaceAll(strings.Join(listed.Names(), " "), p.name, "NS")
}

func (p *pipeline) createTopic(suffix string, settings ...string) {
	p.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := p.admin.CreateTopic(p.t.Context(), 1, 1, configs, p.name+suffix)
	require.NoError(p.t, err)
}

// traces lists the slots and publications in the source.
func (p *pipeline) traces() string {
	return p.source.Query(p.t, "SELECT 'slot' FROM pg_replication_slots WHERE database = current_database() UNION ALL SELECT 'publication' FROM pg_publication")
}

func freeAddress(t *testing.T) string {
	port, err := daemon.FreePort()
	require.NoError(t, err)
	return daemon.Addr(port)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// wantShape checks the names and types in some JSON, which are promised for good.
// An array is shown by its last element.
func wantShape(t *testing.T, text, want string) {
	t.Helper()
	var value any
	require.NoError(t, json.Unmarshal([]byte(text), &value))
	equal(t, "the JSON's shape", shapeOf(value), strings.Join(strings.Fields(want), " "))
}

func shapeOf(value any) string {
	switch value := value.(type) {
	case map[string]any:
		var fields []string
		for _, name := range slices.Sorted(maps.Keys(value)) {
			fields = append(fields, name+":"+shapeOf(value[name]))
		}
		return "{" + strings.Join(fields, " ") + "}"
	case []any:
		if len(value) == 0 {
			return "[]"
		}
		return "[" + shapeOf(value[len(value)-1]) + "]"
	case float64:
		return "number"
	case nil:
		return "null"
	}
	return fmt.Sprintf("%T", value)
}
