package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// wantTopic compares the last row of each key in a table's topic with a list of them.
func (p *pipeline) wantTopic(table string, want ...string) {
	p.t.Helper()
	client, err := kafkaio.Dial(p.t.Context(), []string{p.brokers}, nil)
	require.NoError(p.t, err)
	defer client.Close()
	partition := kafkaio.Partition{Topic: "tables.public." + table}
	from, to, err := client.Bounds(p.t.Context(), partition)
	require.NoError(p.t, err)
	rows := map[string]string{}
	for record, err := range client.Committed(p.t.Context(), partition, from, to, true) {
		require.NoError(p.t, err)
		var value struct {
			Payload struct{ After json.RawMessage }
		}
		if delete(rows, string(record.Key)); record.Value != nil {
			require.NoError(p.t, json.Unmarshal(record.Value, &value))
			rows[string(record.Key)] = string(value.Payload.After)
		}
	}
	require.ElementsMatch(p.t, want, slices.Collect(maps.Values(rows)))
}

func TestTheDebeziumFormatsRemediesWork(t *testing.T) {
	p := newPipeline(t)
	p.stream("--ddl")
	relay := func(flags string, code int, texts ...string) string {
		t.Helper()
		return p.run(fmt.Sprintf("relay --format debezium --topic tables --until %s %s", p.source.LSN(t), flags)).Exits(code, texts...).Output()
	}
	for line := range strings.Lines(relay("", exitBroken, "public.items", "`unbottle snapshot`")) {
		if strings.HasPrefix(line, "ALTER") {
			p.source.Exec(t, line)
		}
	}
	p.run("snapshot").Exits(exitOK)
	p.source.Exec(t, `ALTER TABLE orders ALTER id TYPE bigint; INSERT INTO orders VALUES (2, 'second'); INSERT INTO items VALUES (1);
		BEGIN; DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (5, 5); COMMIT`)
	relay("--compact", exitOK)
	p.wantTopic("orders", `{"id":1,"note":"first"}`, `{"id":2,"note":"second"}`)
	p.wantTopic("items", `{"id":5,"n":5}`)

	p.source.Exec(t, "UPDATE items SET n = 6")
	relay("--resnapshot", exitBroken, `table public.items, key {"id":"5"}`, "ALTER TABLE public.items REPLICA IDENTITY FULL", "--resnapshot")
	p.source.Exec(t, "ALTER TABLE items REPLICA IDENTITY FULL")
	p.run("snapshot").Exits(exitOK)
	relay("--resnapshot", exitOK)
	p.wantTopic("items", `{"id":5,"n":6}`)

	p.source.Exec(t, "ALTER TABLE items RENAME TO parts")
	relay("", exitBroken, "public.items (table renamed)", "--resnapshot")
	p.run("snapshot").Exits(exitOK)
	relay("--resnapshot", exitOK)
	p.wantTopic("items")
	p.wantTopic("parts", `{"id":5,"n":6}`)

	p.source.Exec(t, "CREATE TABLE log (line text); BEGIN; DROP TABLE parts; DELETE FROM orders WHERE id = 1; INSERT INTO log VALUES ('x'); COMMIT")
	relay("", exitBroken, "public.log has no key")
	relay("--exclude log", exitOK)
	p.wantTopic("orders", `{"id":2,"note":"second"}`)
	p.wantTopic("parts")

	p.source.Exec(t, "ALTER TABLE log ADD PRIMARY KEY (line), REPLICA IDENTITY FULL")
	relay("", exitBroken, "other tables", "--resnapshot")
	p.run("snapshot").Exits(exitOK)
	relay("--resnapshot", exitOK)
	p.wantTopic("log", `{"line":"x"}`)
}

func TestTheDebeziumFormatsFlags(t *testing.T) {
	for flags, text := range map[string]string{
		"": "needs --topic", "--topic shop": "own topics", "--topic t --from now": "--from takes only",
		"--topic t --retention 1d": "--compact", "--topic t --as-text orders": "not a column's name",
		"--topic t --compact --format transactions": "need --format debezium",
	} {
		start(t, "relay --format debezium --namespace shop --registry kafka://"+freeAddress(t)+" "+flags).Exits(exitUsage, text)
	}
}
