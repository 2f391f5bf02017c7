package cli

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/retry"
)

func (a *app) statusCommand() *cobra.Command {
	var (
		where         cluster
		source        string
		targets       []string
		watch, asJSON bool
	)
	command := &cobra.Command{
		Use:   "status",
		Short: "Show a namespace's producer, slot, tables and consumers",
		Example: `  unbottle status --registry zk://zk1:2181 --namespace shop
  unbottle status ... --source postgres://db1/shop --target postgres://db2/shop --watch`,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			namespace, err := where.open(ctx, a.log)
			if err != nil {
				return err
			}
			defer namespace.Close()
			show := func() error {
				status, err := namespace.Status(ctx, source, targets)
				if err != nil {
					return err
				}
				if asJSON {
					return retry.Permanent(a.printJSON(status))
				}
				var page strings.Builder
				if err := printStatus(&page, status); err != nil {
					return err
				}
				text := page.String()
				if size := terminalSize(a.stdout); watch && size != nil {
					width, height := size()
					text = overwrite(text, width, height)
				} else if watch {
					text += "\n"
				}
				_, err = io.WriteString(a.stdout, text)
				return retry.Permanent(err)
			}
			if !watch {
				return show()
			}
			return untilStopped(ctx, a.repeat(ctx, show))
		},
	}
	flags := command.Flags()
	where.locate(command)
	flags.StringVar(&source, "source", "", "also show the slot in this database, given as a libpq `URL`")
	flags.StringArrayVar(&targets, "target", nil, "also show the sinks in this database, given as a libpq `URL`; may be repeated")
	flags.BoolVar(&watch, "watch", false, "show it again every second")
	flags.BoolVar(&asJSON, "json", false, "print JSON, a line each time")
	flags.Var(&where.brokers, "brokers", overrideBrokers)
	where.secure(flags)
	return command
}

func (a *app) repeat(ctx context.Context, show func() error) error {
	for {
		if err := retry.Forever(ctx, a.log, "reading the status", show); err != nil {
			return err
		}
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

func printStatus(w io.Writer, s admin.Status) error {
	producer := "NOT RUNNING"
	if s.Producer != nil {
		producer = fmt.Sprintf("%s, up %s", describeProducer(s.Producer), formatDuration(time.Since(s.Producer.Since)))
	}
	published := fmt.Sprintf("up to %s, last mark %s ago", s.Head, formatDuration(time.Since(s.HeadTime)))
	if !s.Seeded {
		published = "nothing yet: the first snapshot is not complete"
	}
	sections := [][][]string{{
		{"namespace", fmt.Sprintf("%s (database %s)", s.Namespace, s.Source.Database)},
		{"producer", producer},
		{"published", published},
	}, {
		{"CONSUMER", "KIND", "RUNNING", "LSN", "LAG", "BEHIND"},
	}, {
		{"TABLE", "TOPIC", "PARTITIONS", "RECORDS", "LSN"},
	}, {
		{"LEFT OUT", "WHY"},
	}}
	if s.Seeded {
		sections[0] = append(sections[0], []string{"slot", describeSlot(s.Slot)})
	}
	if s.SnapshotExpired {
		sections[0] = append(sections[0], []string{"snapshot", "expired: run `unbottle snapshot` before starting a new consumer"})
	}
	for _, c := range s.Consumers {
		behind := formatDuration(time.Duration(c.LagSeconds * float64(time.Second)))
		if c.Expired {
			behind = "EXPIRED"
		}
		sections[1] = append(sections[1], []string{c.Name, c.Kind, yesOrNo(c.Running), c.LSN.String(), formatBytes(c.LagBytes), behind})
	}
	for _, t := range s.Tables {
		position := t.LSN.String()
		if t.Stale {
			position = "STALE, awaiting a snapshot"
		}
		sections[2] = append(sections[2], []string{t.String(), t.Topic, strconv.Itoa(int(t.Partitions)), formatCount(t.TopicRecords), position})
	}
	for _, t := range s.LeftOut {
		sections[3] = append(sections[3], []string{t.String(), t.Reason})
	}
	for i, rows := range sections {
		if len(rows) == 1 {
			continue
		}
		if i > 0 {
			fmt.Fprintln(w)
		}
		if err := printTable(w, rows); err != nil {
			return err
		}
		if i == 1 {
			printWaits(w, s.Consumers)
		}
	}
	return nil
}

func printWaits(w io.Writer, consumers []admin.ConsumerStatus) {
	for _, c := range consumers {
		if c.Waiting != "" {
			fmt.Fprintf(w, "%s WAITS for %s\n", printable(c.Name), printable(c.Waiting))
		}
	}
}

func describeSlot(s *admin.SlotStatus) string {
	switch {
	case s == nil:
		return "pass --source to see the WAL that it retains"
	case s.Lost:
		return s.Name + " is LOST: run `unbottle produce --reseed`"
	}
	limit := "no limit"
	if s.SpareBytes != nil {
		limit = formatBytes(*s.SpareBytes) + " short of its limit"
	}
	return fmt.Sprintf("retains %s of WAL (%s), %s unpublished", formatBytes(s.RetainedBytes), limit, formatBytes(s.LagBytes))
}
