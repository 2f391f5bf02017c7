package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// table is a table of the source, and what the target has of it.
type table struct {
	// mapped is its name in the target.
	name, mapped unbottle.TableName
	// columns are compared. key is among them, or empty.
	columns, key   []string
	missingColumns []string
	extraColumns   []string
	source, target *scan // target is nil if it has no such table

	published *pgcatalog.Table
}

// scan reads a table's rows on one side.
type scan struct {
	*side
	name unbottle.TableName
	oid  uint32
	// query selects the columns, and ends in its WHERE clause.
	query string
}

// openSource chooses and locks the source's tables, in the snapshot that conn is
// in, or if that is nil in a new one.
func (c *comparison) openSource(ctx context.Context, conn *pgx.Conn) (err error) {
	if c.source, err = openSide(ctx, "source", c.Source, conn); err != nil {
		return err
	}
	catalog, err := pgcatalog.Read(ctx, c.source.conn, c.Publication)
	if err != nil {
		return err
	}
	chosen, err := c.choose(catalog)
	if err != nil {
		return err
	}
	if err := c.source.lendKey(ctx, c.Hiding.Key()); err != nil {
		return fmt.Errorf("give the hash key to the source: %w", err)
	}
	c.tables = nil
	var scans []*scan
	names := namemap.Tracker{Map: c.Names}
	for _, t := range chosen {
		mapped, err := names.Note(t.Name)
		if err != nil {
			return err
		}
		if err := t.ReadFilters(ctx, c.source.conn); err != nil {
			return fmt.Errorf("read the row filter of %s: %w", t.Name, err)
		}
		c.tables = append(c.tables, &table{name: t.Name, mapped: mapped, published: t})
		scans = append(scans, &scan{c.source, t.Name, t.OID, t.Select()})
	}
	return c.source.lock(ctx, scans)
}

func (c *comparison) choose(catalog *pgcatalog.Catalog) ([]*pgcatalog.Table, error) {
	if problems := catalog.Mistyped(c.selection); len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	policy := pgcatalog.Policy{Selection: c.selection, OwnsPublication: c.Publication == ""}
	_, hidingErr := c.Hiding.Start(hidden.Past{}, catalog, policy.Candidates)
	var chosen []*pgcatalog.Table
	switch {
	case c.Publication == "":
		chosen, c.unlogged = catalog.Selected(c.selection), catalog.Unlogged(c.selection)
	case catalog.Publication == nil:
		return nil, fmt.Errorf("the source has no publication %q: check its name, or name none to compare whole tables", c.Publication)
	default:
		chosen = catalog.Published(c.selection)
	}
	if len(chosen) == 0 {
		return nil, errors.New("there is no table to compare: check the source's URL, and --tables, --exclude and --publication")
	}
	return chosen, hidingErr
}

// openTarget takes the target's snapshot, and finds and locks the tables in it.
func (c *comparison) openTarget(ctx context.Context) (err error) {
	if c.target, err = openSide(ctx, "target", c.Target, nil); err != nil {
		return err
	}
	var scans []*scan
	for _, t := range c.tables {
		if t.pair(c.source, c.target); t.target != nil {
			scans = append(scans, t.target)
		}
	}
	return c.target.lock(ctx, scans)
}

// pair matches the columns by name. The target is read whole, since rows that a
// filter holds back do not belong there.
func (t *table) pair(source, target *side) {
	ours, theirs := source.relations[t.name], target.relations[t.mapped]
	if theirs == nil {
		return
	}
	published, present := t.visibleNames(), slices.Concat(theirs.columns, theirs.stored, theirs.virtual)
	t.columns, t.missingColumns = split(published, present)
	_, t.extraColumns = split(theirs.columns, slices.Concat(ours.columns, ours.stored, ours.virtual))
	if _, withheld := split(ours.columns, published); len(withheld) == 0 && !t.published.HidesColumns() {
		// Each side computes these itself, and should have got the same.
		_, unpublished := split(ours.stored, published)
		generated, _ := split(unpublished, present)
		t.columns = append(t.columns, generated...)
	}
	if _, lacking := split(t.published.Key, present); len(lacking) == 0 {
		t.key = t.published.Key
	}

	from := pgdial.Quote(t.mapped.Schema, t.mapped.Name)
	if !theirs.partitioned {
		from = "ONLY " + from
	}
	t.source = &scan{source, t.name, ours.oid, "SELECT " + t.sourceList(source) + " FROM " + t.published.From() + " WHERE " + t.published.Where()}
	t.target = &scan{target, t.mapped, theirs.oid, "SELECT " + columnList(t.columns) + " FROM " + from + " WHERE true"}
}

// split sorts names into those that are among others and those that are not.
func split(names, others []string) (among, rest []string) {
	for _, name := range names {
		if slices.Contains(others, name) {
			among = append(among, name)
		} else {
			rest = append(rest, name)
		}
	}
	return among, rest
}

func columnList(columns []string, qualifier ...string) string {
	quoted := make([]string, len(columns))
	for i, name := range columns {
		quoted[i] = pgdial.Quote(append(slices.Clip(qualifier), name)...)
	}
	return strings.Join(quoted, ", ")
}
