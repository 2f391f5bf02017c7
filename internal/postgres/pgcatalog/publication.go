package pgcatalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Publication is what a publication sends.
type Publication struct {
	Name      string
	AllTables bool
	// ViaRoot is set if partitions' changes are sent under an ancestor's name,
	// which hides the truncation of a single partition.
	ViaRoot bool

	oid           uint32
	alteredBy     string // the transaction that last set its options
	allOperations bool
	generated     bool // stored generated columns are sent
	tables        map[uint32]publishedTable
	schemas       map[uint32]uint32 // the entry's OID by the schema's
}

type publishedTable struct {
	entry   uint32
	columns []int16
	filter  string // as a tree of nodes
}

// Membership is how a publication sends a leaf.
type Membership struct {
	Sender  *Relation // whose name and replica identity the changes carry
	Entries string    // the catalog rows that make it a member
	// Schemas changes if it leaves a published schema, even if it comes back.
	Schemas string
	Listed  bool // by its own name

	columns       []string // nil for all
	filterEntry   uint32   // zero for no row filter
	filterColumns []string
}

func (c *Catalog) readPublication(ctx context.Context, conn *pgx.Conn, name string) error {
	p := &Publication{Name: name, tables: map[uint32]publishedTable{}, schemas: map[uint32]uint32{}}
	err := conn.QueryRow(ctx, `
		SELECT oid, xmin::text, puballtables, pubviaroot, pubinsert AND pubupdate AND pubdelete AND pubtruncate,
		       coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false)
		FROM pg_publication p WHERE pubname = $1`, name).Scan(
		&p.oid, &p.alteredBy, &p.AllTables, &p.ViaRoot, &p.allOperations, &p.generated)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	c.Publication = p

	query := `
		SELECT prrelid, false, oid, (prattrs::int2[])[0:], coalesce(prqual::text, '')
		FROM pg_publication_rel WHERE prpubid = $1
		UNION ALL SELECT pnnspid, true, oid, NULL, '' FROM pg_publication_namespace WHERE pnpubid = $1`
	if c.major < 15 {
		query = `SELECT prrelid, false, oid, NULL::int2[], '' FROM pg_publication_rel WHERE prpubid = $1`
	}
	var member uint32
	var isSchema bool
	var t publishedTable
	rows, _ := conn.Query(ctx, query, p.oid)
	_, err = pgx.ForEachRow(rows, []any{&member, &isSchema, &t.entry, &t.columns, &t.filter}, func() error {
		if isSchema {
			p.schemas[member] = t.entry
		} else {
			p.tables[member] = t
		}
		return nil
	})
	return err
}

// membershipOf follows pgoutput's rules for the last relation of a path that
// runs from a table's root down to it.
func (p *Publication) membershipOf(path []*Relation) (m Membership, published bool) {
	m.Sender, m.Entries = path[len(path)-1], p.alteredBy
	for _, r := range path {
		table, schema := p.tables[r.OID].entry, p.schemas[r.SchemaOID]
		m.Entries += fmt.Sprintf(" %d %d %s", table, schema, r.AttachedBy)
		if schema != 0 {
			m.Schemas += r.MovedBy + " "
		}
		if !published && (p.AllTables || table != 0 || schema != 0) {
			published = true
			if p.ViaRoot {
				m.Sender = r
			}
		}
	}
	m.Listed = p.tables[path[len(path)-1].OID].entry != 0
	entry := p.tables[m.Sender.OID]
	if entry.columns != nil {
		m.columns = m.Sender.columnNames(entry.columns)
	}
	if entry.filter != "" && p.schemas[m.Sender.SchemaOID] == 0 {
		m.filterEntry = entry.entry
		m.filterColumns = m.Sender.columnNames(columnsIn(entry.filter))
	}
	return m, published
}

var columnReference = regexp.MustCompile(` :varattno (\d+) `)

// columnsIn finds the columns that an expression's tree of nodes refers to.
func columnsIn(tree string) (numbers []int16) {
	for _, match := range columnReference.FindAllStringSubmatch(tree, -1) {
		number, _ := strconv.ParseInt(match[1], 10, 16) // a table has at most 1,600
		numbers = append(numbers, int16(number))
	}
	return numbers
}

// SendsGenerated reports whether the stream has stored generated columns.
func (p *Publication) SendsGenerated() bool { return p.generated }

// TakesNewTables reports whether it publishes tables from their birth.
func (p *Publication) TakesNewTables() bool { return p.AllTables || len(p.schemas) > 0 }

// Check refuses a publication that leaves out some kind of change.
func (p *Publication) Check() error {
	if p.allOperations {
		return nil
	}
	return fmt.Errorf("publication %q leaves out some kinds of change, so no copy could stay equal: run "+
		"ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate')", p.Name, pgdial.Quote(p.Name))
}

// create returns the statement that makes unbottle's own publication. A list
// starts empty.
func (p *Publication) create() string {
	statement := "CREATE PUBLICATION " + pgdial.Quote(p.Name)
	if p.AllTables {
		statement += " FOR ALL TABLES"
	}
	if p.generated {
		// Or updates fail on tables whose replica identity has such a column.
		statement += " WITH (publish_generated_columns = stored)"
	}
	return statement
}

// NewList makes a publication of these tables from values.
func NewList(name string, oids ...uint32) *Publication {
	p := &Publication{Name: name, allOperations: true, tables: map[uint32]publishedTable{}}
	for _, oid := range oids {
		p.tables[oid] = publishedTable{entry: oid}
	}
	return p
}
