//go:build ecosystem

package ecosystem

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestOwnTopicsThroughASchemaRegistry(t *testing.T) {
	registry := startApicurio(t)
	setRule := func(path, rule string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, registry+path, strings.NewReader(`{"compatibility":"`+rule+`"}`))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		answer, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer answer.Body.Close()
		require.Equal(t, http.StatusOK, answer.StatusCode)
	}
	s := newStore(t, testenv.Kafka(t), `
		CREATE TABLE people (id int PRIMARY KEY, name text); INSERT INTO people VALUES (1, 'Ada');
		CREATE TABLE codes (id int PRIMARY KEY, code int); INSERT INTO codes VALUES (1, 7)`)
	flags := " SOURCE --schema-registry " + registry
	caughtUp := func() {
		s.run("relay --format transactions --topic " + s.name + "-all --until " + s.source.LSN(t)).Exits(0)
	}

	setRule("/config", "BACKWARD")
	s.run("doctor"+flags).Exits(0, "compatibility rule BACKWARD", `PUT {"compatibility":"NONE"} to /config`)
	producer := s.run("produce" + flags)
	caughtUp()
	s.source.Exec(t, `UPDATE people SET name = 'Ada L'; ALTER TABLE people ADD born date;
		INSERT INTO people VALUES (2, 'Alan', '1912-06-23'); DELETE FROM people WHERE id = 1`)
	caughtUp()

	s.source.Exec(t, "ALTER TABLE codes ALTER code TYPE text")
	producer.Exits(3, "subject "+s.name+".public.codes-value", `on Apicurio PUT {"compatibility":"NONE"} to /config;`).Omits(`"fields"`)
	setRule("/config", "NONE")
	s.run("doctor" + flags).Exits(0).Omits("compatibility rule")
	s.run("produce" + flags)
	caughtUp()

	tables := flink(t, s.flinkTable("people", "op STRING, `before` ROW<id INT>, `after` ROW<id INT, name STRING, born DATE>",
		s.name+".public.people", "'format' = 'avro-confluent', 'avro-confluent.url' = '"+registry+"'")+
		"SELECT op, `before`.id, `after`.id, `after`.name, `after`.born FROM people WHERE op <> 'r' OR `after`.name = 'Ada'")
	require.Len(t, tables, 1)
	require.ElementsMatch(t, []string{"r||1|Ada|", "u||1|Ada L|", "c||2|Alan|1912-06-23", "d|1|||"}, tables[0])
}
