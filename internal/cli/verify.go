package cli

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/verify"
)

// databases holds the flags of the commands that need no Kafka.
type databases struct {
	source, target  string
	tables, exclude list
}

func (d *databases) add(command *cobra.Command) {
	command.Flags().StringVar(&d.source, "source", "", "the published database, as a libpq `URL` or keyword string")
	command.Flags().StringVar(&d.target, "target", "", targetHelp)
	requireFlags(command, "source", "target")
}

func (d *databases) check() error {
	for _, side := range [][2]string{{"source", d.source}, {"target", d.target}} {
		if side[1] == "" {
			return usagef("--%s is empty: name the database, or write postgres:// to rely on PG* variables", side[0])
		}
		if _, err := pgdial.Config(side[0], side[1]); err != nil {
			return usageError{err}
		}
	}
	if _, err := pgcatalog.ParseSelection(d.tables, d.exclude); err != nil {
		return usageError{err}
	}
	return nil
}

func (a *app) verifyCommand() *cobra.Command {
	var (
		given   databases
		options verify.Options
		hiding  hidden.Options
		mapped  mapping
		asJSON  bool
		wait    = duration(verify.DefaultWait)
	)
	command := &cobra.Command{
		Use:   "verify",
		Short: "Compare a target's tables with the source's",
		Long: `Exits 0 if the target has exactly the source's rows, and otherwise names the tables
and the first rows that differ, and exits 1. Columns are matched by name, and the
target may have more tables and columns. Choose tables as you did for produce.

If apply is running, it is paused for a moment, so that both sides are read at
the same point of the stream even while the source is being written to. That takes
a role that may create a replication slot. Where it cannot be done, verify says so
and reads both sides as they are.

--schema also compares the whole schemas, with pg_dump. --ready is the last step of
a cut-over: rows and schemas must be equal, no sequence of the target behind the
source's, and no sink running.

It writes nothing, but TRUNCATE and ALTER TABLE on either side wait until it ends.`,
		Example: `  unbottle verify --source postgres://db1/shop --target postgres://db2/shop
  unbottle verify ... --tables 'orders,audit.*' --json
  unbottle verify ... --ready`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := given.check(); err != nil {
				return err
			}
			var err error
			if options.Names, err = mapped.parse(false); err != nil {
				return err
			}
			if !options.Names.IsZero() && (options.Schema || options.Ready) {
				return usagef("--schema and --ready compare whole databases, so no names can be mapped: leave them out to compare the rows")
			}
			options.Source, options.Target, options.Tables, options.Exclude = given.source, given.target, given.tables, given.exclude
			rules, err := hidden.Parse(hiding)
			if err != nil {
				return usageError{err}
			}
			if options.Hiding = rules; options.Ready && rules.Any() {
				return usagef("a target that lacks the values of hidden columns cannot take the source's place: leave out --ready")
			}
			options.Wait, options.Logger = time.Duration(wait), a.log
			var latest atomic.Pointer[progress]
			latest.Store(&progress{})
			options.OnProgress = func(p verify.Progress) {
				if t := p.Searching; t != nil {
					latest.Store(&progress{what: "finding the differences in " + t.Table + ", among", done: t.SourceRows})
				} else {
					latest.Store(&progress{what: "comparing", done: p.Rows, total: p.EstimatedRows})
				}
			}
			stop := a.showProgress(command.Context(), func() progress { return *latest.Load() })
			report, err := verify.Run(command.Context(), options)
			stop()
			switch {
			case err != nil:
			case asJSON:
				err = a.printJSON(report)
			default:
				_, err = fmt.Fprint(a.stdout, report.Text())
			}
			if err == nil && !report.Passed() {
				return errFound
			}
			return err
		},
	}
	flags := command.Flags()
	given.add(command)
	flags.Var(&given.tables, "tables", "only these `tables`; * and ? are wildcards")
	flags.Var(&given.exclude, "exclude", "leave out these `tables`")
	mapped.add(flags)
	flags.StringVar(&options.Publication, "publication", "", "compare only the tables, columns and rows that the publication of this `name` sends")
	hidingFlags(flags, &hiding.Exclude, &hiding.Hash, &hiding.Key)
	flags.StringVar(&options.Sink, "sink", "", "`name` of the running apply's position (default: the target's only running one)")
	flags.BoolVar(&options.Schema, "schema", false, "compare the whole schemas too; owners and privileges only give warnings; needs pg_dump")
	flags.BoolVar(&options.Ready, "ready", false, "as --schema, and check that the application can now write to the target")
	flags.Var(&wait, "wait", "how long that sink may take to catch up")
	flags.BoolVar(&asJSON, "json", false, "print JSON, with every table's row counts")
	return command
}
