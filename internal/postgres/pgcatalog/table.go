package pgcatalog

import (
	"cmp"
	"slices"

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

	Root *Relation
	// Leaves are the published relations that hold its rows, by OID.
	Leaves []*Leaf
	// Whole is how the root is published, and with it every new partition. It is nil
	// if only some partitions are.
	Whole *Membership

	major      int
	columnList bool              // a publication's column list applies
	mixedLists bool              // and it differs between partitions
	filters    map[uint32]string // by entry
}

// Column is a published column.
type Column struct {
	Name string
	Type TypeRef
	// Number is zero in a column of the stream, which does not send it.
	Number int16
	Hiding Hiding
}

// Leaf is a published relation that holds rows.
type Leaf struct {
	*Relation
	Path []*Relation // from the table's root down to the leaf
	Membership
}

// tables returns, by name, what a publication has of the chosen tables.
func (c *Catalog) tables(p *Publication, chosen func(*Relation) bool) (tables []*Table) {
	for _, root := range c.relations {
		if root.ParentOID != 0 || !chosen(root) {
			continue
		}
		t := &Table{Name: root.Name, OID: root.OID, Root: root, major: c.major}
		t.collectLeaves([]*Relation{root}, p)
		whole, published := p.membershipOf([]*Relation{root})
		if published {
			t.Whole = new(whole)
		}
		if len(t.Leaves) > 0 {
			slices.SortFunc(t.Leaves, func(a, b *Leaf) int { return cmp.Compare(a.OID, b.OID) })
			whole = t.Leaves[0].Membership
		} else if !published || !root.Logged {
			continue
		}
		t.chooseColumns(whole.columns, p.generated)
		t.chooseKey()
		tables = append(tables, t)
	}
	slices.SortFunc(tables, func(a, b *Table) int { return CompareNames(a.Name, b.Name) })
	return tables
}

func (t *Table) collectLeaves(path []*Relation, p *Publication) {
	r := path[len(path)-1]
	if m, published := p.membershipOf(path); published && r.Logged && !r.Partitioned {
		t.Leaves = append(t.Leaves, &Leaf{r, path, m})
	}
	for _, child := range r.children {
		t.collectLeaves(append(slices.Clip(path), child), p)
	}
}

func (t *Table) chooseColumns(list []string, generated bool) {
	t.columnList = list != nil
	t.mixedLists = slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return !sameNames(l.columns, list) })
	for _, a := range t.Root.Attributes {
		published := a.Generated == "" || a.Generated == "s" && generated
		if t.columnList {
			published = slices.Contains(list, a.Name)
		}
		if published && !a.Dropped {
			t.Columns = append(t.Columns, Column{a.Name, a.Type, a.Number, a.Hiding})
		}
	}
}

// chooseKey takes the leaves' key if it is one for the whole table: the same
// in all, published, and deciding which partition a row is in.
func (t *Table) chooseKey() {
	key := t.Root.columnNames(t.Root.Key)
	for i, l := range t.Leaves {
		own := l.columnNames(l.Key)
		if i > 0 && !sameNames(own, key) {
			return
		}
		key = own
		for _, ancestor := range l.Path {
			if !containsAll(key, ancestor.columnNames(ancestor.PartitionKey)) {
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
	if len(t.Leaves) == 0 {
		return t.Root.Identity == "f"
	}
	return !slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return l.Identity != "f" })
}

// KeyUnsent reports whether the stream marks no column as the key: under
// REPLICA IDENTITY NOTHING, or via a root that lacks its partitions' key.
func (t *Table) KeyUnsent() bool {
	return slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return l.Sender.Identity == "n" || len(l.Sender.Key) == 0 })
}

// Relations lists the OIDs under which the table's changes can arrive.
func (t *Table) Relations() []uint32 {
	oids := []uint32{t.OID}
	for _, l := range t.Leaves {
		for _, r := range l.Path[1:] {
			oids = append(oids, r.OID)
		}
	}
	return oids
}

// LeafOIDs lists the OIDs of the relations that hold its published rows.
func (t *Table) LeafOIDs() []uint32 {
	oids := make([]uint32, len(t.Leaves))
	for i, l := range t.Leaves {
		oids[i] = l.OID
	}
	return oids
}

// EstimatedRows is the planner's guess, which is zero before the first ANALYZE.
func (t *Table) EstimatedRows() (rows int64) {
	for _, l := range t.Leaves {
		rows += int64(max(l.Rows, 0))
	}
	return rows
}

func quote(name unbottle.TableName) string { return pgdial.Quote(name.Schema, name.Name) }
