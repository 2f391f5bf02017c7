package cli

import (
	"bufio"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// freshSnapshot is the value of --from that has the producer take a snapshot first.
const freshSnapshot = "fresh-snapshot"

func (a *app) tailCommand() *cobra.Command {
	var (
		source subscription
		from   string
		until  lsnFlag
		asJSON bool
		format string
		parts  partLimit
		events eventFlags
	)
	command := &cobra.Command{
		Use:   "tail",
		Short: "Print a namespace's transactions",
		Long: `Prints whole transactions in commit order, starting with the newest snapshot.
Values are as Postgres prints them. Columns that a change does not carry are
left out. If the namespace carries DDL, each statement is printed in its place.`,
		Example: `  unbottle tail --registry zk://zk1:2181 --namespace shop --from now
  unbottle tail ... --tables orders,items --from 15m --json`,
		RunE: func(command *cobra.Command, _ []string) error {
			cfg, err := source.consumerConfig(a)
			if err != nil {
				return err
			}
			if cfg.Start, err = parseStart(from, time.Now()); err != nil {
				return err
			}
			cfg.SchemaChanges = true
			if err := events.configure(&cfg, from); err != nil {
				return err
			}
			write := writeText
			switch {
			case format == transactionsFormat && !asJSON:
				if err := parts.check(); err != nil {
					return err
				}
				write = writeParts(parts.bytes)
			case format != "text":
				return usagef("--format takes text or transactions, and does not go with --json")
			case asJSON:
				write = writeJSON
			}
			if err = a.tail(command.Context(), cfg, until.LSN, write); until.LSN != 0 {
				return err
			}
			return untilStopped(command.Context(), err)
		},
	}
	flags := command.Flags()
	source.locate(command)
	flags.StringVar(&from, "from", "snapshot", "where to `start`: snapshot, fresh-snapshot, now, a position, an RFC 3339 time, or an age such as 15m")
	flags.Var(&until, "until", "exit once the snapshot and all commits before this LSN are printed")
	flags.BoolVar(&asJSON, "json", false, "print each transaction as one line of JSON")
	flags.StringVar(&format, "format", "text", "`format` to print: text, or transactions for the relay's JSON, a line for each part")
	parts.add(flags)
	events.add(flags)
	source.add(command)
	return command
}

func parseStart(text string, now time.Time) (consumer.Start, error) {
	var age duration
	switch text = strings.TrimSpace(text); {
	case text == "snapshot":
		return consumer.FromSnapshot(), nil
	case text == freshSnapshot:
		return consumer.FromFreshSnapshot(), nil
	case text == "now":
		return consumer.FromNow(), nil
	case age.Set(text) == nil:
		return consumer.FromTime(now.Add(-time.Duration(age))), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return consumer.FromTime(at), nil
	}
	position, err := unbottle.ParsePosition(text)
	if err != nil {
		return consumer.Start{}, usagef("--from takes snapshot, fresh-snapshot, now, a time such as 2006-01-02T15:04:05Z, an age such as 15m, or a position: %w", err)
	}
	return consumer.FromPosition(position), nil
}

func (a *app) tail(ctx context.Context, cfg consumer.Config, until unbottle.LSN, write func(*bufio.Writer, *unbottle.Transaction) error) error {
	c, err := consumer.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	out, stale := bufio.NewWriterSize(a.stdout, 64<<10), false
	// A start within the stream comes first as an Idle transaction, which tells what is awaited there.
	for txn, err := range c.Follow(ctx, unbottle.Position{}) {
		if err != nil {
			return err
		}
		// Stale and joining tables are whole only after their snapshot, which may lie past until.
		if until != 0 && txn.XID != 0 && txn.LSN >= until && !stale {
			return nil
		}
		if !txn.Idle {
			if err := write(out, txn); err != nil {
				return err
			}
			if err := out.Flush(); err != nil {
				return err
			}
		}
		if stale = len(txn.Stale)+len(txn.Joining) > 0; until != 0 && txn.Position.LSN() >= until && !stale {
			return nil
		}
	}
	return ctx.Err()
}
