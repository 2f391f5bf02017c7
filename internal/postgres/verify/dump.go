package verify

// Dumping both schemas, and noticing DDL that came after the snapshots.

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
)

// openWithSchemas is open, and then compares the schemas. pg_dump reads the catalog as it is
// by then, so a difference counts only if neither catalog has changed since its snapshot.
func (c *comparison) openWithSchemas(ctx context.Context) error {
	for tries := 1; ; tries++ {
		if err := c.open(ctx); err != nil {
			return err
		}
		err := c.compareSchemas(ctx)
		if raced := outrun(err) || err == nil && c.report.Schema.Raced; !raced || tries == attempts {
			return err
		}
		c.Logger.Info("taking new snapshots", "reason", "DDL came while the schemas were being read")
		c.close()
		c.report = Report{}
	}
}

func (c *comparison) compareSchemas(ctx context.Context) error {
	ours, theirs := pgdial.MajorVersion(c.source.conn.PgConn()), pgdial.MajorVersion(c.target.conn.PgConn())
	program, err := pgdump.Find(ctx, max(ours, theirs)) // one for both, since versions print differently
	if err != nil {
		return err
	}
	var source, target dump
	var both sync.WaitGroup
	both.Go(func() { source = c.source.dump(ctx, program, c.Source) })
	target = c.target.dump(ctx, program, c.Target)
	both.Wait()
	if err := cmp.Or(source.err, target.err); err != nil {
		return err
	}
	report := compareDumps(source.entries, target.entries)
	report.Raced = !report.Equal && (source.raced || target.raced)
	if c.report.Schema = report; !report.Equal && ours != theirs {
		c.Logger.Warn("different major versions may print an equal definition differently", "source", ours, "target", theirs)
	}
	return nil
}

type dump struct {
	entries []pgdump.Entry
	raced   bool
	err     error
}

func (s *side) dump(ctx context.Context, program pgdump.Program, url string) (d dump) {
	entries, failure := program.Schema(ctx, s.role, url, "unbottle pg_dump")
	d.entries = entries
	switch d.raced, d.err = s.catalogChanged(ctx, url); {
	case d.err != nil || failure == nil:
	case strings.Contains(failure.Error(), "permission denied"):
		d.err = fmt.Errorf("%w; pg_dump needs every table: grant pg_read_all_data to the %s's role", failure, s.role)
	case d.raced || strings.Contains(failure.Error(), "LOCK TABLE"): // it queues behind a migration that waits for our locks
		d.err = fmt.Errorf("%w (%w)", errOutrun, failure)
	default:
		d.err = failure
	}
	return d
}

// catalogQuery sums up the versions of the rows that DDL writes, apart from temporary objects'.
const catalogQuery = `
WITH lasting AS (SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'),
  relations AS (SELECT oid, xmin FROM pg_class WHERE relpersistence <> 't')
SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM (
  SELECT xmin FROM lasting UNION ALL SELECT xmin FROM relations
  UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_index WHERE indrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_sequence WHERE seqrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT xmin FROM pg_constraint WHERE connamespace IN (SELECT oid FROM lasting)
  UNION ALL SELECT xmin FROM pg_type WHERE typnamespace IN (SELECT oid FROM lasting)
  UNION ALL SELECT xmin FROM pg_proc WHERE pronamespace IN (SELECT oid FROM lasting)
  UNION ALL SELECT xmin FROM pg_enum UNION ALL SELECT xmin FROM pg_policy UNION ALL SELECT xmin FROM pg_description
  UNION ALL SELECT xmin FROM pg_extension UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_statistic_ext
  UNION ALL SELECT xmin FROM pg_operator UNION ALL SELECT xmin FROM pg_cast UNION ALL SELECT xmin FROM pg_collation) versions`

// catalogChanged reports whether DDL has committed since the side's snapshot.
func (s *side) catalogChanged(ctx context.Context, url string) (bool, error) {
	now, err := pgdial.Connect(ctx, s.role, url, pgdial.Reading)
	if err != nil {
		return false, err
	}
	defer pgdial.Close(now)
	var sums [2]string
	for i, conn := range []*pgx.Conn{s.conn, now} {
		if err := conn.QueryRow(ctx, catalogQuery).Scan(&sums[i]); err != nil {
			return false, fmt.Errorf("read the %s's catalog: %w", s.role, err)
		}
	}
	return sums[0] != sums[1], nil
}
