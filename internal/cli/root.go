// Package cli is the unbottle command, with a file for each of its commands.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is set when a release is built. Otherwise the module's is used.
var version string

// app is what every command shares.
type app struct {
	stdout io.Writer
	stderr *screen
	log    *slog.Logger

	logFormat string
	logLevel  slog.Level
	// started is set once the command line has been accepted.
	started bool
	// alone is set if the command has its process to itself, and may tune the runtime.
	alone bool
}

// Main is Run for the process's own command line.
func Main(ctx context.Context) int {
	return (&app{stdout: os.Stdout, stderr: newScreen(os.Stderr), alone: true}).run(ctx, os.Args[1:])
}

// Run runs a command line until it is done or ctx ends, and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return (&app{stdout: stdout, stderr: newScreen(stderr)}).run(ctx, args)
}

func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	defer addCPUProfile(root)()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	command, err := root.ExecuteContextC(ctx)
	return a.exit(ctx, command, err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "unbottle",
		Short: "Postgres change capture through Kafka, in whole transactions",
		Long: `unbottle publishes a Postgres database to Kafka, and puts its transactions
together again on the other side: each one whole, in commit order.

Every flag can also be set as UNBOTTLE_<FLAG>, or read from the file that
UNBOTTLE_<FLAG>_FILE names, which is the place for secrets.

` + exitCodesHelp,
		Example: `  unbottle demo
  unbottle produce --registry zk://zk1:2181 --namespace shop --brokers kafka1:9092 --source postgres://db1/shop
  unbottle apply   --registry zk://zk1:2181 --namespace shop --target postgres://db2/shop --evolve`,
		Version:           buildVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return a.prepare(command) },
	}
	root.PersistentFlags().StringVar(&a.logFormat, "log-format", "text", "`format` of the log on standard error: text or json")
	root.PersistentFlags().TextVar(&a.logLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	addGroup(root, "Run:", a.produceCommand(), a.applyCommand(), a.relayCommand(), a.tailCommand())
	addGroup(root, "Look:", a.namespacesCommand(), a.statusCommand(), a.doctorCommand(), a.verifyCommand(), a.marksCommand())
	addGroup(root, "Look after:", a.snapshotCommand(), a.positionCommand(), a.sequencesCommand(), a.pruneCommand(), a.dropCommand())
	addGroup(root, "Try out:", a.demoCommand(), a.devCommand())
	completeChoices(root)
	root.SetVersionTemplate("unbottle {{.Version}}\n")
	width := 0
	if size := terminalSize(a.stdout); size != nil {
		width, _ = size()
	}
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", fmt.Sprintf(".FlagUsagesWrapped %d ", width)))
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	root.AddCommand(commands...)
	for _, command := range commands {
		command.GroupID, command.Args, command.ValidArgsFunction = title, noArguments, cobra.NoFileCompletions
		command.Flags().SortFlags = false
		completeChoices(command)
	}
}

// noArguments does not repeat the argument, which is often a URL with a password.
func noArguments(command *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags, each with one value: write lists with commas, and quote what has spaces", command.Name())
	}
	return nil
}

func (a *app) prepare(command *cobra.Command) error {
	if err := readEnvironment(command.Flags()); err != nil {
		return err
	}
	if err := command.ValidateRequiredFlags(); err != nil {
		return err
	}
	if err := cmp.Or(command.ValidateFlagGroups(), refuseEmpty(command.Flags())); err != nil {
		return err
	}
	switch options := (&slog.HandlerOptions{Level: a.logLevel, ReplaceAttr: attrInFlags}); a.logFormat {
	case "text":
		if a.log = slog.New(slog.NewTextHandler(a.stderr, options)); a.stderr.size != nil {
			a.log = slog.New(newTerminalHandler(a.stderr, a.logLevel))
		}
	case "json":
		a.log, a.stderr.size = slog.New(slog.NewJSONHandler(a.stderr, options)), nil
	default:
		return fmt.Errorf("%q is not a log format: choose text or json", a.logFormat)
	}
	a.started = true
	return nil
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// printJSON prints a value as one line.
func (a *app) printJSON(value any) error { return json.NewEncoder(a.stdout).Encode(value) }
