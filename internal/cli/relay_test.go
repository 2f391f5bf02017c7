package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

const relayOut = "relay --format transactions --topic out "

func (p *pipeline) relayAll(flags string) *command.Process {
	return p.run(relayOut + "--until " + p.source.LSN(p.t) + " " + flags)
}

// relayed returns the committed records of the topic out.
func (p *pipeline) relayed() (records []string) {
	client, err := kafkaio.Dial(p.t.Context(), []string{p.brokers}, nil)
	require.NoError(p.t, err)
	defer client.Close()
	out := kafkaio.Partition{Topic: "out"}
	from, to, err := client.Bounds(p.t.Context(), out)
	require.NoError(p.t, err)
	for record, err := range client.Committed(p.t.Context(), out, from, to, false) {
		require.NoError(p.t, err)
		records = append(records, string(record.Value))
	}
	return records
}

func TestRelayAndTailWriteTheDocumentedFormat(t *testing.T) {
	p := newPipeline(t)
	p.stream("--ddl --messages mail")
	p.relayAll("--messages mail").Exits(exitOK)
	p.source.Exec(t, `BEGIN; UPDATE orders SET id = 2;
		ALTER TABLE orders ADD big bigint DEFAULT 9007199254740993, ADD tags text[], ADD ratios float8[], ADD paid bool;
		INSERT INTO orders VALUES (3, E'a"\n\x01é', 1, ARRAY['NULL', NULL, 'a,"b\', ''], '{{1.5,NaN},{-0,1e300}}', true);
		SELECT pg_logical_emit_message(true, 'mail', 'hello'), pg_logical_emit_message(true, 'mail', '\xff'::bytea); COMMIT;
		DELETE FROM orders WHERE id = 2; TRUNCATE items; DROP TABLE items;`)
	until := p.source.LSN(t)
	p.source.Exec(t, "INSERT INTO orders VALUES (4)")
	for range 2 {
		p.run(relayOut + "--messages mail --until " + until).Exits(exitOK)
	}
	records := p.relayed()
	require.Len(t, records, 5)
	require.Contains(t, records[1], `"after":{"id":3,"note":"a\"\n\u0001é","big":"1","tags":["NULL",null,"a,\"b\\",""],"ratios":[[1.5,"NaN"],[-0.0,1e+300]],"paid":true}`)
	require.Contains(t, records[1], `"kind":"column added","table":"public.orders","column":"big","type":"bigint","value":"9007199254740993"`)
	require.Regexp(t, `{"op":"message","id":"[^"]+","prefix":"mail","content":"hello"},.*"prefix":"mail","content_base64":"/w=="}]}$`, records[1])
	schema, err := jsonschema.NewCompiler().Compile("../../docs/transactions.schema.json")
	require.NoError(t, err)
	for _, record := range records {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(record))
		require.NoError(t, err)
		require.NoError(t, schema.Validate(value), record)
	}
	require.Equal(t, strings.Join(records, "\n")+"\n", p.run("tail --format transactions --messages mail --until "+until).Exits(exitOK).Stdout())

	p.relayAll("--name out --topic moved").Exits(exitFailed, "give --topic as before")
	p.relayAll("--name other").Exits(exitFailed, "that relay other did not write")
	require.Len(t, p.status("").Consumers, 1, "a relay that was refused is not listed")
	p.run("drop --relay other --yes").Exits(exitOK).Omits("topic out")
	_, err = p.admin.DeleteTopic(t.Context(), "out")
	require.NoError(t, err)
	p.relayAll("--messages mail").Exits(exitFailed, "unbottle drop --relay out")
	_, err = p.admin.CreateTopic(t.Context(), 1, 1, nil, "out")
	require.NoError(t, err)
	p.relayAll("--messages mail").Exits(exitFailed, "topic out was deleted")
	p.run("drop --relay out --yes").Exits(exitOK)
	p.relayAll("").Exits(exitOK)
	require.Len(t, p.relayed(), 6)

	stranger, err := kgo.NewClient(kgo.SeedBrokers(p.brokers))
	require.NoError(t, err)
	defer stranger.Close()
	for _, value := range []string{"{}", "junk"} {
		record := &kgo.Record{Topic: state.Topic(p.name, "out"), Key: []byte("checkpoint"), Value: []byte(value)}
		require.NoError(t, stranger.ProduceSync(t.Context(), record).FirstErr())
		require.Contains(t, p.status("").Consumers[0].Damage, "a damaged checkpoint")
	}
	p.run("status").Exits(exitOK, "out is DAMAGED", "public.orders")
	p.run("prune").Exits(exitFailed, "cannot tell what relay out has yet to read")
	p.relayAll("").Exits(exitFailed, "a damaged checkpoint", "unbottle drop --relay")
	p.run("drop --relay out --yes").Exits(exitOK, "checkpoint is damaged", "topic out of relay out")
	require.Empty(t, p.status("").Consumers)
}

func TestRelayKilledWithinASnapshotRepeatsAndLosesNothing(t *testing.T) {
	const rows = 10_000
	p := newPipeline(t)
	p.source.Exec(t, "INSERT INTO orders SELECT i, repeat('x', 1000) FROM generate_series(2, 10000) i")
	p.stream("")
	flags := "--part-bytes 64kB --until " + p.source.LSN(t)
	doomed := exec.CommandContext(t.Context(), testenv.Binary(t), strings.Fields(relayOut+flags+p.where)...)
	// The first commit claims the topic, and the snapshot is too large for one.
	var commits atomic.Int32
	started := make(chan *os.Process, 1)
	p.kafka.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if commits.Add(1) != 3 {
			return nil, nil, false
		}
		_ = (<-started).Kill() // Wait tells
		return nil, os.ErrClosed, true
	})
	require.NoError(t, doomed.Start())
	started <- doomed.Process
	require.ErrorContains(t, doomed.Wait(), "killed")
	require.NotEmpty(t, p.relayed())

	p.run(relayOut + flags + " --part-bytes 32kB").Exits(exitOK)
	records, seen := p.relayed(), map[int]bool{}
	for i, record := range records {
		var part struct {
			Part   int
			Last   bool
			Events []struct{ After *struct{ ID int } }
		}
		require.NoError(t, json.Unmarshal([]byte(record), &part))
		require.Equal(t, i+1, part.Part)
		require.Equal(t, i+1 == len(records), part.Last)
		for _, event := range part.Events {
			if event.After != nil {
				require.False(t, seen[event.After.ID], "row %d came twice", event.After.ID)
				seen[event.After.ID] = true
			}
		}
	}
	require.Len(t, seen, rows)
}

func TestRelayFailsOverAndShowsItself(t *testing.T) {
	p := newPipeline(t)
	producer, addresses := p.stream(""), []string{freeAddress(t), freeAddress(t)}
	first := p.run(relayOut + "--listen " + addresses[0]).Await("now the active one")
	second := p.run(relayOut + "--listen " + addresses[1])
	p.eventually("a standby", func() bool { return metric(addresses[1], "relay_standby") == 1 })
	p.relayAll("").Exits(exitOK).Omits("now the active one")
	_, served := get(addresses[0], "/metrics")
	manual, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	require.Equal(t, metricsOf("relay", string(manual)), metricsOf("relay", served))
	alerts, err := os.ReadFile("../../deploy/alerts.yml")
	require.NoError(t, err)
	require.Subset(t, metricsOf("relay", served), metricsOf("relay", string(alerts)))
	for _, address := range addresses {
		code, _ := get(address, "/readyz")
		require.Equal(t, 200, code)
	}

	// A relay that is fenced makes way.
	rival, err := kgo.NewClient(kgo.SeedBrokers(p.brokers), kgo.TransactionalID(state.Topic(p.name, "out")))
	require.NoError(t, err)
	defer rival.Close()
	_, _, err = rival.ProducerID(t.Context())
	require.NoError(t, err)
	p.source.Exec(t, "INSERT INTO orders VALUES (2)")
	first.Await("relaying failed")
	p.relayAll("").Exits(exitOK)
	require.Len(t, p.relayed(), 2)

	relay := p.status("").Consumers[0]
	require.Equal(t, []any{"out", "relay", true}, []any{relay.Name, relay.Kind, relay.Running})
	producer.Stop().Exits(exitOK)
	p.run("drop SOURCE --yes").Exits(exitFailed, "relay out is running")
	first.Stop().Exits(exitOK)
	second.Stop().Exits(exitOK)
	p.run("drop SOURCE --yes").Exits(exitOK, "topic out of relay out")
	require.Equal(t, "_unbottle_registry", p.topics())
}
