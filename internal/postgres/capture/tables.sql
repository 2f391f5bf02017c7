-- Publishing tables, describing them and logging their rows.
-- An old snapshot may show a catalog row twice: as it was, and as this transaction has left it.
-- So lookups take one row, and where it matters the one that nothing has replaced.

CREATE FUNCTION unbottle.ddl_write(oid, text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  written tid;
BEGIN
  INSERT INTO unbottle.ddl (rows_of, body) VALUES ($1, $2) RETURNING ctid INTO written;
  DELETE FROM unbottle.ddl WHERE ctid = written;
END $$;

-- Runs a statement of our own, and returns whether that could be done at once.
CREATE FUNCTION unbottle.ddl_try(text) RETURNS bool LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
  EXECUTE $1;
  RETURN true;
EXCEPTION WHEN OTHERS THEN
  RAISE DEBUG 'unbottle could not run %: %', $1, SQLERRM; -- LOG would log the client's whole string
  PERFORM set_config('unbottle.busy', 'on', true) WHERE SQLSTATE = '55P03' AND starts_with($1, 'ALTER PUBLICATION');
  RETURN false;
END $$;

CREATE FUNCTION unbottle.ddl_shape(oid, oid) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN ({{shape}});
END $$;

-- The partitioned tables above a relation, from the root down, and then the relation.
CREATE FUNCTION unbottle.ddl_path(oid) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  parent oid := (SELECT DISTINCT inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid AND relispartition WHERE inhrelid = $1);
BEGIN
  RETURN CASE WHEN parent IS NULL THEN ARRAY[$1] ELSE unbottle.ddl_path(parent) || $1 END;
END $$;

-- Some relations, with their partitions and children at every level.
CREATE FUNCTION unbottle.ddl_family(oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  children oid[] := ARRAY(SELECT DISTINCT inhrelid FROM pg_inherits WHERE inhparent = ANY ($1));
BEGIN
  RETURN CASE WHEN children = '{}' THEN $1 ELSE $1 || unbottle.ddl_family(children) END;
END $$;

-- The relations that hold a table's logged rows.
CREATE FUNCTION unbottle.ddl_leaves(oid) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  tree oid[] := (SELECT CASE relkind WHEN 'p' THEN unbottle.ddl_family(ARRAY[$1]) ELSE ARRAY[$1] END FROM pg_class WHERE oid = $1 LIMIT 1);
BEGIN
  RETURN ARRAY(SELECT DISTINCT oid FROM pg_class WHERE oid = ANY (tree) AND relkind = 'r' AND relpersistence = 'p');
END $$;

-- The columns of a relation's key, if the stream has them all.
CREATE FUNCTION unbottle.ddl_key(oid) RETURNS name[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT array_agg(attname ORDER BY attnum) FROM pg_class c
    JOIN pg_index k ON indrelid = c.oid AND indimmediate AND indisvalid AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
    JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
    WHERE c.oid = $1 HAVING bool_and(attgenerated = '' OR current_setting('server_version_num')::int >= 180000));
END $$;

-- The columns of a partition key, with '' for an expression.
CREATE FUNCTION unbottle.ddl_partition_key(oid) RETURNS name[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT coalesce(attname, '') FROM pg_partitioned_table CROSS JOIN unnest(partattrs::int2[]) WITH ORDINALITY part (number, place)
    LEFT JOIN pg_attribute ON attrelid = partrelid AND attnum = number WHERE partrelid = $1 ORDER BY place);
END $$;

-- Whether our own tables show the present, and can be changed with no risk of a serialization failure.
CREATE FUNCTION unbottle.ddl_may_read() RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
  RETURN current_setting('transaction_isolation') = 'read committed';
END $$;

-- Sees to the replica identity of the leaf at the end of a path, and returns whether its
-- updates work while it is published.
CREATE FUNCTION unbottle.ddl_identify(path oid[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  leaf regclass := path[cardinality(path)];
  -- An old snapshot may show a row that has been replaced since.
  identity "char" := (SELECT CASE WHEN relreplident = 'f' AND xmax <> '0' AND current_setting('transaction_isolation') <> 'read committed' THEN 'n'
    ELSE relreplident END FROM pg_class WHERE oid = leaf ORDER BY xmax <> '0' LIMIT 1);
  key name[] := unbottle.ddl_key(leaf::oid);
  keyed bool := key IS NOT NULL AND NOT EXISTS (SELECT FROM unnest(path) above WHERE NOT key @> unbottle.ddl_partition_key(above));
  may_be_full bool := NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = leaf AND attgenerated = 'v' AND NOT attisdropped);
BEGIN
  IF identity = 'f' THEN
    IF keyed AND unbottle.ddl_may_read() THEN
      IF (SELECT unbottle.ddl_try(format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', leaf)) FROM unbottle.ddl_identities WHERE relation = leaf LIMIT 1) THEN
        DELETE FROM unbottle.ddl_identities WHERE relation = leaf;
        RETURN true;
      END IF;
    END IF;
    RETURN may_be_full;
  ELSIF keyed AND identity <> 'n' THEN
    RETURN true;
  ELSIF NOT may_be_full OR NOT unbottle.ddl_try(format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', leaf)) THEN
    RETURN false;
  END IF;
  INSERT INTO unbottle.ddl_identities VALUES (leaf);
  RETURN true;
END $$;

CREATE FUNCTION unbottle.ddl_matches(patterns jsonb, schema name, relation name) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (SELECT FROM jsonb_array_elements(patterns) p WHERE schema LIKE p ->> 0 AND relation LIKE p ->> 1);
END $$;

-- Describes a table or partition. If the statement has touched it, it is first published
-- where it should be.
CREATE FUNCTION unbottle.ddl_relation(relation oid, touched bool, created bool) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  path oid[] := unbottle.ddl_path(relation);
  c record;
  root record;
  p record;
  safe bool;
  published name[] := '{}';
  listed name[] := '{}';
BEGIN
  SELECT relkind, relpersistence = 'p' AS logged INTO STRICT c FROM pg_class WHERE oid = relation ORDER BY xmax <> '0' LIMIT 1;
  SELECT nspname, relname, EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = r.oid AND deptype = 'e')
    OR nspname = 'repack' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack') AS extension
  INTO STRICT root FROM pg_class r JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = path[1] ORDER BY r.xmax <> '0' LIMIT 1;
  FOR p IN
    SELECT pubname, puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = b.oid AND prrelid = ANY (path)) AS has,
      EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = b.oid AND prrelid = relation) AS lists,
      NOT root.extension AND root.nspname <> 'pg_catalog' AND unbottle.ddl_matches(patterns -> 'include', root.nspname, root.relname)
        AND NOT unbottle.ddl_matches(patterns -> 'exclude', root.nspname, root.relname) AS wants
    FROM unbottle.ddl_publications JOIN pg_publication b ON pubname = publication WHERE c.logged ORDER BY 1
  LOOP
    IF touched AND (p.has OR p.wants) THEN
      -- A partitioned table is listed only if its partitions will inherit a key.
      safe := coalesce(safe, CASE c.relkind WHEN 'r' THEN unbottle.ddl_identify(path) ELSE p.has OR created AND unbottle.ddl_key(path[1]) IS NOT NULL END);
      IF safe AND NOT p.has THEN
        IF current_setting('unbottle.busy', true) IS DISTINCT FROM 'on' THEN
          p.has := unbottle.ddl_try(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', p.pubname, relation::regclass));
        END IF;
        listed := listed || p.pubname;
      ELSIF NOT safe AND p.lists THEN
        p.has := NOT unbottle.ddl_try(format('ALTER PUBLICATION %I DROP TABLE ONLY %s', p.pubname, relation::regclass));
      END IF;
    END IF;
    IF p.has THEN
      published := published || p.pubname;
    END IF;
  END LOOP;
  -- A row with an age of zero or less is this transaction's, or newer. Others may be out of date.
  RETURN (SELECT jsonb_build_object(
      'oid', r.oid::int8, 'name', jsonb_build_object('schema', nspname, 'name', relname), 'root', path[1]::int8,
      'touched', touched, 'created', created, 'fresh', age(r.xmin) <= 0 OR age(n.xmin) <= 0, 'leaf', relkind = 'r' AND c.logged,
      'full', relreplident = 'f', 'published', published, 'listed', listed,
      'bounds', (SELECT jsonb_agg(jsonb_build_object('columns', unbottle.ddl_partition_key(path[i - 1]), 'bound', pg_get_expr(l.relpartbound, 0)) ORDER BY i)
        FROM generate_series(2, cardinality(path)) i JOIN pg_class l ON l.oid = path[i]))
    || CASE WHEN r.oid <> path[1] THEN '{}' ELSE jsonb_build_object(
      'extension', root.extension, 'key', unbottle.ddl_key(r.oid), 'leaves', cardinality(unbottle.ddl_leaves(r.oid)),
      'columns', (SELECT jsonb_agg(jsonb_build_object('number', attnum, 'name', attname, 'type', atttypid::int8, 'modifier', atttypmod,
          'type_name', format_type(atttypid, atttypmod), 'generated', attgenerated, 'dropped', attisdropped, 'fresh', age(a.xmin) <= 0) ORDER BY attnum)
        FROM pg_attribute a WHERE attrelid = r.oid AND attnum > 0)) END
    FROM pg_class r JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = relation ORDER BY r.xmax <> '0' LIMIT 1);
END $$;

-- The tables' columns whose values are made, at any depth, of some types.
CREATE FUNCTION unbottle.ddl_uses(oid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (WITH RECURSIVE within (type) AS (
      SELECT unnest($1)
      UNION
      SELECT coalesce(c.reltype, d.objid) FROM within JOIN pg_depend d ON refclassid = 'pg_type'::regclass AND refobjid = type
      LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid AND objsubid > 0
      WHERE classid = 'pg_type'::regclass OR c.reltype <> 0)
    SELECT jsonb_agg(jsonb_build_object('table', attrelid::int8, 'column', attname) ORDER BY attrelid, attnum)
    FROM within JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = type AND classid = 'pg_class'::regclass
    JOIN pg_attribute ON attrelid = objid AND attnum = objsubid AND atttypid = type
    JOIN pg_class c ON c.oid = attrelid AND relkind IN ('r', 'p') AND NOT relispartition);
END $$;

-- The statement that makes an empty table like one that the target cannot make as the source
-- did: by CREATE TABLE AS, or as a temporary one, for which it then stands in.
CREATE FUNCTION unbottle.ddl_create(oid) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT format('CREATE %sTABLE %s (%s)%s%s', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END,
      CASE relpersistence WHEN 't' THEN 'pg_temp.' || quote_ident(relname) ELSE $1::regclass::text END,
      array_to_string(ARRAY(
        SELECT concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, typcollation)::regcollation::text,
          CASE WHEN attnotnull THEN ' NOT NULL' END, (SELECT ' DEFAULT ' || d FROM pg_attrdef, pg_get_expr(adbin, adrelid) d
            WHERE adrelid = $1 AND adnum = attnum AND attgenerated = '' AND d !~ '^nextval'))
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum > 0 ORDER BY attnum) || ARRAY(
        SELECT format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE conrelid = $1 AND contype IN ('c', 'p', 'u')), ', '),
      (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam),
      (SELECT ' WITH (' || string_agg(format('%s%I = %L', CASE o.relkind WHEN 't' THEN 'toast.' END, option_name, option_value), ', ') || ')'
        FROM pg_class o, pg_options_to_table(o.reloptions) WHERE o.oid IN (c.oid, c.reltoastrelid) AND c.relkind = 'r'))
    FROM pg_class c WHERE oid = $1);
END $$;

-- Whether a table's new rows can be logged: all of it is new, so no one else is writing; it is
-- small and local; and planning a query on it runs none of a user's functions with our rights.
CREATE FUNCTION unbottle.ddl_loggable(root oid, rewritten oid[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  leaves oid[] := unbottle.ddl_leaves(root);
  family oid[] := unbottle.ddl_family(ARRAY[root]);
BEGIN
  IF NOT leaves <@ rewritten OR EXISTS (SELECT FROM pg_foreign_table WHERE ftrelid = ANY (family)) OR EXISTS (
    SELECT FROM pg_depend part JOIN pg_depend d USING (classid, objid)
    WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = ANY (family)
      AND classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass) AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))
  THEN
    RETURN false;
  END IF;
  RETURN (SELECT sum(pg_table_size(leaf)) <= 64 * 1024 * 1024 FROM unnest(leaves) leaf);
END $$;

CREATE FUNCTION unbottle.ddl_give_up() RETURNS int8 LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'they are too large, or the statement is too near its timeout';
END $$;

-- Fails once the rows pass 64 MB as text, or the statement has used half of its timeout.
CREATE FUNCTION unbottle.ddl_log_rows(root oid) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = on SET constraint_exclusion = off SET enable_partition_pruning = off AS $$
BEGIN
  -- Unlike a cast to text, format runs nothing of a user's.
  EXECUTE format($rows$SELECT count(CASE WHEN clock_timestamp() > $3 THEN unbottle.ddl_give_up()::text ELSE unbottle.ddl_write($1, part)::text END) FROM (
      SELECT string_agg(line, '') FROM (
        SELECT line, sum(octet_length(line)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM (SELECT format('%%s', unbottle_row.*) FROM %s unbottle_row WHERE tableoid = ANY ($2) OFFSET 0) lines (line)) counted
      GROUP BY CASE WHEN bytes > 64 * 1024 * 1024 OR clock_timestamp() > $3 THEN unbottle.ddl_give_up() ELSE bytes / 65536 END) parts (part)$rows$,
    (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || root::regclass::text FROM pg_class WHERE oid = root))
  USING root, unbottle.ddl_leaves(root), statement_timestamp() + nullif(current_setting('statement_timeout')::interval, '0') / 2;
END $$;
