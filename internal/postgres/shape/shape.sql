WITH relation AS (
  SELECT c.* FROM pg_class c WHERE $1 = 'pg_class'::regclass AND c.oid = $2
  UNION ALL
  SELECT c.* FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid WHERE $1 = 'pg_type'::regclass AND t.oid = $2),
attribute AS (
  SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attnotnull, a.attcollation, a.attidentity, a.attgenerated
  FROM relation r JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped),
part (name, definition) AS (
  SELECT 'kind', concat(relkind, relpersistence) FROM relation
  UNION ALL
  SELECT 'column ' || quote_ident(attname), concat(format_type(atttypid, atttypmod),
    ' COLLATE ' || nullif(attcollation, (SELECT typcollation FROM pg_type WHERE oid = atttypid))::regcollation::text,
    CASE WHEN attnotnull THEN ' NOT NULL' END, CASE WHEN attgenerated <> '' THEN ' GENERATED' END,
    CASE attidentity WHEN 'a' THEN ' IDENTITY ALWAYS' WHEN 'd' THEN ' IDENTITY BY DEFAULT' END)
  FROM attribute
  UNION ALL
  -- pg_dump may give a child's columns another order.
  SELECT 'order', (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM attribute)
  FROM relation r WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = r.oid) AND r.relkind NOT IN ('r', 'f')
  UNION ALL
  SELECT 'default ' || quote_ident(attname), pg_get_expr(adbin, adrelid) FROM attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
  UNION ALL
  -- A mirror leaves a foreign key to an unpublished table NOT VALID.
  SELECT 'constraint ' || quote_ident(conname), CASE contype WHEN 'f' THEN regexp_replace(d, ' NOT VALID$', '') ELSE d END
  FROM (SELECT k.* FROM relation r JOIN pg_constraint k ON k.conrelid = r.oid
        UNION ALL SELECT * FROM pg_constraint WHERE $1 = 'pg_type'::regclass AND contypid = $2) k, pg_get_constraintdef(k.oid) d
  WHERE contype NOT IN ('n', 't') AND conparentid = 0
  UNION ALL
  SELECT 'index ' || indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM relation r JOIN pg_index ON indrelid = r.oid
  WHERE indisvalid AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid)
  UNION ALL
  SELECT 'trigger ' || quote_ident(tgname), pg_get_triggerdef(t.oid) FROM relation r JOIN pg_trigger t ON tgrelid = r.oid WHERE NOT tgisinternal AND tgparentid = 0
  UNION ALL
  SELECT 'parents', (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = r.oid) FROM relation r
  UNION ALL
  SELECT 'bound', pg_get_expr(relpartbound, oid) FROM relation
  UNION ALL
  SELECT 'partitioning', pg_get_partkeydef(oid) FROM relation WHERE relkind = 'p'
  UNION ALL
  SELECT 'options', concat_ws(' ', seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcycle) FROM relation r JOIN pg_sequence ON seqrelid = r.oid
  UNION ALL
  SELECT 'label ' || quote_literal(enumlabel), '' FROM pg_enum WHERE $1 = 'pg_type'::regclass AND enumtypid = $2
  UNION ALL
  SELECT 'base', concat(format_type(typbasetype, typtypmod), CASE WHEN typnotnull THEN ' NOT NULL' END)
  FROM pg_type WHERE $1 = 'pg_type'::regclass AND oid = $2 AND typtype = 'd'
  UNION ALL
  SELECT 'body', concat(pg_get_function_result(oid), ' ', left(encode(sha256(convert_to(prosrc, 'UTF8')), 'hex'), 16))
  FROM pg_proc WHERE $1 = 'pg_proc'::regclass AND oid = $2)
SELECT coalesce(jsonb_object_agg(name, definition) FILTER (WHERE definition IS NOT NULL), '{}') FROM part
