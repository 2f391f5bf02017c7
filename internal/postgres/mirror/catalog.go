package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/money"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/replay"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// table is what the target's catalog says about a table. Names of types,
// operators and collations are qualified and quoted by the server.
type table struct {
	name unbottle.TableName

	OID                         uint32
	Role                        string // the session's
	HasSchema, CanCreate        bool   // CanCreate is about the table, and its schema if missing
	Kind                        string // pg_class.relkind, or "" if there is no such table
	Version                     string // of its definition
	Granted, Owned, RowSecurity bool
	Columns                     []column
	Indexes                     []index // those that can find a row
	// Constraints counts the unique and exclusion indexes, partitions' included.
	Constraints int
	PrimaryKey  *primaryKey
	// Relations counts it, its partitions, their TOAST tables and the indexes of all.
	Relations int
	// Reacts says whether a trigger or rule fires in this session.
	Reacts bool
	// Obstacles would repeat the source's effects, or refuse its order, unless
	// the session has the replica role.
	Obstacles []Problem
	// DisableBeforeTriggers has a statement for each trigger that fires in this
	// session and may change a row on its way in.
	DisableBeforeTriggers []string
	// Silences has the statements that disable and enable each trigger or rule that fires
	// under the replica role.
	Silences  [][2]string
	Relatives []relative
	// silenced is set if each write is to run between them.
	silenced bool
}

// relative is an ancestor or descendant of a table, by partitioning or inheritance.
type relative struct {
	unbottle.TableName
	Ancestor bool
	// Detach parts the two, if they are partitions.
	Detach string
}

type column struct {
	Name          string
	OID, ArrayOID uint32 // ArrayOID is zero for a type that is itself an array
	// Type has the modifier and Unbounded lacks it. Base is under all domains.
	Type, Unbounded, Base string
	BaseOID               uint32
	Delimiter             string
	Modifier              int32
	Generated, Virtual    bool
	Expression            string // of a virtual column
	FixedWidth, Hashable  bool
	AlwaysIdentity        bool
	NotNull, HasDefault   bool
	Comment               string
	// Contested is set if a unique or exclusion index, or the choice of a partition that
	// may have one, depends on it.
	Contested bool
}

type index struct {
	Name string
	// Unique is set if the columns identify a row after every statement.
	Unique  bool
	Columns []indexColumn
}

type indexColumn struct {
	Name      string // "" for an expression
	Equals    string
	Collation string
}

type primaryKey struct {
	Name, Comment string
	Columns       []string
}

// versionOfC changes with the definition of the table c: DDL replaces catalog rows.
const versionOfC = `pg_catalog.concat_ws(' ', c.oid, c.xmin,
	ARRAY(SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0::int2 ORDER BY attnum),
	ARRAY(SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = c.oid ORDER BY indexrelid),
	ARRAY(SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid ORDER BY tgname))`

var describeSQL = `
WITH RECURSIVE n AS (SELECT oid FROM pg_namespace WHERE nspname = $1::text::name),
c AS (SELECT oid, xmin, relkind, relowner FROM pg_class WHERE relname = $2::text::name AND relnamespace = (SELECT oid FROM n)),
tree (oid) AS (
  SELECT oid FROM c
  UNION ALL
  SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid WHERE (SELECT relkind FROM c) = 'p'),
ancestors (oid) AS (
  SELECT inhparent FROM pg_inherits WHERE inhrelid = (SELECT oid FROM c)
  UNION
  SELECT inhparent FROM ancestors JOIN pg_inherits ON inhrelid = ancestors.oid),
descendants (oid) AS (
  SELECT inhrelid FROM pg_inherits WHERE inhparent = (SELECT oid FROM c)
  UNION
  SELECT inhrelid FROM descendants JOIN pg_inherits ON inhparent = descendants.oid),
relatives (oid, ancestor, lower) AS (
  SELECT oid, true, (SELECT oid FROM c) FROM ancestors UNION ALL SELECT oid, false, oid FROM descendants),
types (attnum, oid, depth) AS (
  SELECT attnum, atttypid, 0 FROM pg_attribute WHERE attrelid = (SELECT oid FROM c) AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, typbasetype, depth + 1 FROM types JOIN pg_type USING (oid) WHERE typtype = 'd'),
bases AS (SELECT DISTINCT ON (attnum) attnum, oid FROM types ORDER BY attnum, depth DESC),
contested (name) AS (
  SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
  WHERE indrelid = ANY (ARRAY(SELECT oid FROM tree)) AND (indisunique OR indisexclusion) AND (attnum = ANY (indkey) OR EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid AND refobjsubid = attnum))
  UNION
  SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid
  WHERE partrelid = ANY (ARRAY(SELECT oid FROM tree)) AND (attnum = ANY (partattrs) OR partexprs IS NOT NULL)),
replica (is_set) AS (SELECT current_setting('session_replication_role') = 'replica'),
reactions (kind, name, owner, enabled, internal) AS (
  SELECT 'TRIGGER', tgname, tgrelid, tgenabled, tgisinternal AND tgconstraint <> 0 FROM pg_trigger WHERE tgrelid = ANY (ARRAY(SELECT oid FROM tree))
  UNION ALL
  SELECT 'RULE', rulename, ev_class, ev_enabled, false FROM pg_rewrite WHERE ev_class = (SELECT oid FROM c))
SELECT json_build_object(
  'OID', c.oid::int8,
  'Role', current_user,
  'HasSchema', n.oid IS NOT NULL,
  'CanCreate', COALESCE(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
  'Kind', c.relkind,
  'Version', ` + versionOfC + `,
  'Granted', has_schema_privilege(n.oid, 'USAGE') AND
    (SELECT bool_and(has_table_privilege(c.oid, p)) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p),
  'Owned', pg_has_role(c.relowner, 'USAGE'),
  'RowSecurity', row_security_active(c.oid),
  'Columns', (SELECT json_agg(json_build_object(
      'Name', attname, 'OID', t.oid::int8, 'ArrayOID', typarray::int8, 'Delimiter', typdelim,
      'Type', format_type(t.oid, atttypmod), 'Unbounded', format_type(t.oid, -1), 'Base', format_type(bases.oid, -1), 'BaseOID', bases.oid::int8,
      'Modifier', atttypmod, 'FixedWidth', attlen > 0,
      'Hashable', EXISTS (SELECT FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod WHERE amname = 'hash' AND opcdefault
        AND opcintype = CASE bases.oid WHEN 'varchar'::regtype THEN 'text'::regtype::oid ELSE bases.oid END),
      'Expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE attgenerated = 'v' AND adrelid = c.oid AND adnum = attnum),
      'Generated', attgenerated <> '', 'Virtual', attgenerated = 'v', 'AlwaysIdentity', attidentity = 'a', 'NotNull', attnotnull,
      'HasDefault', atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
      'Contested', attname IN (SELECT name FROM contested),
      'Comment', col_description(c.oid, attnum)) ORDER BY attnum)
    FROM pg_attribute JOIN bases USING (attnum) JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid),
  'Indexes', (SELECT json_agg(json_build_object(
      'Name', i.relname, 'Unique', indisunique AND indimmediate,
      'Columns', (SELECT json_agg(json_build_object(
          'Name', (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = indkey[k]),
          'Collation', NULLIF(indcollation[k], 0)::regcollation::text,
          'Equals', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
            FROM pg_opclass class
            JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
            JOIN pg_operator operator ON operator.oid = amopopr
            WHERE class.oid = indclass[k] AND amopstrategy = CASE amname WHEN 'btree' THEN 3 ELSE 1 END)) ORDER BY k)
        FROM generate_series(0, indnkeyatts - 1) k)) ORDER BY indexrelid)
    FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = i.relam
    WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash')),
  'Constraints', (SELECT count(*) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
    WHERE indrelid = ANY (ARRAY(SELECT oid FROM tree)) AND (indisunique OR indisexclusion) AND (indrelid = c.oid OR NOT relispartition)),
  'Relations', (SELECT sum(1 + 2 * (reltoastrelid <> 0)::int + (SELECT count(*) FROM pg_index WHERE indrelid = r.oid))
    FROM pg_class r WHERE oid = ANY (ARRAY(SELECT oid FROM tree))),
  'PrimaryKey', (SELECT json_build_object('Name', conname, 'Comment', obj_description(oid, 'pg_constraint'),
      'Columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey)))
    FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
  'Reacts', EXISTS (SELECT FROM reactions WHERE CASE WHEN is_set THEN enabled IN ('A', 'R') ELSE enabled IN ('A', 'O') AND NOT internal END),
  'DisableBeforeTriggers', ARRAY(SELECT format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname) FROM pg_trigger
    WHERE tgrelid = ANY (ARRAY(SELECT oid FROM tree)) AND tgtype & 3 = 3 AND tgtype & 20 <> 0 -- BEFORE each row, on INSERT or UPDATE
      AND tgenabled IN ('A', CASE WHEN is_set THEN 'R' ELSE 'O' END::"char") ORDER BY 1),
  'Silences', (` + fmt.Sprintf(replay.SilencesSQL, "ARRAY(SELECT oid FROM tree)") + `),
  'Relatives', (SELECT json_agg(json_build_object('Schema', nspname, 'Name', r.relname, 'Ancestor', ancestor,
      'Detach', (SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
        FROM pg_inherits JOIN pg_class parent ON parent.oid = inhparent WHERE inhrelid = lower AND parent.relkind = 'p')) ORDER BY r.oid)
    FROM relatives JOIN pg_class r USING (oid) JOIN pg_namespace ON pg_namespace.oid = r.relnamespace),
  'Obstacles', (SELECT json_agg(json_build_object('Text', text, 'Fix', fix) ORDER BY text) FROM (
      SELECT format('%s %I on %s would fire again', lower(kind), name, owner::regclass),
        format('ALTER TABLE %s DISABLE %s %I;', owner::regclass, kind, name)
      FROM reactions WHERE enabled = 'O' AND NOT internal
      UNION ALL
      SELECT format('foreign key %I on %s is not DEFERRABLE with NO ACTION', conname, conrelid::regclass),
        CASE WHEN confupdtype = 'a' AND confdeltype = 'a'
          THEN format('ALTER TABLE %s ALTER CONSTRAINT %I DEFERRABLE;', conrelid::regclass, conname)
          ELSE format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname) END
      FROM pg_constraint
      WHERE contype = 'f' AND conparentid = 0 AND NOT (condeferrable AND confupdtype = 'a' AND confdeltype = 'a')
        AND (conrelid IN (SELECT oid FROM tree) OR confrelid IN (SELECT oid FROM tree))
    ) obstacle (text, fix) WHERE NOT is_set))
FROM replica LEFT JOIN n ON true LEFT JOIN c ON true`

// describe reads a table's definition, which may be that there is none.
func describe(ctx context.Context, conn *pgx.Conn, name unbottle.TableName) (*table, error) {
	if name.Schema == sinkstate.Schema || name.Schema == "information_schema" || strings.HasPrefix(name.Schema, "pg_") {
		return nil, retry.Permanentf("the stream has the table %s, in a schema that a mirror never writes to: leave it out of the subscription", name)
	}
	var described []byte
	err := inCatalog(ctx, conn, &described, describeSQL, name.Schema, name.Name)
	t := &table{name: name}
	if err == nil {
		err = json.Unmarshal(described, t)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's definition of %s: %w", name, err)
	}
	var types []uint32
	for _, c := range t.Columns {
		types = append(types, c.OID)
	}
	return t, money.CheckTarget(ctx, conn, name, types)
}

// inCatalog scans one value under the search path that the source prints with.
func inCatalog[T any](ctx context.Context, conn *pgx.Conn, result *T, sql string, args ...any) error {
	var batch pgx.Batch
	// RESET would not bring back a path from the connection string that a proxy dropped.
	batch.Queue("SELECT pg_catalog.set_config('unbottle.search_path', pg_catalog.current_setting('search_path'), true)")
	batch.Queue("SET search_path = pg_catalog")
	batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(result) })
	batch.Queue("SELECT set_config('search_path', current_setting('unbottle.search_path'), false)")
	return conn.SendBatch(ctx, &batch).Close()
}

// unchanged is the condition that the table is still as described. A prepared
// statement would otherwise go on parsing values as a column's former type. It
// comes after the first write, whose lock keeps DDL out from then on.
func (t *table) unchanged() sinkstate.Condition {
	return sinkstate.Condition{
		SQL:   "SELECT FROM pg_catalog.pg_class c WHERE c.oid = pg_catalog.to_regclass($1)::oid AND " + versionOfC + " = $2",
		Args:  [][]byte{[]byte(t.quoted()), []byte(t.Version)},
		Unmet: Altered,
	}
}

// silence keeps the source's own triggers and rules from acting a second time.
func (t *table) silence() {
	t.silenced, t.Reacts, t.DisableBeforeTriggers = len(t.Silences) > 0, false, nil
}

// collidesBeyondKey reports whether rows can collide under another index than its one key.
func (t *table) collidesBeyondKey() bool { return t.Constraints > 1 }

func (t *table) exists() bool { return t.Kind != "" }

// family returns the table's name and its relatives'.
func (t *table) family() []unbottle.TableName {
	names := []unbottle.TableName{t.name}
	for _, r := range t.Relatives {
		names = append(names, r.TableName)
	}
	return names
}

func (t *table) lacks(source *unbottle.Table) bool {
	return !t.exists() || slices.ContainsFunc(source.Columns, func(c unbottle.Column) bool { return t.column(c.Name) == nil })
}

func (t *table) quoted() string { return pgdial.Quote(t.name.Schema, t.name.Name) }

// only names the table's own rows: a partitioned table's are its partitions',
// but an inheritance child is another table.
func (t *table) only() string {
	if t.Kind == "p" {
		return t.quoted()
	}
	return "ONLY " + t.quoted()
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}
