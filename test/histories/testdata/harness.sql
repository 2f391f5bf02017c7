-- What the test asks of the source. None of it changes a table.
CREATE SCHEMA harness;

-- sample returns the text of a value of any type, which differs with n.
CREATE FUNCTION harness.sample(type_oid oid, n int) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  t pg_type := (SELECT p FROM pg_type p WHERE oid = type_oid);
BEGIN
  IF t.typtype = 'd' THEN
    RETURN harness.sample(t.typbasetype, n);
  ELSIF t.typtype = 'e' THEN
    RETURN (SELECT (array_agg(enumlabel ORDER BY enumsortorder))[1 + n % count(*)] FROM pg_enum WHERE enumtypid = t.oid);
  ELSIF t.typtype = 'r' THEN
    RETURN '[' || harness.sample((SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid), n) || ',)';
  ELSIF t.typtype = 'c' THEN
    RETURN (SELECT concat('(', string_agg(to_json(harness.sample(atttypid, n + attnum))::text, ',' ORDER BY attnum), ')')
            FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped);
  ELSIF t.typcategory = 'A' THEN
    RETURN ARRAY[harness.sample(t.typelem, n), harness.sample(t.typelem, n + 1)]::text;
  END IF;
  RETURN CASE
    WHEN t.typcategory = 'D' THEN (timestamp '2020-01-01 00:00:00.25' + n * interval '1 hour')::text
    WHEN t.typcategory = 'S' THEN 'v' || n || repeat(' ', n % 2)
    WHEN t.typname IN ('numeric', 'float8') THEN n || '.125'
    ELSE n::text END;
END $$;

-- write returns a statement that fits the columns which the table has now.
CREATE FUNCTION harness.write(how text, name text, id int, large bool) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns text[];
  literals text[];
  some_rows text := format('WHERE id %% 3 = %s', id % 3);
BEGIN
  SELECT array_agg(quote_ident(attname) ORDER BY attnum), array_agg(CASE
      WHEN attname = 'id' THEN id::text
      -- Too random to compress, so it is stored out of line.
      WHEN large AND atttypid = 'text'::regtype AND attname = 'a'
        THEN format('(SELECT string_agg(md5((%s + n)::text), '''') FROM generate_series(1, 80) n)', id)
      WHEN (id + attnum) % 11 = 0 AND NOT attnotnull THEN 'NULL'
      ELSE quote_literal(harness.sample(atttypid, id * 10 + attnum)) END ORDER BY attnum)
    INTO columns, literals
    FROM pg_attribute
    WHERE attrelid = name::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a'
      AND (how = 'insert' OR attname <> 'id');
  IF columns IS NULL THEN
    RAISE 'no column to write';
  END IF;
  RETURN CASE how
    WHEN 'insert' THEN format('INSERT INTO %s (%s) VALUES (%s)', name, array_to_string(columns, ', '), array_to_string(literals, ', '))
    WHEN 'update' THEN format('UPDATE %s SET (%s) = ROW(%s) %s', name, array_to_string(columns, ', '), array_to_string(literals, ', '), some_rows)
    WHEN 'update one' THEN format('UPDATE %s SET %s = %s %s', name, columns[cardinality(columns)], literals[cardinality(columns)], some_rows)
    WHEN 'rekey' THEN format('UPDATE %s SET id = id + 101 %s', name, some_rows)
    WHEN 'delete' THEN format('DELETE FROM %s %s', name, some_rows) END;
END $$;

-- published returns what a mirror must hold: for each table, a query for its rows.
-- A partitioned table is one table. Without a publication, it is every logged table.
CREATE FUNCTION harness.published(publication text) RETURNS TABLE (name text, id oid, query text) LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  WITH member AS (
    SELECT format('%I.%I', schemaname, tablename)::regclass::oid AS oid,
           to_jsonb(p) -> 'attnames' AS columns, to_jsonb(p) ->> 'rowfilter' AS filter
    FROM pg_publication_tables p WHERE pubname = publication
    UNION ALL
    SELECT c.oid, NULL, NULL FROM pg_class c
    WHERE publication IS NULL AND c.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
  ), leaf AS (
    SELECT DISTINCT ON (c.oid) c.oid, coalesce(pg_partition_root(c.oid), c.oid) AS root, m.columns, m.filter
    FROM member m
    JOIN pg_class c ON c.oid = ANY (m.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(m.oid)))
    WHERE c.relpersistence = 'p' AND c.relnamespace::regnamespace::text <> 'unbottle'
  )
  SELECT format('%I.%I', n.nspname, r.relname), r.oid, string_agg(format('SELECT %s FROM ONLY %s WHERE %s',
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attname) FROM pg_attribute
      WHERE attrelid = l.oid AND attnum > 0 AND NOT attisdropped AND coalesce(l.columns ? attname, true)
        AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000)),
    l.oid::regclass, coalesce(l.filter, 'true')), ' UNION ALL ')
  FROM leaf l JOIN pg_class r ON r.oid = l.root JOIN pg_namespace n ON n.oid = r.relnamespace
  GROUP BY n.nspname, r.relname, r.oid;
END $$;

-- check_limits refuses what docs/source.md says that the producer refuses.
CREATE FUNCTION harness.check_limits(producer_runs bool) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF producer_runs AND EXISTS (SELECT FROM pg_publication WHERE NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)) THEN
    RAISE 'the publication leaves out some kinds of change';
  END IF;
  IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_class c ON c.oid = prrelid
      WHERE to_jsonb(r) ->> 'prattrs' IS NOT NULL AND (relreplident <> 'd' OR relkind = 'p' OR relispartition OR NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND to_jsonb(r) -> 'prattrs' @> to_jsonb(conkey)))) THEN
    RAISE 'a table with a column list has no key among those columns';
  END IF;
  IF EXISTS (SELECT FROM pg_publication WHERE pubviaroot) AND EXISTS (
      SELECT FROM pg_class c JOIN pg_class root ON root.oid = pg_partition_root(c.oid)
      WHERE c.oid >= 16384 AND c.relkind = 'r' AND (c.relreplident = 'f') <> (root.relreplident = 'f')) THEN
    RAISE 'a partition and the root that it is published by have different replica identities';
  END IF;
END $$;
