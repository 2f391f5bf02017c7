package cli

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/relay/state"
)

// relayer is the relay command.
type relayer struct {
	subscription
	format, name string
	from         string
	until        lsnFlag
	resnapshot   bool
	listen       string
	events       eventFlags
	topics       kafkaio.TopicOptions

	topic string
	parts partLimit

	debezium debeziumFlags
}

func (a *app) relayCommand() *cobra.Command {
	var r relayer
	command := &cobra.Command{
		Use:   "relay",
		Short: "Write a namespace back to Kafka for other languages, exactly once",
		Long: `Writes a namespace's transactions to topics that any Kafka client can read with
isolation.level=read_committed. The relay's position commits together with them.

The format transactions is one topic of JSON with whole transactions. The format
debezium is a topic for each table, for Flink and Kafka Connect: it keeps tables
correct, but not transactions whole, and needs REPLICA IDENTITY FULL.

Start several with the same flags for failover: one works and the others wait.`,
		Example: `  unbottle relay --registry zk://zk1:2181 --namespace shop --format transactions --topic shop.transactions
  unbottle relay ... --format debezium --topic shop-tables`,
		RunE: func(command *cobra.Command, _ []string) error {
			err := r.run(command.Context(), a)
			if r.until.LSN != 0 {
				return err
			}
			return untilStopped(command.Context(), err)
		},
	}
	flags := command.Flags()
	r.locate(command)
	flags.StringVar(&r.format, "format", "", "`format` to write: transactions or debezium")
	requireFlags(command, "format")
	flags.StringVar(&r.topic, "topic", "", "`name` of the topic to write, or with --format debezium the start of each topic's name")
	r.parts.add(flags)
	r.debezium.add(flags)
	flags.StringVar(&r.name, "name", "", "`name` of the relay, under which its position is kept (default: that of --topic)")
	flags.StringVar(&r.from, "from", "snapshot", "where a new relay is to `start`: snapshot, fresh-snapshot, now, a position, an RFC 3339 time, or an age such as 15m")
	flags.Var(&r.until, "until", "exit once the snapshot and all commits before this LSN are written")
	flags.BoolVar(&r.resnapshot, "resnapshot", false, "if records are gone, go on from the newest snapshot instead of stopping")
	r.events.addMessages(flags)
	flags.IntVar(&r.topics.Replicas, "replicas", 0, "replication factor of each new topic (default 3, or as many brokers as there are)")
	flags.Var((*duration)(&r.topics.Retention), "retention", "with --format transactions, how long a new topic keeps its records, such as 7d (default: for ever)")
	flags.StringVar(&r.listen, "listen", "", listenHelp)
	r.add(command)
	return command
}

// chooseFormat sets cfg.Open, and may change what is consumed.
func (r *relayer) chooseFormat(cfg *relay.Config) error {
	switch r.format {
	case transactionsFormat:
		return r.chooseTransactions(cfg)
	case debeziumFormat:
		return r.chooseDebezium(cfg)
	default:
		return usagef("--format takes transactions or debezium, not %q", r.format)
	}
}

func (r *relayer) run(ctx context.Context, a *app) (err error) {
	cfg := relay.Config{Format: r.format, Name: cmp.Or(r.name, r.topic), Until: r.until.LSN, Replicas: r.topics.Replicas}
	if cfg.Consumer, err = r.consumerConfig(a); err != nil {
		return err
	}
	if cfg.Consumer.Start, err = parseStart(r.from, time.Now()); err != nil {
		return err
	}
	cfg.Consumer.Resnapshot, cfg.Consumer.SchemaChanges = r.resnapshot, true
	switch {
	case len(r.events.messages) > 0 && r.format != transactionsFormat:
		return usagef("--messages needs --format transactions")
	case len(r.events.messages) == 0 && r.events.acceptGaps:
		return usagef("--accept-gaps needs --messages")
	}
	if err := r.events.configure(&cfg.Consumer, r.from); err != nil {
		return err
	}
	r.topics.Partitions, r.topics.MaxRowBytes = cmp.Or(r.topics.Partitions, 1), 1 // so that Check judges only the flags
	if err := r.topics.Check(); err != nil {
		return usageError{err}
	}
	if err := r.chooseFormat(&cfg); err != nil {
		return err
	}
	if err := state.CheckName(cfg.Name); err != nil {
		return usagef("%w, in --name", err)
	}
	if a.alone && os.Getenv("GOMEMLIMIT") == "" {
		// Garbage would otherwise triple what a large transaction keeps in memory.
		debug.SetMemoryLimit(112<<20 + 2*int64(r.memory))
	}
	running := relay.New(cfg)
	labels := prometheus.Labels{namespaceLabel: r.namespace, "relay": cfg.Name}
	stop, err := monitor{labels, func(s sample) { measureRelay(s, running.Stats(ctx)) }, running.Ready}.serve(a, r.listen)
	if err != nil {
		return err
	}
	defer stop()
	return running.Run(ctx)
}

func measureRelay(s sample, stats relay.Stats) {
	status := stats.Consumer
	s.flag("relay_active", "1 while this process writes, and 0 while it stands by or connects.", stats.Active, nil)
	s.flag("relay_standby", "1 while it waits to be made the active one.", stats.Standby, nil)
	s.counter("relay_transactions_total", "Source transactions and snapshots committed to Kafka.", stats.Transactions)
	s.counter("relay_records_total", "Records committed.", stats.Records)
	s.counter("relay_bytes_total", "Their keys and values, before compression.", stats.Bytes)
	s.counter("relay_commits_total", "Kafka transactions committed.", stats.Commits)
	s.counter("relay_retries_total", "Errors after which it joined its group again.", stats.Retries)
	measureConsumer(s, status)
	if !stats.Active {
		return
	}
	s.gauge("relay_position_lsn", "Every commit before this LSN is written.", float64(stats.Position.LSN()), nil)
	if !stats.Position.IsZero() {
		s.gauge("relay_lag_bytes", "The source's WAL that is published but not yet written.", float64(status.Head-min(stats.Position.LSN(), status.Head)), nil)
	}
	behind := status.LagSeconds
	if !stats.PendingSince.IsZero() {
		behind = max(behind, time.Since(stats.PendingSince).Seconds())
	}
	s.gauge("relay_lag_seconds", "The age of the oldest transaction that is published but not yet written.", behind, nil)
}
