package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/pattern"
)

func (a *app) snapshotCommand() *cobra.Command {
	var where cluster
	var tables, exclude list
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Have the producer take a snapshot",
		Long: `With --tables or --exclude, every consumer gets a snapshot that replaces the
chosen tables. Without, it is of all tables, for consumers that start afterwards;
running ones skip it. The stream goes on while the tables are read, and
"unbottle status" shows how far that is.

The command returns once the snapshot is in Kafka, and prints how many rows were
read. If it is interrupted, the request still stands.`,
		Example: `  unbottle snapshot --registry zk://zk1:2181 --namespace shop
  unbottle snapshot ... --tables orders,items`,
		RunE: func(command *cobra.Command, _ []string) error {
			choice, err := pattern.Parse(tables, exclude)
			if err != nil {
				return usageError{err}
			}
			namespace, err := where.open(command.Context(), a.log)
			if err != nil {
				return err
			}
			defer namespace.Close()
			mark, err := namespace.Snapshot(command.Context(), choice)
			if err != nil {
				return err
			}
			rows := [][]string{{"TABLE", "ROWS"}}
			for _, table := range mark.Snapshot.Tables {
				rows = append(rows, []string{table.Table.String(), formatCount(table.Rows)})
			}
			fmt.Fprintf(a.stdout, "Snapshot at %s:\n", mark.To)
			return printTable(a.stdout, rows)
		},
	}
	where.locate(command)
	command.Flags().Var(&tables, "tables", "replace these `tables` for every consumer; * and ? are wildcards")
	command.Flags().Var(&exclude, "exclude", "leave out these `tables`")
	command.Flags().Var(&where.brokers, "brokers", overrideBrokers)
	where.secure(command.Flags())
	return command
}
