package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle"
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
		Short: "Show a namespace's producer, slot, backfills, tables and consumers",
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
				statusInFlags(&status)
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

// A page shows only so many of each; JSON has them all.
const (
	shownBackfills = 10
	shownTables    = 100
)

func printStatus(w io.Writer, s admin.Status) error {
	if err := printTable(w, summaryRows(s)); err != nil {
		return err
	}
	var consumers, stalled, leftOut [][]string
	for _, c := range s.Consumers {
		behind := formatSeconds(c.LagSeconds)
		if c.Expired {
			behind = "EXPIRED"
		} else if c.Damage != "" {
			behind = "DAMAGED"
		}
		consumers = append(consumers, []string{c.Name, c.Kind, yesOrNo(c.Running), c.LSN.String(), formatBytes(c.LagBytes), behind})
	}
	for _, t := range s.Stalled {
		stalled = append(stalled, []string{t.String(), t.Reason})
	}
	for _, t := range s.LeftOut {
		leftOut = append(leftOut, []string{t.String(), t.Reason})
	}
	err := printSection(w, consumers, len(consumers), "CONSUMER", "KIND", "RUNNING", "LSN", "LAG", "BEHIND")
	printTroubles(w, s.Consumers)
	return cmp.Or(err,
		printSection(w, stalled, shownBackfills, "STALLED", "WHY"),
		printSection(w, backfillRows(s.Backfills), shownBackfills, "BACKFILL", "CAUSE", "PROGRESS"),
		printSection(w, tableRows(s.Tables), shownTables, "TABLE", "TOPIC", "PARTITIONS", "RECORDS", "LSN"),
		printSection(w, leftOut, shownTables, "LEFT OUT", "WHY"))
}

// printSection prints nothing without rows.
func printSection(w io.Writer, rows [][]string, shown int, headings ...string) error {
	if len(rows) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	err := printTable(w, append([][]string{headings}, rows[:min(shown, len(rows))]...))
	if len(rows) > shown {
		fmt.Fprintf(w, "and %s more, which --json lists\n", formatCount(int64(len(rows)-shown)))
	}
	return err
}

func summaryRows(s admin.Status) [][]string {
	producer := "NOT RUNNING"
	if s.Producer != nil {
		producer = fmt.Sprintf("%s, up %s", describeProducer(s.Producer), formatDuration(time.Since(s.Producer.Since)))
	}
	published := "up to " + s.Head.String()
	if !s.Seeded {
		published = "nothing yet: the first snapshot is not complete"
	} else if s.Seeding {
		published += ", and no more until the reseeding is complete"
	}
	rows := [][]string{
		{"namespace", fmt.Sprintf("%s (database %s)", s.Namespace, s.Source.Database)},
		{"producer", producer},
		{"published", fmt.Sprintf("%s, last mark %s ago", published, formatDuration(time.Since(s.HeadTime)))},
	}
	if s.DDL {
		rows = append(rows, []string{"ddl", "carried: the schema, and every migration"})
	}
	if s.Seeded || s.Seeding {
		rows = append(rows, []string{"slot", describeSlot(s.Slot)})
	}
	if s.SnapshotExpired && !s.Seeding {
		rows = append(rows, []string{"snapshot", "expired: run `unbottle snapshot` before starting a new consumer"})
	}
	if len(s.Backfills) > 0 {
		read := len(s.Backfills) - len(unread(s.Backfills))
		rows = append(rows, []string{"backfills", fmt.Sprintf("%s of %s tables read; %s",
			formatCount(int64(read)), formatCount(int64(len(s.Backfills))), describeProgress(s.BackfillTotal))})
	}
	if len(s.Joining) > 0 && !s.Seeding {
		rows = append(rows, []string{"joining", nameSome(s.Joining)})
	}
	return rows
}

func nameSome(tables []unbottle.TableName) string {
	const shown = 5
	var names []string
	for _, table := range tables[:min(shown, len(tables))] {
		names = append(names, table.String())
	}
	if len(tables) > shown {
		names = append(names, "and "+formatCount(int64(len(tables)-shown))+" more")
	}
	return strings.Join(names, ", ")
}

func unread(backfills []admin.BackfillStatus) []admin.BackfillStatus {
	return slices.DeleteFunc(slices.Clone(backfills), func(b admin.BackfillStatus) bool { return b.Read })
}

// backfillRows has those that move first, and then the largest.
func backfillRows(backfills []admin.BackfillStatus) (rows [][]string) {
	backfills = unread(backfills)
	slices.SortStableFunc(backfills, func(a, b admin.BackfillStatus) int {
		return cmp.Or(cmp.Compare(b.RowsPerSecond, a.RowsPerSecond), cmp.Compare(b.RowsLeft, a.RowsLeft))
	})
	for _, b := range backfills {
		rows = append(rows, []string{b.String(), b.Cause, describeProgress(b.Progress)})
	}
	return rows
}

func describeProgress(p admin.Progress) string {
	shown := progress{done: p.Rows}
	if p.RowsLeft > 0 {
		shown.total = p.Rows + p.RowsLeft
	}
	return shown.figures(p.RowsPerSecond)
}

// tableRows has the stale ones first.
func tableRows(tables []admin.TableStatus) [][]string {
	var stale, others [][]string
	for _, t := range tables {
		row := []string{t.String(), t.Topic, strconv.Itoa(int(t.Partitions)), formatCount(t.TopicRecords)}
		if t.Stale {
			stale = append(stale, append(row, "STALE, awaiting a snapshot"))
		} else {
			others = append(others, append(row, t.LSN.String()))
		}
	}
	return append(stale, others...)
}

func printTroubles(w io.Writer, consumers []admin.ConsumerStatus) {
	for _, c := range consumers {
		if c.Waiting != "" {
			fmt.Fprintf(w, "%s WAITS for %s\n", printable(c.Name), printable(c.Waiting))
		}
		if c.Damage != "" {
			fmt.Fprintf(w, "%s is DAMAGED: %s\n", printable(c.Name), printable(c.Damage))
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
