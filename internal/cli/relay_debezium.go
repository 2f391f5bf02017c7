package cli

import (
	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/relay/debezium"
	"github.com/unbottle/unbottle/internal/relay/state"
)

const debeziumFormat = "debezium"

// debeziumFlags are the relay's flags for that format alone.
type debeziumFlags struct {
	asText  list
	compact bool
}

func (d *debeziumFlags) add(flags *pflag.FlagSet) {
	flags.Var(&d.asText, "as-text", "with --format debezium, send these `columns` as strings, as Postgres prints them: orders.total")
	flags.BoolVar(&d.compact, "compact", false, "with --format debezium, make new topics compacted")
}

func (r *relayer) chooseDebezium(cfg *relay.Config) error {
	// The prefix must leave a topic's name room for a schema's and a table's.
	const longestPrefix, rowBytes = 100, 16 << 20
	switch {
	case state.CheckName(r.topic) != nil || len(r.topic) > longestPrefix:
		return usagef("--format debezium needs --topic, which starts each topic's name: use 1 to %d letters, digits, dots, hyphens and underscores", longestPrefix)
	case r.topic == r.namespace:
		return usagef("--topic %s would give the namespace's own topics: choose another, such as %[1]s-tables", r.topic)
	case r.from != "snapshot" && r.from != "fresh-snapshot":
		return usagef("--format debezium writes whole tables, so --from takes only snapshot or fresh-snapshot")
	case r.topics.Retention != 0:
		return usagef("--format debezium needs each row's last record for ever: give --compact in place of --retention")
	}
	asText, err := r.debezium.asText.columnNames()
	if err != nil {
		return err
	}
	spec := kafkaio.TopicOptions{Partitions: 1, Replicas: r.topics.Replicas, MaxRowBytes: rowBytes}.RowSpec()
	spec.Compact, spec.EitherPolicy = r.debezium.compact, true
	cfg.Reconciles, cfg.Consumer.SchemaChanges = true, false
	cfg.Open = debezium.Config{
		Prefix: r.topic, Namespace: r.namespace, Spec: spec, AsText: asText,
		MemoryBytes: max(cfg.Consumer.MemoryBytes/2, 4<<20), SpillDir: cfg.Consumer.SpillDir, Logger: cfg.Consumer.Logger,
	}.Open
	return nil
}
