package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/suggest"
)

// positioner is the position command.
type positioner struct {
	subscription
	target, name, set string
	skip              lsnFlag
	release           list
	reset, asJSON     bool
}

func (a *app) positionCommand() *cobra.Command {
	var p positioner
	command := &cobra.Command{
		Use:   "position",
		Short: "Show or move a sink's position, or release its tables",
		Long: `Shows where a sink stands, whether it is "unbottle apply" or a program that calls
pgsink.Run. A sink that is running notices a move within a second.

--skip takes the LSN from the error that stopped the sink, and skips that
transaction only if it is the next one. Its changes never reach the target.

After --reset, apply needs --replace to overwrite the rows that it wrote before.

A mirror owns its tables, and other sinks are refused. --release gives some up and
leaves their rows. Stop the sink first.`,
		Example: `  unbottle position --namespace shop --target postgres://db2/shop
  unbottle position ... --registry zk://zk1:2181 --sink ledger --skip 16/B374D848`,
		RunE: func(command *cobra.Command, _ []string) error { return p.run(command.Context(), a) },
	}
	flags := command.Flags()
	p.registryFlag(flags)
	p.namespaceFlag(flags)
	flags.StringVar(&p.target, "target", "", "the database that the sink writes to, as a libpq `URL` or keyword string")
	requireFlags(command, "target")
	flags.StringVar(&p.name, "sink", "", "the sink's `name` (default: the namespace)")
	flags.Var(&p.skip, "skip", "skip the next transaction, which must have this commit LSN")
	flags.StringVar(&p.set, "set", "", "move to this `position`")
	flags.BoolVar(&p.reset, "reset", false, "forget the position, so that the sink starts again from the newest snapshot")
	flags.Var(&p.release, "release", "give up these `tables`, so that another sink may mirror them")
	command.MarkFlagsOneRequired("namespace", "sink")
	command.MarkFlagsMutuallyExclusive("skip", "set", "reset", "release")
	flags.BoolVar(&p.asJSON, "json", false, "print JSON")
	p.add(command)
	return command
}

func (p *positioner) run(ctx context.Context, a *app) error {
	to, err := unbottle.ParsePosition(p.set)
	if err != nil {
		return usageError{err}
	}
	if p.skip.LSN != 0 && (p.registry == "" || p.namespace == "") {
		return usagef("--skip reads the transaction from Kafka, so it needs --registry and --namespace")
	}
	release, err := p.release.tableNames()
	if err != nil {
		return err
	}
	sink, err := p.read(ctx)
	if err == nil && len(release) > 0 {
		if err = sinkstate.Release(ctx, p.target, sink.Name, release); err == nil {
			a.log.Info("released tables", "sink", sink.Name, "tables", p.release.String())
			sink, err = p.read(ctx)
		}
	}
	if err == nil && p.skip.LSN != 0 {
		to, err = p.after(ctx, a, sink.Position)
	}
	if err == nil && (p.reset || !to.IsZero()) {
		if err = sinkstate.Move(ctx, p.target, sink.Name, sink.Position, to); err == nil {
			a.log.Info("moved the sink", "sink", sink.Name, "from", sink.Position, "to", to)
			sink, err = p.read(ctx)
		}
	}
	if err != nil {
		return err
	}
	if p.asJSON {
		return a.printJSON(struct {
			Sink      string               `json:"sink"`
			Position  unbottle.Position    `json:"position"`
			LSN       unbottle.LSN         `json:"lsn"`
			UpdatedAt time.Time            `json:"updated_at"`
			Running   bool                 `json:"running"`
			Tables    []unbottle.TableName `json:"tables,omitempty"`
		}{sink.Name, sink.Position, sink.Position.LSN(), sink.UpdatedAt, sink.Running, sink.Tables})
	}
	var owned []string
	for _, table := range sink.Tables {
		owned = append(owned, table.String())
	}
	return printTable(a.stdout, [][]string{
		{"sink", sink.Name},
		{"running", yesOrNo(sink.Running)},
		{"position", cmp.Or(sink.Position.String(), "none")},
		{"lsn", sink.Position.LSN().String()},
		{"updated", formatDuration(time.Since(sink.UpdatedAt)) + " ago"},
		{"owns", cmp.Or(strings.Join(owned, ","), "no table")},
	})
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func (p *positioner) read(ctx context.Context) (sinkstate.Sink, error) {
	name := cmp.Or(p.name, p.namespace)
	sinks, err := sinkstate.List(ctx, p.target)
	if err != nil {
		return sinkstate.Sink{}, err
	}
	if len(sinks) == 0 {
		return sinkstate.Sink{}, errors.New("no sink has run in this database: check --target")
	}
	var names []string
	for _, sink := range sinks {
		names = append(names, sink.Name)
	}
	if i := slices.Index(names, name); i >= 0 {
		return sinks[i], nil
	}
	return sinkstate.Sink{}, fmt.Errorf("the target has no sink %q, only %q: name one with --sink%s", name, names, suggest.Near(name, names))
}

// after returns the position that follows the transaction to skip.
func (p *positioner) after(ctx context.Context, a *app, from unbottle.Position) (to unbottle.Position, err error) {
	cfg, err := p.consumerConfig(a)
	if err != nil {
		return to, err
	}
	if !from.IsZero() && from.LSN() > p.skip.LSN {
		return to, fmt.Errorf("the sink is at %s, already past %s: there is nothing to skip", from.LSN(), p.skip.LSN)
	}
	const timeout = time.Minute
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cfg.SchemaChanges = true // or it would stop before a migration
	c, err := consumer.Open(ctx, cfg)
	if err != nil {
		return to, err
	}
	defer c.Close()
	for txn, err := range c.Follow(ctx, from) {
		switch {
		case errors.Is(err, unbottle.ErrPositionMismatch):
			return to, fmt.Errorf("%w; give the same --namespace and --tables (and any --exclude) as the sink has", err)
		case errors.Is(err, context.DeadlineExceeded):
		case err != nil:
			return to, err
		case txn.Idle && txn.Position.LSN() <= p.skip.LSN:
			continue
		case txn.Idle:
		case txn.XID == 0:
			return to, fmt.Errorf("a snapshot at %s comes next, and skipping it would lose whole tables: fix what stops the sink", txn.LSN)
		case txn.LSN != p.skip.LSN:
			return to, fmt.Errorf("the next transaction is %d at %s, not at %s: nothing was skipped", txn.XID, txn.LSN, p.skip.LSN)
		default:
			for _, change := range txn.SchemaChanges {
				a.log.Warn("this schema change is skipped too: make it in the target by hand", "command", change.Command, "statement", change.Statement)
			}
			return txn.Position, nil
		}
		break
	}
	return to, fmt.Errorf("no transaction at %s comes next: nothing was skipped", p.skip.LSN)
}
