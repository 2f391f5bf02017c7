package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/admin"
)

func (a *app) pruneCommand() *cobra.Command {
	var (
		where   cluster
		source  string
		targets []string
		yes     bool
	)
	command := &cobra.Command{
		Use:   "prune",
		Short: "Delete the topics of tables that are gone",
		Long: `Deletes the topics of tables that the namespace no longer publishes. Without
--yes it only shows what it would delete. It keeps a topic that the newest
snapshot, an open backfill, a consumer group, a relay or a sink in a --target
still needs. It cannot see other consumers. A running producer stands by while
topics are deleted.

It also lists the tables that are left over in the targets, and leaves them there.`,
		Example: `  unbottle prune --registry zk://zk1:2181 --namespace shop --target postgres://db2/shop
  unbottle prune ... --source postgres://db1/shop --yes`,
		RunE: func(command *cobra.Command, _ []string) error {
			if yes && source == "" {
				return usagef("give --source: a lock there keeps a table from returning while its topic is deleted")
			}
			namespace, err := where.open(command.Context(), a.log)
			if err != nil {
				return err
			}
			defer namespace.Close()
			pruning, err := namespace.Prune(command.Context(), source, targets, yes)
			if err != nil {
				return err
			}
			a.printPruning(pruning, yes)
			return nil
		},
	}
	flags := command.Flags()
	where.locate(command)
	flags.StringVar(&source, "source", "", "the published database, as a libpq `URL` or keyword string")
	flags.StringArrayVar(&targets, "target", nil, "a database whose sinks must not miss anything, as a libpq `URL`; may be repeated")
	flags.BoolVar(&yes, "yes", false, "really delete")
	flags.Var(&where.brokers, "brokers", overrideBrokers)
	where.secure(flags)
	return command
}

func (a *app) printPruning(pruning admin.Pruning, done bool) {
	var deleted, kept, leftOver []string
	for _, topic := range pruning.Deleted {
		deleted = append(deleted, "topic "+topic)
	}
	for _, k := range pruning.Kept {
		kept = append(kept, fmt.Sprintf("topic %s, since %s", k.Topic, k.Reason))
	}
	for _, l := range pruning.LeftOver {
		leftOver = append(leftOver, fmt.Sprintf("table %s in database %s", l.Table, l.Database))
	}
	a.printList("Still needed:", kept)
	a.printList("Left over in the targets, for you to drop:", leftOver)
	if len(deleted) == 0 {
		fmt.Fprintln(a.stdout, "No topic can be removed.")
		return
	}
	a.printRemovals(deleted, done)
}
