package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/postgres/sequences"
)

func (a *app) sequencesCommand() *cobra.Command {
	var (
		given   databases
		options sequences.Options
		mapped  mapping
		asJSON  bool
	)
	command := &cobra.Command{
		Use:   "sequences",
		Short: "Copy the values of sequences, for a cut-over",
		Long: `The stream carries sequences only with --ddl, and then a moment late. Run this
once writes to the source have stopped, and before they start on the target.

A serial or identity column's sequence is matched by its column, and any other by
its name. If one is missing, out of range or not permitted, none is set. If the
target fails midway, those that its role owns are rolled back, and any others
that were set are named.`,
		Example: `  unbottle sequences --source postgres://db1/shop --target postgres://db2/shop --dry-run
  unbottle sequences ... --margin 1000`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := given.check(); err != nil {
				return err
			}
			if options.Margin < 0 {
				return usagef("--margin must be zero or more")
			}
			options.Source, options.Target, options.Exclude = given.source, given.target, given.exclude
			var err error
			if options.Names, err = mapped.parse(false); err != nil {
				return err
			}
			moves, err := sequences.Copy(command.Context(), options)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(moves)
			case len(moves) == 0:
				_, err = fmt.Fprintln(a.stdout, "There is no sequence to copy.")
				return err
			}
			rows := [][]string{{"SEQUENCE", "WAS", "NOW", "NOTE"}}
			if options.DryRun {
				rows[0][1], rows[0][2] = "IS", "WOULD BE"
			}
			for _, move := range moves {
				rows = append(rows, []string{move.Target.String(), move.From.String(), move.To.String(), describeMove(move)})
			}
			return printTable(a.stdout, rows)
		},
	}
	flags := command.Flags()
	given.add(command)
	flags.Var(&given.exclude, "exclude", "leave out these `sequences` of the source; * and ? are wildcards")
	mapped.add(flags)
	flags.Int64Var(&options.Margin, "margin", 0, "skip this `number` of further values in each, in case the source still hands some out")
	flags.BoolVar(&options.Rewind, "rewind", false, "also set sequences that the target has used further than the source")
	flags.BoolVar(&options.DryRun, "dry-run", false, "check and show, but set nothing")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func describeMove(move sequences.Move) string {
	switch {
	case move.Ahead:
		return "ahead of the source, so left alone; --rewind sets it back"
	case move.Source != move.Target:
		return "from " + move.Source.String()
	}
	return ""
}
