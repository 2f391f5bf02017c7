// Package verify compares the tables of two databases, in bounded memory.
//
// Each side is read in one snapshot, and values are compared as the text that
// Postgres prints under pinned settings, so types need no equality or order.
// Both servers first sum their rows' hashes into buckets. Only the rows of
// buckets that disagree are sorted and sent.
//
// It writes nothing. Until it returns, it holds the lock of a SELECT on every
// table, which keeps TRUNCATE and ALTER TABLE waiting.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// DefaultWait is the default of Options.Wait.
const DefaultWait = time.Minute

// attempts bounds the tries at an opening that a migration can spoil.
const attempts = 4

// Options says what to compare.
type Options struct {
	Source, Target string
	// Tables, Exclude and Publication choose tables as they do for a producer.
	Tables, Exclude []string
	Publication     string
	// Hiding has the producer's patterns, by the names that the columns have now.
	Hiding hidden.Rules
	// Names gives the tables' names in the target.
	Names namemap.Map

	// Schema compares the whole schemas too, whichever tables are chosen. Ready implies it,
	// and adds the checks of a cut-over.
	Schema, Ready bool

	// Sink names the running sink that feeds the target. It is paused for a moment,
	// so that both sides are read at the same point of the stream. The default is
	// the target's running sink, if it has just one.
	Sink string
	// Wait is how long the sink may take to reach that point. After that, or if
	// there can be no such point, both sides are read as they are, with a warning.
	Wait time.Duration

	Logger *slog.Logger
	// OnProgress, if set, is called now and then, one call at a time.
	OnProgress func(Progress)
}

// Progress is how far a comparison has come.
type Progress struct {
	// Rows have been read from the source. EstimatedRows is the planner's guess at
	// their end, or zero.
	Rows, EstimatedRows int64
	// Searching is set while the rows that differ are sought in a table.
	Searching *TableReport
}

// Run compares the databases. That they differ is no error: see Report.Passed.
func Run(ctx context.Context, o Options) (*Report, error) {
	selection, err := pgcatalog.ParseSelection(o.Tables, o.Exclude)
	if err != nil {
		return nil, err
	}
	o.Wait, o.Logger = cmp.Or(o.Wait, DefaultWait), cmp.Or(o.Logger, slog.Default())
	c := &comparison{Options: o, selection: selection}
	defer c.close()
	open := c.open
	if o.Schema || o.Ready {
		open = c.openWithSchemas
	}
	if err := open(ctx); err != nil {
		return nil, err
	}
	if c.source.database == c.target.database {
		c.Logger.Warn("the source and the target are one database, so this proves nothing: check the URLs")
	}
	if len(c.unlogged) > 0 {
		c.Logger.Warn("unlogged tables cannot be published, and are not compared", "tables", c.unlogged)
	}
	return c.compare(ctx)
}

// comparison is one run.
type comparison struct {
	Options
	selection pgcatalog.Selection

	source, target *side
	tables         []*table
	unlogged       []string
	report         Report
	progress       Progress
}

// open leaves both sides in their snapshots, with the tables chosen and locked.
func (c *comparison) open(ctx context.Context) error {
	err := c.openAligned(ctx)
	if reason, ok := errors.AsType[unaligned](err); ok {
		c.report.Unaligned = reason.Error()
		c.Logger.Warn("cannot read both sides at one point of the stream, so changes on their way will show as differences",
			"reason", reason)
	} else if !errors.Is(err, errNoSink) {
		return err
	}
	return c.attempt(func() error {
		if err := c.openSource(ctx, nil); err != nil {
			return err
		}
		return c.openTarget(ctx)
	})
}

// attempt calls open again if a migration got in its way.
func (c *comparison) attempt(open func() error) error {
	for tries := 1; ; tries++ {
		c.close()
		err := open()
		if !outrun(err) || tries == attempts {
			return err
		}
		c.Logger.Info("taking new snapshots", "reason", err)
	}
}

func (c *comparison) close() {
	c.source.close()
	c.target.close()
	c.source, c.target = nil, nil
}

func (c *comparison) compare(ctx context.Context) (*Report, error) {
	c.report.Equal = true
	for _, t := range c.tables {
		c.progress.EstimatedRows += t.published.EstimatedRows()
	}
	c.advance(0)
	for _, t := range c.tables {
		result, err := c.compareTable(ctx, t)
		if err != nil {
			return nil, fmt.Errorf("compare %s: %w", t.name, err)
		}
		c.report.Tables, c.report.Equal = append(c.report.Tables, result), c.report.Equal && result.Equal
	}
	if !c.report.Equal {
		c.explainLoading(ctx)
	}
	if schema := c.report.Schema; schema != nil && !schema.Equal {
		c.report.Equal = false
	}
	if c.Ready {
		if err := c.checkCutOver(ctx); err != nil {
			return nil, err
		}
	}
	return &c.report, nil
}

func (c *comparison) compareTable(ctx context.Context, t *table) (TableReport, error) {
	result := TableReport{Table: t.name.String(), MissingTable: t.target == nil, MissingColumns: t.missingColumns, ExtraColumns: t.extraColumns}
	if t.mapped != t.name {
		result.Target = t.mapped.String()
	}
	if result.MissingTable {
		return result, nil
	}
	var err error
	if result.Currencies, err = c.compareMoney(ctx, t); err != nil {
		return result, err
	}
	source, target, err := c.digests(ctx, t)
	if err != nil {
		return result, err
	}
	result.SourceRows, result.TargetRows = source.rows(), target.rows()
	buckets := source.disagreements(target)
	result.Equal = len(buckets) == 0 && len(t.missingColumns) == 0 && result.Currencies == ""
	if len(buckets) > 0 {
		c.progress.Searching = new(result)
		c.advance(0)
		err = c.merge(ctx, t, buckets, &result)
		c.progress.Searching = nil
		c.advance(0)
	}
	return result, err
}

func (c *comparison) advance(rows int64) {
	c.progress.Rows += rows
	if c.OnProgress != nil {
		c.OnProgress(c.progress)
	}
}
