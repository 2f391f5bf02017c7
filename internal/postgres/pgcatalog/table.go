package pgcatalog

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Table is a table as its users see it: a partitioned table is one Table.
type Table struct {
	Name unbottle.TableName
	OID  uint32
	// Columns are the published ones.
	Columns []Column
	// Key names the columns that tell any row of the table from every other, or
	// is empty.
	Key []string

	root       *relation
	leaves     []*leaf
	major      int
	columnList bool // a publication's column list applies
	mixedLists bool // and it differs between partitions
}

// Column is a published column.
type Column struct {
	Name string
	Type TypeRef

	number int16
}

// leaf is a published relation that holds rows.
type leaf struct {
	*relation
	path []*relation // from the table's root down to the leaf
	membership
}

// Selected returns the chosen tables, by name, as they would be if published whole.
func (c *Catalog) Selected(s Selection) []*Table {
	return c.tables(s, &Publication{AllTables: true, generated: c.major >= 18})
}

// Published returns the chosen tables that the publication has, by name.
func (c *Catalog) Published(s Selection) []*Table {
	if c.Publication == nil {
		return nil
	}
	return c.tables(s, c.Publication)
}

// Unlogged names the chosen tables and partitions that Postgres cannot publish.
func (c *Catalog) Unlogged(s Selection) (names []string) {
	for _, r := range c.relations {
		if !r.logged && s.Matches(r.name) {
			names = append(names, r.name.String())
		}
	}
	slices.Sort(names)
	return names
}

func (c *Catalog) tables(s Selection, p *Publication) (tables []*Table) {
	for _, root := range c.relations {
		if root.parentOID != 0 || !s.Matches(root.name) {
			continue
		}
		t := &Table{Name: root.name, OID: root.oid, root: root, major: c.major}
		t.collectLeaves([]*relation{root}, p)
		whole, published := p.membershipOf([]*relation{root})
		if len(t.leaves) > 0 {
			slices.SortFunc(t.leaves, func(a, b *leaf) int { return cmp.Compare(a.oid, b.oid) })
			whole = t.leaves[0].membership
		} else if !published || !root.logged {
			continue
		}
		t.chooseColumns(whole.columns, p.generated)
		t.chooseKey()
		tables = append(tables, t)
	}
	slices.SortFunc(tables, func(a, b *Table) int {
		return cmp.Or(cmp.Compare(a.Name.Schema, b.Name.Schema), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return tables
}

func (t *Table) collectLeaves(path []*relation, p *Publication) {
	r := path[len(path)-1]
	if m, published := p.membershipOf(path); published && r.logged && !r.partitioned {
		t.leaves = append(t.leaves, &leaf{r, path, m})
	}
	for _, child := range r.children {
		t.collectLeaves(append(slices.Clip(path), child), p)
	}
}

func (t *Table) chooseColumns(list []string, generated bool) {
	t.columnList = list != nil
	t.mixedLists = slices.ContainsFunc(t.leaves, func(l *leaf) bool { return !sameNames(l.columns, list) })
	for _, a := range t.root.attributes {
		published := a.generated == "" || a.generated == "s" && generated
		if t.columnList {
			published = slices.Contains(list, a.name)
		}
		if published && !a.dropped {
			t.Columns = append(t.Columns, Column{a.name, a.typ, a.number})
		}
	}
}

// chooseKey takes the leaves' key if it is one for the whole table: the same
// in all, published, and deciding which partition a row is in.
func (t *Table) chooseKey() {
	key := t.root.columnNames(t.root.key)
	for i, l := range t.leaves {
		own := l.columnNames(l.key)
		if i > 0 && !sameNames(own, key) {
			return
		}
		key = own
		for _, ancestor := range l.path {
			if !containsAll(key, ancestor.columnNames(ancestor.partitionKey)) {
				return
			}
		}
	}
	if containsAll(t.ColumnNames(), key) {
		t.Key = key
	}
}

func containsAll(names, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) })
}

func sameNames(a, b []string) bool { return len(a) == len(b) && containsAll(a, b) }

// ColumnNames names the published columns.
func (t *Table) ColumnNames() []string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	return names
}

// FullIdentity reports whether every update and delete carries the whole old row.
func (t *Table) FullIdentity() bool {
	if len(t.leaves) == 0 {
		return t.root.identity == "f"
	}
	return !slices.ContainsFunc(t.leaves, func(l *leaf) bool { return l.identity != "f" })
}

// Relations lists the OIDs under which the table's changes can arrive.
func (t *Table) Relations() []uint32 {
	oids := []uint32{t.OID}
	for _, l := range t.leaves {
		for _, r := range l.path[1:] {
			oids = append(oids, r.oid)
		}
	}
	return oids
}

// Leaves lists the OIDs of the relations that hold its published rows.
func (t *Table) Leaves() []uint32 {
	oids := make([]uint32, len(t.leaves))
	for i, l := range t.leaves {
		oids[i] = l.oid
	}
	return oids
}

// EstimatedRows is the planner's guess, which is zero before the first ANALYZE.
func (t *Table) EstimatedRows() (rows int64) {
	for _, l := range t.leaves {
		rows += int64(max(l.rows, 0))
	}
	return rows
}

// Splittable reports whether the role may read ctid, and so copy page ranges.
func (t *Table) Splittable() bool { return t.root.readable }

// From returns the table's name for a FROM clause, without its heirs.
func (t *Table) From() string {
	if t.root.partitioned {
		return quote(t.Name)
	}
	return "ONLY " + quote(t.Name)
}

// Where returns the condition that the published rows meet.
func (t *Table) Where() string {
	if !t.root.partitioned {
		return "(" + cmp.Or(t.leaves[0].filter, "true") + ")"
	}
	// Foreign and unlogged partitions are not published.
	byFilter := map[string][]string{}
	for _, l := range t.leaves {
		byFilter[l.filter] = append(byFilter[l.filter], fmt.Sprint(l.oid))
	}
	conditions := []string{"false"}
	for filter, oids := range byFilter {
		conditions = append(conditions,
			fmt.Sprintf("tableoid = ANY ('{%s}'::oid[]) AND (%s)", strings.Join(oids, ","), cmp.Or(filter, "true")))
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// Select returns the query for the published columns of the published rows. It
// ends in its WHERE clause.
func (t *Table) Select() string {
	columns := t.ColumnNames()
	for i, name := range columns {
		columns[i] = pgdial.Quote(name)
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM " + t.From() + " WHERE " + t.Where()
}

func quote(name unbottle.TableName) string { return pgdial.Quote(name.Schema, name.Name) }

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
