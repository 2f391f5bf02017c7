package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/admin"
)

func (a *app) dropCommand() *cobra.Command {
	var (
		where              cluster
		source, relay      string
		withoutSource, yes bool
	)
	command := &cobra.Command{
		Use:   "drop",
		Short: "Decommission a namespace",
		Long: `Removes a namespace's replication slot, its own publication, its topics, its
registry entry, and the event triggers of --ddl unless another namespace uses
them. Without --yes it only shows what it would remove. It refuses while a
producer is live. Consumers stop with "namespace is gone"; targets keep their rows.

It removes the relays' topics too, and refuses while a relay runs. With --relay
it removes only that relay's.`,
		Example: `  unbottle drop --registry zk://zk1:2181 --namespace shop --source postgres://db1/shop
  unbottle drop ... --yes`,
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("relay") { // even if it is empty, which must not mean everything
				return a.dropRelay(command.Context(), &where, relay, yes)
			}
			cfg, err := where.adminConfig(a.log)
			if err != nil {
				return err
			}
			if withoutSource {
				source = "" // it may have come from the environment
			} else if source == "" {
				return usagef("give --source, or the slot would be left to fill the source's disk; if the source is gone, pass --without-source")
			}
			dropping, err := admin.Drop(command.Context(), cfg, source, yes)
			if err != nil {
				return err
			}
			a.printRemovals(dropping.Items, yes)
			for _, note := range dropping.Notes {
				fmt.Fprintln(a.stdout, note)
			}
			return nil
		},
	}
	flags := command.Flags()
	where.locate(command)
	flags.StringVar(&source, "source", "", "the published database, as a libpq `URL` or keyword string")
	flags.BoolVar(&withoutSource, "without-source", false, "leave the source alone, because it no longer exists")
	flags.StringVar(&relay, "relay", "", "remove only the relay of this `name`: its output and its position")
	flags.BoolVar(&yes, "yes", false, "really remove")
	flags.Var(&where.brokers, "brokers", overrideBrokers)
	where.secure(flags)
	return command
}

func (a *app) dropRelay(ctx context.Context, where *cluster, name string, yes bool) error {
	namespace, err := where.open(ctx, a.log)
	if err != nil {
		return err
	}
	defer namespace.Close()
	dropping, err := namespace.DropRelay(ctx, name, yes)
	if err == nil {
		a.printRemovals(dropping.Items, yes)
	}
	return err
}

func (a *app) printRemovals(items []string, done bool) {
	if done {
		a.printList("Removed:", items)
		return
	}
	a.printList("Would remove:", items)
	fmt.Fprintln(a.stdout, "Run again with --yes to remove them.")
}

// printList prints nothing for an empty list.
func (a *app) printList(heading string, items []string) {
	if len(items) > 0 {
		fmt.Fprintln(a.stdout, heading)
	}
	for _, item := range items {
		fmt.Fprintln(a.stdout, " ", printable(item))
	}
}
