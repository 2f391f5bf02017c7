package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// eventFlags are those by which tail reads a namespace as events.
type eventFlags struct {
	messages                              list
	changesOnly, messagesOnly, acceptGaps bool
}

func (f *eventFlags) add(flags *pflag.FlagSet) {
	f.addMessages(flags)
	flags.BoolVar(&f.changesOnly, "changes-only", false, "print each logged change once and no snapshot, by default from the namespace's beginning")
	flags.BoolVar(&f.messagesOnly, "messages-only", false, "as --changes-only, but with no table")
}

// addMessages adds those that relay has too.
func (f *eventFlags) addMessages(flags *pflag.FlagSet) {
	flags.Var(&f.messages, "messages", "include the logical messages with these `prefixes`")
	flags.BoolVar(&f.acceptGaps, "accept-gaps", false, "where changes or messages may be missing, log that and go on")
}

func (f *eventFlags) configure(cfg *consumer.Config, from string) error {
	switch {
	case f.messagesOnly && (len(f.messages) == 0 || len(cfg.Tables)+len(cfg.Exclude) > 0):
		return usagef("--messages-only needs --messages, and goes with neither --tables nor --exclude")
	case (f.changesOnly || f.messagesOnly) && from == freshSnapshot:
		return usagef("--changes-only and --messages-only print no snapshot: choose another --from")
	case !f.changesOnly && len(f.messages) == 0:
		if f.acceptGaps {
			return usagef("--accept-gaps needs --changes-only or --messages")
		}
		return nil
	}
	cfg.Messages, cfg.ChangesOnly, cfg.MessagesOnly = f.messages, f.changesOnly, f.messagesOnly
	cfg.SchemaChanges = cfg.SchemaChanges && !f.messagesOnly
	cfg.OnGap = func(_ context.Context, gap *unbottle.GapError) error {
		if !f.acceptGaps {
			return gap
		}
		cfg.Logger.Warn("going on past a gap", "tables", texts(gap.Tables), "all_tables", gap.AllTables, "prefixes", gap.Prefixes, "from", gap.From, "to", gap.To, "reason", gap.Reason)
		return nil
	}
	return nil
}
