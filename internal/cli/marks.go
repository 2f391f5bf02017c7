package cli

import "github.com/spf13/cobra"

func (a *app) marksCommand() *cobra.Command {
	var where cluster
	var offset, count int64
	command := &cobra.Command{
		Use:   "marks",
		Short: "Print a namespace's marks as JSON",
		Long: `Marks say at which offsets the records of each range of commits are. They are
stored partly in binary, and this prints each as a line of JSON. Records that do
not count as marks are left out.`,
		Example: `  unbottle marks --registry zk://zk1:2181 --namespace shop
  unbottle marks ... --offset 4200 --count 1`,
		RunE: func(command *cobra.Command, _ []string) error {
			if count < 1 {
				return usagef("--count must be at least 1")
			}
			namespace, err := where.open(command.Context(), a.log)
			if err != nil {
				return err
			}
			defer namespace.Close()
			for mark, err := range namespace.Marks(command.Context(), offset, count) {
				if err == nil {
					err = a.printJSON(mark)
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
	where.locate(command)
	command.Flags().Int64Var(&offset, "offset", -1, "start at this `offset`, or at the oldest that is kept; -1 reads the newest")
	command.Flags().Int64Var(&count, "count", 10, "`number` of records to read")
	command.Flags().Var(&where.brokers, "brokers", overrideBrokers)
	where.secure(command.Flags())
	return command
}
