package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/producer"
)

func (a *app) doctorCommand() *cobra.Command {
	var (
		where           cluster
		exam            admin.Exam
		tables, exclude []string
		hiding          hidden.Options
		acceptLoss      list
		mapped          mapping
		keyless         producer.Keyless
		layout          producer.Layout
		maxRowBytes     byteSize
		asJSON          bool
	)
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the source, Kafka, the registry and a target, changing nothing",
		Long: `Checks whatever it is given, and prints each problem with its remedy. It exits
with 1 if there is a problem. With --source, the Kafka credentials are taken for
a producer's, and otherwise for a consumer's. Give it the flags that you give
produce: it has Kafka validate the very topics that would be created.`,
		Example: `  unbottle doctor --source postgres://db1/shop
  unbottle doctor --source postgres://db1/shop --brokers kafka1:9092 --registry zk://zk1:2181 --namespace shop --target postgres://db2/shop`,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if exam.Config, err = where.adminConfig(a.log); err != nil {
				return err
			}
			if !slices.Contains([]producer.Keyless{producer.KeylessRefuse, producer.KeylessFull, producer.KeylessAllow}, keyless) {
				return usagef("%q is not a keyless policy: choose refuse, full or allow", keyless)
			}
			if exam.SingleTopic = layout == producer.LayoutSingle; !exam.SingleTopic && layout != producer.LayoutPerTable {
				return usagef("%q is not a layout: choose per-table or single", layout)
			}
			if exam.Policy.Selection, err = pgcatalog.ParseSelection(tables, exclude); err != nil {
				return usageError{err}
			}
			if exam.Hiding, err = hidden.Parse(hiding); err != nil {
				return usageError{err}
			}
			if exam.DDL && exam.Hiding.Any() {
				return usageError{hidden.ErrWithDDL}
			}
			if exam.Policy.AllTables && exam.Policy.Publication != "" {
				return usagef("--all-tables makes a publication, and --publication names an existing one: choose one")
			}
			exam.Policy.FixKeyless, exam.Policy.AllowKeyless = keyless == producer.KeylessFull, keyless == producer.KeylessAllow
			if exam.AcceptLoss, err = acceptLoss.columnNames(); err != nil {
				return err
			}
			if exam.Names, err = mapped.parse(exam.DDL && !exam.Evolve); err != nil {
				return err
			}
			exam.RowsOnly = exam.Evolve || !exam.Names.IsZero() || !exam.DDL && command.Flags().Changed("ddl")
			exam.Topics.MaxRowBytes = int(maxRowBytes)
			if err := exam.Topics.Check(); err != nil {
				return usageError{err}
			}
			findings := admin.Examine(command.Context(), exam)
			if err := command.Context().Err(); err != nil {
				return err
			}
			return a.printFindings(findings, asJSON)
		},
	}
	flags := command.Flags()
	flags.StringVar(&exam.Source, "source", "", sourceHelp)
	flags.Var(&where.brokers, "brokers", "Kafka `addresses` (default: the namespace's)")
	where.registryFlag(flags)
	where.namespaceFlag(flags)
	flags.StringVar(&exam.Target, "target", "", targetHelp)
	command.MarkFlagsOneRequired("source", "brokers", "registry", "target")
	selectionFlags(flags, &tables, &exclude, &exam.Policy.Publication)
	hidingFlags(flags, &hiding.Exclude, &hiding.Hash, &hiding.Key)
	revealFlag(flags, &hiding.Reveal)
	allTablesFlag(flags, &exam.Policy.AllTables)
	keylessFlag(flags, &keyless)
	layoutFlag(flags, &layout)
	flags.Var((*list)(&exam.Messages), "messages", "produce will carry the messages with these `prefixes`")
	topicFlags(flags, &exam.Topics, &maxRowBytes)
	flags.BoolVar(&exam.Evolve, "evolve", false, "apply will create missing tables and columns")
	flags.BoolVar(&exam.DDL, "ddl", false, "check for produce --ddl and, unless --evolve is given, apply --ddl (default: as the namespace is)")
	flags.BoolVar(&exam.AllowSuperuser, "allow-superuser", false, "apply --ddl may run as an administrator of the target")
	flags.BoolVar(&exam.CreateRoles, "create-roles", false, "apply --ddl will create the roles that the target lacks")
	flags.StringVar(&exam.Sink, "sink", "", "the `name` that apply will have (default: the namespace)")
	flags.BoolVar(&exam.Replace, "replace", false, "apply may overwrite rows that the target already has")
	flags.Var(&acceptLoss, "accept-loss", acceptLossHelp)
	mapped.add(flags)
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	where.secure(flags)
	return command
}

func (a *app) printFindings(findings []admin.Finding, asJSON bool) error {
	for i := range findings {
		findings[i].Text = inFlags(findings[i].Text)
	}
	if asJSON {
		if err := a.printJSON(findings); err != nil {
			return err
		}
	} else {
		for _, f := range findings {
			text := strings.ReplaceAll(printable(f.Text), "\n", "\n"+strings.Repeat(" ", 19))
			fmt.Fprintf(a.stdout, "%-8s %-9s %s\n", f.Level, f.Area, text)
		}
	}
	if slices.ContainsFunc(findings, func(f admin.Finding) bool { return f.Level == admin.Problem }) {
		return errFound
	}
	return nil
}
