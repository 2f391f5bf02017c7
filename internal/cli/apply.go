package cli

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	targetHelp     = "the database that mirrors the source, as a libpq `URL` or keyword string"
	acceptLossHelp = "let the target round, cut or compute the values of these `columns`, each written TABLE.COLUMN"
)

// subscription holds the flags of the commands that consume.
type subscription struct {
	cluster
	tables   list
	exclude  list
	memory   byteSize
	spillDir string
}

func (s *subscription) add(command *cobra.Command) {
	flags := command.Flags()
	s.memory = 32 << 20
	flags.Var(&s.tables, "tables", "only these `tables`' part of each transaction; * and ? are wildcards")
	flags.Var(&s.exclude, "exclude", "leave out these `tables`")
	flags.Var(&s.memory, "memory-bytes", "budget for records that await delivery")
	flags.StringVar(&s.spillDir, "spill-dir", "", spillHelp)
	flags.Var(&s.brokers, "brokers", overrideBrokers)
	s.secure(flags)
}

func (s *subscription) consumerConfig(a *app) (consumer.Config, error) {
	access, err := s.config(a.log)
	if err == nil {
		_, err = slices.Concat(s.tables, s.exclude).tableNames()
	}
	return consumer.Config{
		Registry: s.registry, Namespace: s.namespace, Tables: s.tables, Exclude: s.exclude, Brokers: s.brokers, Kafka: access.Kafka,
		ZooKeeper: access.ZooKeeper, MemoryBytes: int64(s.memory), SpillDir: s.spillDir, Logger: a.log,
	}, err
}

// applier is the apply command.
type applier struct {
	subscription
	sink       pgsink.Config
	options    pgsink.MirrorOptions
	from       string
	until      lsnFlag
	repair     list
	acceptLoss list
	mapping    mapping
	resnapshot bool
	listen     string

	// These are read by the progress bar and by scrapes.
	consumer atomic.Pointer[consumer.Consumer]
	progress atomic.Pointer[pgsink.Progress]
}

func (a *app) applyCommand() *cobra.Command {
	var ap applier
	command := &cobra.Command{
		Use:   "apply",
		Short: "Mirror a namespace into Postgres, exactly once",
		Long: `Keeps the target's tables equal to the source's. At every moment the target is in
a state that the source once had. The position is kept in the target, in the
schema "unbottle", and commits together with the rows.

Start several with the same flags for failover: one works and the others wait.`,
		Example: `  unbottle apply --registry zk://zk1:2181 --namespace shop --target postgres://db2/shop --evolve
  unbottle apply ... --until "$(psql db1 -Atc 'SELECT pg_current_wal_lsn()')"`,
		RunE: func(command *cobra.Command, _ []string) error {
			err := ap.run(command.Context(), a)
			if ap.until.LSN != 0 {
				return err
			}
			return untilStopped(command.Context(), err)
		},
	}
	flags := command.Flags()
	ap.locate(command)
	flags.StringVar(&ap.sink.Target, "target", "", targetHelp)
	requireFlags(command, "target")
	flags.StringVar(&ap.sink.Name, "sink", "", "`name` of the position in the target (default: the namespace)")
	flags.StringVar(&ap.from, "from", "snapshot", "where a new sink is to `start`: snapshot (the newest), or fresh-snapshot to have one taken")
	flags.Var(&ap.until, "until", "exit once the snapshot and all commits before this LSN are applied")
	flags.BoolVar(&ap.options.Evolve, "evolve", false, "create missing tables and columns, and change types, instead of waiting for DDL")
	flags.BoolVar(&ap.options.DDL, "ddl", false, "make an empty database into the source, and follow its migrations; needs produce --ddl")
	flags.BoolVar(&ap.options.AllowSuperuser, "allow-superuser", false, "with --ddl, run the source's DDL even as an administrator of the target")
	flags.BoolVar(&ap.options.CreateRoles, "create-roles", false, "with --ddl, create the roles that the target lacks, unable to log in")
	flags.Var((*list)(&ap.options.SkipDDL), "skip-ddl", "with --ddl, skip the schema changes with these `ids`, once the target is mended by hand")
	flags.BoolVar(&ap.options.Replace, "replace", false, "let the first snapshot overwrite rows that the target already has")
	flags.Var(&ap.acceptLoss, "accept-loss", acceptLossHelp)
	ap.mapping.add(flags)
	flags.Var(&ap.repair, "repair", "skip these drifted `tables` until a snapshot replaces them (see \"unbottle snapshot\")")
	flags.BoolVar(&ap.resnapshot, "resnapshot", false, "if records are gone, go on from the newest snapshot instead of stopping")
	flags.StringVar(&ap.listen, "listen", "", listenHelp)
	ap.add(command)
	return command
}

func (ap *applier) run(ctx context.Context, a *app) error {
	cfg, err := ap.consumerConfig(a)
	if err != nil {
		return err
	}
	switch ap.from {
	case "snapshot":
		if ap.options.DDL {
			cfg.Start = consumer.FromSchema()
		}
	case freshSnapshot:
		cfg.Start = consumer.FromFreshSnapshot()
	default:
		return usagef("--from takes snapshot or fresh-snapshot, not %q: a mirror begins with all the rows", ap.from)
	}
	switch o := ap.options; {
	case o.DDL && (o.Evolve || len(ap.tables)+len(ap.exclude) > 0):
		return usagef("--ddl follows the whole schema, so it takes neither --evolve nor --tables nor --exclude: leave tables out with produce --exclude")
	case !o.DDL && (o.AllowSuperuser || o.CreateRoles || len(o.SkipDDL) > 0):
		return usagef("--allow-superuser, --create-roles and --skip-ddl need --ddl")
	}
	for _, id := range ap.options.SkipDDL {
		if !isChangeID(id) {
			return usagef("--skip-ddl takes a schema change's id as the error gives it, such as 16/B374D848:2, not %q", id)
		}
	}
	if ap.options.Repair, err = ap.repair.tableNames(); err != nil {
		return err
	}
	if ap.options.AcceptLoss, err = ap.acceptLoss.columnNames(); err != nil {
		return err
	}
	names, err := ap.mapping.parse(ap.options.DDL)
	if err != nil {
		return err
	}
	ap.options.MapSchemas, ap.options.MapTables = names.Schemas, names.Tables
	if _, err := pgdial.Config("target", ap.sink.Target); err != nil {
		return usageError{err}
	}
	ap.progress.Store(&pgsink.Progress{})
	ready := func() bool { return ap.progress.Load().Active || ap.progress.Load().Standby }
	ap.sink.Name = cmp.Or(ap.sink.Name, ap.namespace)
	labels := prometheus.Labels{namespaceLabel: ap.namespace, "sink": ap.sink.Name}
	stop, err := monitor{labels, func(s sample) { ap.measure(ctx, s) }, ready}.serve(a, ap.listen)
	if err != nil {
		return err
	}
	defer stop()

	// Opening the consumer may wait a long time for the namespace.
	if err := reachTarget(ctx, a.log, ap.sink.Target); err != nil {
		return err
	}
	cfg.Resnapshot, cfg.OpenEarly, cfg.SchemaChanges = ap.resnapshot, true, ap.options.DDL
	c, err := consumer.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	ap.consumer.Store(c)
	var backlog catchUp
	defer a.showProgress(ctx, func() progress {
		status, sink := ap.status(ctx)
		switch {
		case status.Snapshot != nil:
			return progress{what: "loading", done: status.Snapshot.Rows, total: status.Snapshot.TotalRows}
		case sink.Loading != "":
			return progress{what: "loading " + sink.Loading, done: sink.SnapshotRows}
		case sink.Active && !sink.Position.IsZero():
			return backlog.progress(int64(sink.Position.LSN()), int64(status.Head)-int64(sink.Position.LSN()))
		}
		return progress{}
	})()

	ap.sink.Source, ap.sink.Until, ap.sink.Logger = c, ap.until.LSN, a.log
	ap.sink.OnProgress = func(p pgsink.Progress) { ap.progress.Store(&p) }
	return pgsink.Mirror(ctx, ap.sink, ap.options)
}

// isChangeID takes only the spelling that a sink prints, since no other would match.
func isChangeID(id string) bool {
	at, ordinal, _ := strings.Cut(id, ":")
	lsn, lsnErr := unbottle.ParseLSN(at)
	n, err := strconv.Atoi(ordinal)
	return lsnErr == nil && err == nil && n > 0 && strings.EqualFold(id, lsn.String()+":"+strconv.Itoa(n))
}

func reachTarget(ctx context.Context, log *slog.Logger, url string) error {
	return retry.Loop(ctx, log, "reaching the target", func(func()) error {
		conn, err := pgdial.Connect(ctx, "target", url)
		if err == nil {
			pgdial.Close(conn)
		}
		return err
	})
}

func (ap *applier) status(ctx context.Context) (status consumer.Status, sink *pgsink.Progress) {
	if c := ap.consumer.Load(); c != nil {
		status, _ = c.Status(ctx) // it is filled in even while Kafka is down
	}
	return status, ap.progress.Load()
}

func (ap *applier) measure(ctx context.Context, s sample) {
	status, sink := ap.status(ctx)
	s.flag("sink_active", "1 while this process applies, and 0 while it stands by or connects.", sink.Active, nil)
	s.flag("sink_standby", "1 while another process applies.", sink.Standby, nil)
	s.flag("sink_waiting", "1 while it waits for DDL on the target, a lock there, or a snapshot of stale or joining tables.", sink.Waiting != "", nil)
	for _, cause := range []string{sinkstate.ForDDL, sinkstate.ForLock, sinkstate.ForSnapshot} {
		s.flag("sink_waiting_for", "1 for what it waits for.", sink.WaitingFor == cause, prometheus.Labels{"cause": cause})
	}
	s.gauge("sink_blocking_pid", "The target's process that holds the lock it waits for, or 0.", float64(sink.BlockingPID), nil)
	s.counter("sink_transactions_total", "Source transactions committed to the target.", sink.Transactions)
	s.counter("sink_changes_total", "Changes committed to the target.", sink.Changes)
	s.counter("sink_retries_total", "Errors from the target after which it tried again.", sink.Retries)
	measureConsumer(s, status)
	if !sink.Active {
		return
	}
	s.gauge("sink_position_lsn", "Every commit before this LSN is in the target.", float64(sink.Position.LSN()), nil)
	if !sink.Position.IsZero() {
		s.gauge("sink_lag_bytes", "The source's WAL that is published but not yet in the target.", float64(status.Head-min(sink.Position.LSN(), status.Head)), nil)
	}
	behind := status.LagSeconds // all that is known of what has not been read
	if !sink.PendingSince.IsZero() {
		behind = max(behind, time.Since(sink.PendingSince).Seconds())
	}
	s.gauge("sink_lag_seconds", "The age of the oldest transaction that is published but not yet in the target.", behind, nil)
	s.gauge("consumer_lag_bytes", "The source's WAL that is published but not yet read.", float64(status.LagBytes), nil)
	s.gauge("consumer_lag_seconds", "The time between the last mark read and the last one published.", status.LagSeconds, nil)
	var held float64
	holder := prometheus.Labels{"topic": "", "partition": ""}
	if p := status.HeldBackBy; p != nil {
		held, holder["topic"], holder["partition"] = float64(p.LagBytes), p.Topic, strconv.Itoa(int(p.Partition))
	}
	s.gauge("consumer_held_back_bytes", "Lag of the partition that the frontier waits for, if any.", held, holder)
}

func measureConsumer(s sample, status consumer.Status) {
	s.counter("consumer_bytes_total", "Bytes of records read.", status.Bytes)
	s.counter("consumer_retries_total", "Requests to Kafka that were tried again.", status.Retries)
	s.gauge("consumer_buffered_bytes", "Records that await delivery in memory.", float64(status.BufferedBytes), nil)
	s.gauge("consumer_spilled_bytes", "Records that await delivery on disk.", float64(status.SpilledBytes), nil)
	if !status.HeadTime.IsZero() {
		s.gauge("consumer_head_timestamp_seconds", "When the producer last wrote a mark.", float64(status.HeadTime.UnixMilli())/1e3, nil)
	}
}
