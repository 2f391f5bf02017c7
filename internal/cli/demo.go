package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/demo"
)

func (a *app) demoCommand() *cobra.Command {
	var where cluster
	open := duration(10 * time.Second)
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show the whole round trip on throwaway servers",
		Long: `Runs a shop on a throwaway Postgres, and copies it through Kafka twice: by a
consumer per topic, and by unbottle. One query reads both copies throughout, and
counts how often each is in a state that the shop never had. Midway the shop is
migrated, and the statements arrive in unbottle's copy, which began empty.

If Postgres is not installed, it prints the line that installs it. It removes its
servers, topics and registry entry when it ends, also on Ctrl-C.`,
		Example: `  unbottle demo
  unbottle demo --brokers 127.0.0.1:9092 --registry zk://127.0.0.1:2181`,
		PreRun: func(command *cobra.Command, _ []string) {
			if !command.Flags().Changed("log-level") {
				a.log = slog.New(warningsOnly{a.log.Handler()})
			}
		},
		RunE: func(command *cobra.Command, _ []string) error {
			cfg, err := where.config(a.log)
			switch {
			case err != nil:
				return err
			case len(where.brokers) == 0 && (where.registry != "" || len(cfg.Kafka) > 0):
				return usagef("--registry and the --kafka flags need --brokers; leave them all out to use the embedded broker")
			case time.Duration(open) < time.Second:
				return usagef("--duration must be a second or more")
			}
			result, err := demo.Run(command.Context(), demo.Options{
				Brokers: where.brokers, Registry: cfg, Duration: time.Duration(open), Out: a.stdout,
			})
			if result == nil {
				return err
			}
			a.printDemo(result)
			return cmp.Or(result.Err(), err)
		},
	}
	flags := command.Flags()
	flags.Var(&where.brokers, "brokers", "Kafka `addresses` to use instead of the embedded broker")
	flags.StringVar(&where.registry, "registry", "", "`address` of the registry: zk://HOSTS[/chroot] or kafka://HOSTS (default: the brokers)")
	flags.Var(&open, "duration", "how long the shop takes orders")
	where.secure(flags)
	return command
}

func (a *app) printDemo(r *demo.Result) {
	const layout = "  %-33s %17s %12s\n"
	row := func(label string, cell func(demo.Outcome) string) {
		fmt.Fprintf(a.stdout, layout, label, cell(r.Naive), cell(r.Unbottle))
	}
	fmt.Fprintf(a.stdout, "\n"+layout, formatCount(r.Transactions)+" transactions", "topic per table", "unbottle")
	row("reads", func(o demo.Outcome) string { return formatCount(o.Reads) })
	row("inconsistent reads", func(o demo.Outcome) string {
		if o.Inconsistent == 0 {
			return "0"
		}
		return fmt.Sprintf("(%.0f%%) %s", 100*float64(o.Inconsistent)/float64(o.Reads), formatCount(o.Inconsistent))
	})
	for i, fault := range demo.Faults {
		row("  "+fault, func(o demo.Outcome) string { return formatCount(o.ByFault[i]) })
	}
	row("equal to the source at the end", func(o demo.Outcome) string {
		if o.Verified.Equal {
			return "yes"
		}
		return "no"
	})
	if r.Err() == nil {
		fmt.Fprint(a.stdout, "\nEvery read of unbottle's copy was consistent. For your own database, start with\n"+
			"`unbottle doctor --source URL`.\n")
	}
}

// warningsOnly keeps the pipeline's routine log out of the demo's story.
type warningsOnly struct{ slog.Handler }

func (warningsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warningsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsOnly{w.Handler.WithAttrs(attrs)}
}
