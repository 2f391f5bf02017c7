// Package pgcatalog reads what the source's catalog says about its tables and
// a publication, and plans the statements that keep unbottle's own publication.
//
// It reads plain catalog tables and not views such as pg_publication_tables,
// whose functions take locks and see past a transaction's snapshot.
package pgcatalog

import (
	"context"
	"fmt"
	"iter"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Catalog is the source's catalog at one moment.
type Catalog struct {
	// Publication is nil if there is none of the name that was asked for.
	Publication *Publication

	// WAL is a position after every commit that it shows.
	WAL unbottle.LSN
	// Fingerprint is that of the [Version] that it shows.
	Fingerprint string
	// Detaching is set while a partition is between the steps of DETACH CONCURRENTLY.
	Detaching bool

	major     int
	relations map[uint32]*Relation
	types     map[uint32]*Type
	hasRepack bool
}

// Relation is a table, a partitioned table or a partition.
type Relation struct {
	OID, SchemaOID uint32
	ParentOID      uint32 // zero unless it is a partition
	Name           unbottle.TableName
	Partitioned    bool
	Logged         bool
	File           uint32 // relfilenode
	Toast          uint32 // the TOAST table's OID
	Identity       string // relreplident
	Key            []int16
	HasPrimaryKey  bool
	PartitionKey   []int16
	Bound          string  // as a partition, after ReadBounds
	Rows           float64 // negative until it is first vacuumed or analyzed
	Attributes     []Attribute
	Inherits       []uint32 // its parents, unless it is a partition
	Extension      string   // that it belongs to

	// Postgres keeps no history, but each catalog row names who wrote it.
	CreatedBy  string // transaction and command
	AttachedBy string // the transaction that made it a partition
	MovedBy    string // the transaction that put it in its schema
	KeyMadeBy  string // the transaction that made the key's index

	// These are about the connected role.
	Owned, RowSecurity bool
	Readable           bool // as a whole, with its system columns
	PagesReadable      bool // its ctid

	children []*Relation
}

// Attribute is a column, which may be dropped or unpublished.
type Attribute struct {
	Number     int16
	Name       string
	Type       TypeRef
	Length     int16  // attlen, which only a rewrite changes
	Generated  string // attgenerated
	HasMissing bool   // old rows take a default that is stored in the catalog
	Dropped    bool
	Readable   bool
	Hiding     Hiding
	// ComputedFrom has the columns that a generated one reads, from Postgres 15 on.
	ComputedFrom []int16
	// Transaction and Command last wrote its row. Command includes Transaction.
	Transaction, Command string
}

// New makes a catalog of a major version of Postgres from values.
func New(major int, relations []*Relation, types []*Type, publication *Publication) *Catalog {
	c := &Catalog{Publication: publication, major: major, relations: map[uint32]*Relation{}, types: map[uint32]*Type{}}
	for _, t := range types {
		c.types[t.OID] = t
	}
	for _, r := range relations {
		c.relations[r.OID] = r
	}
	for _, child := range relations {
		if parent := c.relations[child.ParentOID]; parent != nil {
			parent.children = append(parent.children, child)
		}
	}
	return c
}

const userTables = `c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384`

const relationsQuery = `
SELECT c.oid, c.relnamespace, coalesce(i.inhparent, 0), n.nspname, c.relname, c.relkind = 'p', c.relpersistence = 'p',
       c.relfilenode, c.reltoastrelid, coalesce(i.xmin::text, ''), c.relreplident::text,
       EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid),
       ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND NOT c.relispartition),
       coalesce((SELECT min(x.extname::text) FROM pg_depend d JOIN pg_extension x ON x.oid = d.refobjid
                 WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'), ''),
       coalesce((SELECT min(xmin::text) FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass), ''),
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
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attlen, a.attgenerated::text, a.atthasmissing, a.attisdropped,
       coalesce(has_column_privilege(a.attrelid, a.attnum, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE'), true),
       a.xmin::text, a.xmin::text || '.' || a.cmin::text,
       CASE WHEN a.attgenerated <> '' THEN ARRAY(
         SELECT d.refobjsubid::int2 FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
         WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum AND d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid) END
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
WHERE ` + userTables + ` AND a.attnum >= -1 ORDER BY a.attrelid, a.attnum`

// Read reads the catalog in a transaction of its own, or in the one that conn
// is in, which must then be REPEATABLE READ. conn needs pgdial.Reading.
func Read(ctx context.Context, conn *pgx.Conn, publication string) (*Catalog, error) {
	var c *Catalog
	read := func(pgx.Tx) error {
		relations, err := readRelations(ctx, conn)
		if err != nil {
			return err
		}
		types, err := readTypes(ctx, conn)
		if err != nil {
			return err
		}
		c = New(pgdial.MajorVersion(conn.PgConn()), relations, types, nil)
		if err := c.readDatabase(ctx, conn); err != nil {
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

func (c *Catalog) readDatabase(ctx context.Context, conn *pgx.Conn) error {
	var wal string
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack'), EXISTS (SELECT FROM pg_inherits WHERE inhdetachpending),
		CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END::text,
		(`+fingerprintQuery+`)`).Scan(&c.hasRepack, &c.Detaching, &wal, &c.Fingerprint)
	if err == nil {
		c.WAL, err = unbottle.ParseLSN(wal)
	}
	return err
}

func readRelations(ctx context.Context, conn *pgx.Conn) (relations []*Relation, err error) {
	var r Relation
	rows, _ := conn.Query(ctx, relationsQuery) // the error comes from the rows
	_, err = pgx.ForEachRow(rows, []any{
		&r.OID, &r.SchemaOID, &r.ParentOID, &r.Name.Schema, &r.Name.Name, &r.Partitioned, &r.Logged,
		&r.File, &r.Toast, &r.AttachedBy, &r.Identity, &r.HasPrimaryKey, &r.Inherits, &r.Extension, &r.MovedBy,
		&r.Key, &r.KeyMadeBy, &r.PartitionKey,
		&r.Rows, &r.Owned, &r.RowSecurity, &r.Readable,
	}, func() error {
		relations = append(relations, new(r))
		return nil
	})
	return relations, err
}

func (c *Catalog) readAttributes(ctx context.Context, conn *pgx.Conn) error {
	var oid uint32
	var a Attribute
	rows, _ := conn.Query(ctx, attributesQuery)
	_, err := pgx.ForEachRow(rows, []any{
		&oid, &a.Number, &a.Name, &a.Type.OID, &a.Type.Modifier, &a.Length, &a.Generated, &a.HasMissing, &a.Dropped,
		&a.Readable, &a.Transaction, &a.Command, &a.ComputedFrom,
	}, func() error {
		if r := c.relations[oid]; r != nil && a.Number < 0 {
			r.CreatedBy, r.PagesReadable = a.Command, a.Readable
		} else if r != nil {
			r.Attributes = append(r.Attributes, a)
		}
		return nil
	})
	return err
}

// Relation returns a table or partition, published or not, or nil if it is gone.
func (c *Catalog) Relation(oid uint32) *Relation { return c.relations[oid] }

// OIDs yields those of all relations.
func (c *Catalog) OIDs() iter.Seq[uint32] { return maps.Keys(c.relations) }

// root returns the table that a relation is a partition of, or else itself.
func (c *Catalog) root(r *Relation) *Relation {
	for c.relations[r.ParentOID] != nil {
		r = c.relations[r.ParentOID]
	}
	return r
}

// columnNames names columns by number. An expression has number zero and no name.
func (r *Relation) columnNames(numbers []int16) []string {
	names := make([]string, len(numbers))
	for i, number := range numbers {
		if 0 < number && int(number) <= len(r.Attributes) {
			names[i] = r.Attributes[number-1].Name
		}
	}
	return names
}

// EmptyRelations returns those of the relations that have no page now. One that
// a migration has locked does not count.
func EmptyRelations(ctx context.Context, conn *pgx.Conn, oids []uint32) (map[uint32]bool, error) {
	found := map[uint32]bool{}
	for _, oid := range oids {
		var empty bool
		err := conn.QueryRow(ctx, "SELECT coalesce(pg_relation_size($1::oid), 1) = 0", oid).Scan(&empty)
		if err != nil && pgdial.Code(err) != "55P03" {
			return nil, fmt.Errorf("measure a new partition: %w", err)
		}
		found[oid] = empty
	}
	return found, nil
}
