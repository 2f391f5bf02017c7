// Package pgcatalog reads what the source's catalog says about its tables and
// a publication, keeps unbottle's own publication, and notices migrations that
// change rows without logging them.
//
// It reads plain catalog tables and not views such as pg_publication_tables,
// whose functions take locks and see past a transaction's snapshot.
package pgcatalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Catalog is the source's catalog at one moment.
type Catalog struct {
	// Publication is nil if there is none of the name that was asked for.
	Publication *Publication

	major     int
	relations map[uint32]*relation
}

// relation is a table, a partitioned table or a partition.
type relation struct {
	oid, schemaOID, parentOID uint32
	name                      unbottle.TableName
	partitioned, logged       bool
	file, toast, indexFile    uint32 // indexFile is the lowest of its indexes' files
	keyMadeBy                 string // the transaction that made the key's index
	readable                  bool   // as a whole, with its system columns
	attachedBy                string // the transaction that made it a partition
	identity                  string // relreplident
	key, partitionKey         []int16
	rows                      float64 // negative until it is first vacuumed or analyzed
	owned, rowSecurity        bool
	createdBy                 string // transaction and command
	attributes                []attribute
	children                  []*relation
}

type attribute struct {
	number               int16
	name                 string
	typ                  TypeRef
	generated            string // attgenerated
	hasMissing, dropped  bool
	readable             bool
	transaction, command string // that last wrote its row; the command includes the transaction
}

const userTables = `c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384`

const relationsQuery = `
SELECT c.oid, c.relnamespace, coalesce(i.inhparent, 0), n.nspname, c.relname, c.relkind = 'p', c.relpersistence = 'p',
       c.relfilenode, c.reltoastrelid, coalesce(i.xmin::text, ''), c.relreplident::text,
       coalesce((SELECT min(f.relfilenode) FROM pg_index x JOIN pg_class f ON f.oid = x.indexrelid WHERE x.indrelid = c.oid), 0),
       (k.indkey::int2[])[0:k.indnkeyatts - 1],
       coalesce((SELECT xmin::text FROM pg_attribute WHERE attrelid = k.indexrelid AND attnum = 1), ''),
       (SELECT (p.partattrs::int2[])[0:] FROM pg_partitioned_table p WHERE p.partrelid = c.oid),
       c.reltuples::float8, pg_has_role(c.relowner, 'USAGE'), row_security_active(c.oid),
       coalesce(has_table_privilege(c.oid, 'SELECT'), true)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND c.relispartition AND NOT i.inhdetachpending
LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indimmediate AND k.indisvalid
  AND CASE c.relreplident WHEN 'i' THEN k.indisreplident ELSE k.indisprimary END
WHERE ` + userTables + ` AND n.nspname <> 'information_schema'`

// Attribute -1 is ctid, whose row is never written again after CREATE TABLE.
const attributesQuery = `
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attgenerated::text, a.atthasmissing, a.attisdropped,
       coalesce(has_column_privilege(a.attrelid, a.attnum, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE'), true),
       a.xmin::text, a.xmin::text || '.' || a.cmin::text
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
WHERE ` + userTables + ` AND a.attnum >= -1 ORDER BY a.attrelid, a.attnum`

// Read reads the catalog in a transaction of its own, or in the one that conn
// is in, which must then be REPEATABLE READ. conn needs pgdial.Reading.
func Read(ctx context.Context, conn *pgx.Conn, publication string) (*Catalog, error) {
	c := &Catalog{major: pgdial.MajorVersion(conn.PgConn()), relations: map[uint32]*relation{}}
	read := func(pgx.Tx) error {
		if err := c.readRelations(ctx, conn); err != nil {
			return err
		}
		if err := c.readAttributes(ctx, conn); err != nil {
			return err
		}
		return c.readPublication(ctx, conn, publication)
	}
	var err error
	if conn.PgConn().TxStatus() == 'I' {
		err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, read)
	} else {
		err = read(nil)
	}
	if err != nil {
		return nil, fmt.Errorf("read the source's catalog: %w", err)
	}
	return c, nil
}

func (c *Catalog) readRelations(ctx context.Context, conn *pgx.Conn) error {
	var r relation
	rows, _ := conn.Query(ctx, relationsQuery) // the error comes from the rows
	_, err := pgx.ForEachRow(rows, []any{
		&r.oid, &r.schemaOID, &r.parentOID, &r.name.Schema, &r.name.Name, &r.partitioned, &r.logged,
		&r.file, &r.toast, &r.attachedBy, &r.identity, &r.indexFile, &r.key, &r.keyMadeBy, &r.partitionKey,
		&r.rows, &r.owned, &r.rowSecurity, &r.readable,
	}, func() error {
		c.relations[r.oid] = new(r)
		return nil
	})
	for _, child := range c.relations {
		if parent := c.relations[child.parentOID]; parent != nil {
			parent.children = append(parent.children, child)
		}
	}
	return err
}

func (c *Catalog) readAttributes(ctx context.Context, conn *pgx.Conn) error {
	var oid uint32
	var a attribute
	rows, _ := conn.Query(ctx, attributesQuery)
	_, err := pgx.ForEachRow(rows, []any{
		&oid, &a.number, &a.name, &a.typ.OID, &a.typ.Modifier, &a.generated, &a.hasMissing, &a.dropped,
		&a.readable, &a.transaction, &a.command,
	}, func() error {
		if r := c.relations[oid]; r != nil && a.number < 0 {
			r.createdBy = a.command
		} else if r != nil {
			r.attributes = append(r.attributes, a)
		}
		return nil
	})
	return err
}

// Has reports whether the catalog has a table or partition, published or not.
func (c *Catalog) Has(oid uint32) bool { return c.relations[oid] != nil }

// columnNames names columns by number. An expression has number zero and no name.
func (r *relation) columnNames(numbers []int16) []string {
	names := make([]string, len(numbers))
	for i, number := range numbers {
		if 0 < number && int(number) <= len(r.attributes) {
			names[i] = r.attributes[number-1].name
		}
	}
	return names
}
