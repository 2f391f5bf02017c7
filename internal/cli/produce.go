package cli

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/producer"
)

const (
	sourceHelp = "the database to publish, as a libpq `URL` or keyword string"
	spillHelp  = "`folder` for transactions that outgrow memory (default: the temporary folder)"
)

// selectionFlags adds the flags that choose what leaves the source.
func selectionFlags(flags *pflag.FlagSet, tables, exclude *[]string, publication *string) {
	flags.Var((*list)(tables), "tables", "only these `tables`; * and ? are wildcards, and the schema defaults to public")
	flags.Var((*list)(exclude), "exclude", "leave out these `tables`")
	flags.StringVar(publication, "publication", "", "follow this existing publication, by `name`, with its column lists and row filters")
}

func keylessFlag(flags *pflag.FlagSet, keyless *producer.Keyless) {
	flags.StringVar((*string)(keyless), "keyless", string(producer.KeylessRefuse),
		"`policy` for tables with no replica identity: refuse, full (set REPLICA IDENTITY FULL) or allow (inserts only)")
}

func allTablesFlag(flags *pflag.FlagSet, allTables *bool) {
	flags.BoolVar(allTables, "all-tables", false,
		"make a new publication FOR ALL TABLES, under which updates fail on any table that has no key yet")
}

func layoutFlag(flags *pflag.FlagSet, layout *producer.Layout) {
	flags.StringVar((*string)(layout), "layout", string(producer.LayoutPerTable), "`layout` of the topics: per-table or single")
}

// topicFlags adds the flags from which new topics' settings follow.
func topicFlags(flags *pflag.FlagSet, topics *kafkaio.TopicOptions, maxRowBytes *byteSize) {
	*maxRowBytes = 16 << 20
	flags.IntVar(&topics.Partitions, "partitions", 4, "partitions of each new topic")
	flags.IntVar(&topics.Replicas, "replicas", 0, "replication factor of each new topic (default 3, or as many brokers as there are)")
	flags.Var((*duration)(&topics.Retention), "retention", "how long Kafka keeps rows and marks, such as 7d (default: for ever)")
	flags.Var(maxRowBytes, "max-row-bytes", "the largest row that passes")
}

func (a *app) produceCommand() *cobra.Command {
	var (
		cfg         producer.Config
		where       cluster
		schemasTLS  tlsFlags
		listen      string
		printSQL    bool
		topics      kafkaio.TopicOptions
		maxRowBytes byteSize
		copyRate    byteRate
	)
	command := &cobra.Command{
		Use:   "produce",
		Short: "Publish a database to Kafka until stopped",
		Long: `Publishes a snapshot of every table, and the commits that follow. Tables are read
in chunks beside the stream, and a restart goes on where the reading stopped.
"unbottle status" shows how far it is.

It makes a publication and a replication slot in the source; the slot keeps the
source's WAL while no producer runs, until "unbottle drop" removes it.

Start several with the same flags for failover: one works and the others wait.`,
		Example: `  unbottle produce --registry zk://zk1:2181 --namespace shop --brokers kafka1:9092 --source postgres://db1/shop
  unbottle produce ... --tables 'orders,items,billing.*' --exclude billing.cards --listen :9464`,
		RunE: func(command *cobra.Command, _ []string) error {
			if printSQL {
				return a.printTriggers(command.Context(), cfg)
			}
			if !command.Flags().Changed("on-rewrite") {
				cfg.OnRewrite = ""
			}
			access, err := where.config(a.log)
			if err != nil {
				return err
			}
			cfg.Partitions, cfg.Replicas, cfg.Retention = topics.Partitions, topics.Replicas, topics.Retention
			if cfg.Partitions == 0 || cfg.CopyWorkers == 0 { // which the library takes for the default
				return usagef("--partitions and --copy-workers must be 1 or more")
			}
			if cfg.SchemaRegistryTLS, err = schemasTLS.config(); err != nil {
				return err
			}
			cfg.Registry, cfg.Namespace, cfg.Brokers = where.registry, where.namespace, where.brokers
			cfg.Kafka, cfg.ZooKeeper, cfg.Logger, cfg.MaxRowBytes = access.Kafka, access.ZooKeeper, a.log, int(maxRowBytes)
			cfg.CopyBytesPerSecond = int64(copyRate)
			return a.produce(command.Context(), cfg, listen)
		},
	}
	flags := command.Flags()
	where.locate(command)
	flags.StringVar(&cfg.Source, "source", "", sourceHelp)
	flags.Var(&where.brokers, "brokers", "Kafka `addresses`, which consumers then find in the registry")
	requireFlags(command, "source", "brokers")
	selectionFlags(flags, &cfg.Tables, &cfg.Exclude, &cfg.Publication)
	hidingFlags(flags, &cfg.ExcludeColumns, &cfg.HashColumns, &cfg.HashKey)
	revealFlag(flags, &cfg.RevealColumns)
	allTablesFlag(flags, &cfg.AllTables)
	keylessFlag(flags, &cfg.Keyless)
	flags.BoolVar(&cfg.DDL, "ddl", false, "carry the schema and every migration too; installs event triggers in the source, and needs pg_dump")
	flags.Var((*list)(&cfg.Messages), "messages", "carry the transactional pg_logical_emit_message calls with these `prefixes`")
	flags.BoolVar(&printSQL, "print-sql", false, "with --ddl, print the SQL with which an administrator installs the triggers, and exit")
	flags.StringVar((*string)(&cfg.OnRewrite), "on-rewrite", string(producer.RewriteCopy),
		"`policy` when a migration changes rows without logging them: copy (take a snapshot of the table), warn, or event, which needs --ddl and is the default there")
	flags.BoolVar(&cfg.Reseed, "reseed", false, "if the stream cannot resume (lost slot, restored source, a row that cannot be carried), start over with a snapshot of every table")
	layoutFlag(flags, &cfg.Layout)
	topicFlags(flags, &topics, &maxRowBytes)
	flags.IntVar(&cfg.CopyWorkers, "copy-workers", 4, "connections that read tables for snapshots")
	flags.Var(&copyRate, "copy-rate", "how fast they may read the source, all together, such as 20MB/s (default: no limit)")
	flags.StringVar(&cfg.SpillDir, "spill-dir", "", spillHelp)
	flags.StringVar(&listen, "listen", "", listenHelp)
	flags.StringVar(&cfg.SchemaRegistry, "schema-registry", "", "use Confluent's framing, with the registry at this `URL` (https://USER:PASSWORD@HOST)")
	schemasTLS.addFiles(flags, "schema-registry", "the schema registry")
	where.secure(flags)
	return command
}

func (a *app) printTriggers(ctx context.Context, cfg producer.Config) error {
	if !cfg.DDL {
		return usagef("--print-sql prints what --ddl installs: pass both")
	}
	conn, err := pgdial.Connect(ctx, "source", cfg.Source, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	var role string
	if err := conn.QueryRow(ctx, "SELECT current_user").Scan(&role); err != nil {
		return err
	}
	installed, err := capture.Inspect(ctx, conn, "")
	script := capture.Script(role)
	if err != nil {
		return err
	} else if len(installed.Faults) == 0 { // installing them anew would stop the namespaces that use them
		script = "-- The triggers are installed.\n" + capture.Grant(role) + "\n"
	}
	_, err = fmt.Fprint(a.stdout, script)
	return err
}

func (a *app) produce(ctx context.Context, cfg producer.Config, listen string) error {
	p, err := producer.New(cfg)
	if err != nil {
		return usageError{err}
	}
	ready := func() bool {
		phase := p.Stats().Phase
		return phase == producer.PhaseStreaming || phase == producer.PhaseCopying || phase == producer.PhaseStandby
	}
	labels := prometheus.Labels{namespaceLabel: cfg.Namespace}
	stop, err := monitor{labels, func(s sample) { measureProducer(s, p.Stats()) }, ready}.serve(a, listen)
	if err != nil {
		return err
	}
	defer stop()
	var backlog catchUp
	defer a.showProgress(ctx, func() progress {
		switch stats := p.Stats(); stats.Phase {
		case producer.PhaseCopying:
			return progress{what: "taking a snapshot", done: stats.CopiedRows, total: stats.EstimatedRows}
		case producer.PhaseStreaming:
			return backlog.progress(int64(stats.Published), stats.LagBytes)
		}
		return progress{}
	})()
	return untilStopped(ctx, p.Run(ctx))
}

func measureProducer(s sample, stats producer.Stats) {
	for _, phase := range []producer.Phase{producer.PhaseStarting, producer.PhaseStandby, producer.PhaseCopying, producer.PhaseStreaming} {
		s.flag("producer_phase", "What the producer is doing.", stats.Phase == phase, prometheus.Labels{"phase": string(phase)})
	}
	s.gauge("producer_spilled_bytes", "Bytes of the current transaction that are on disk.", float64(stats.SpilledBytes), nil)
	s.gauge("producer_copied_rows", "Rows that the open backfills have read, or else the last ones.", float64(stats.CopiedRows), nil)
	s.counter("producer_transactions_total", "Transactions published.", stats.Transactions)
	s.counter("producer_schema_changes_total", "DDL statements published.", stats.SchemaChanges)
	s.counter("producer_records_total", "Records written.", stats.Records)
	s.counter("producer_bytes_total", "Bytes written, before compression.", stats.Bytes)
	s.counter("producer_marks_total", "Marks written; at least one every ten seconds while streaming.", stats.Marks)
	s.counter("producer_retries_total", "Errors after which the producer started over.", stats.Retries)
	if stats.Phase == producer.PhaseStandby {
		return // the rest would be left over from its last turn
	}
	s.gauge("producer_published_lsn", "Every commit before this LSN is in Kafka.", float64(stats.Published), nil)
	if !stats.LastCommit.IsZero() {
		s.gauge("producer_last_commit_timestamp_seconds", "When the source made the last published commit.", float64(stats.LastCommit.UnixMilli())/1e3, nil)
	}
	s.gauge("producer_tables_left_out", "Tables that seem to be chosen and are not published; status names them.", float64(stats.TablesLeftOut), nil)
	s.gauge("producer_backfills", "Tables that are being read for a snapshot.", float64(stats.Backfills), nil)
	s.gauge("producer_tables_stalled", "Tables whose backfill cannot begin or end; status says why.", float64(stats.TablesStalled), nil)
	s.gauge("producer_lag_bytes", "The source's WAL that is yet to be published.", float64(stats.LagBytes), nil)
	s.gauge("producer_retained_bytes", "The source's WAL that the slot holds back.", float64(stats.RetainedBytes), nil)
	if stats.SpareBytes != nil {
		s.gauge("producer_spare_bytes", "The WAL that can be written before Postgres invalidates the slot.", float64(*stats.SpareBytes), nil)
	}
}
