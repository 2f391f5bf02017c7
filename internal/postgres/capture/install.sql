-- unbottle's capture of DDL, version 1. It can be run again.
BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
SELECT set_config('unbottle.capturing', 'on', true);
CREATE SCHEMA IF NOT EXISTS unbottle;

-- Whoever owned the schema could put code of their own where these functions run it.
DO $$ DECLARE
  was regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'unbottle');
  routine regprocedure;
BEGIN
  IF was <> quote_ident(current_user)::regrole THEN
    EXECUTE format('ALTER SCHEMA unbottle OWNER TO CURRENT_USER; GRANT USAGE, CREATE ON SCHEMA unbottle TO %s', was);
  END IF;
  FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'unbottle'::regnamespace AND starts_with(proname, 'ddl_') LOOP
    EXECUTE format('DROP ROUTINE IF EXISTS %s CASCADE', routine);
  END LOOP;
END $$;
DROP TABLE IF EXISTS unbottle.ddl, unbottle.ddl_publications, unbottle.ddl_identities;
DROP SEQUENCE IF EXISTS unbottle.ddl_count;

-- An event is a row that is inserted and at once deleted. So are a rewritten table's rows.
CREATE TABLE unbottle.ddl (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), rows_of oid, body text NOT NULL);
-- The publications that carry events, and the LIKE patterns that choose their tables.
CREATE TABLE unbottle.ddl_publications (publication name PRIMARY KEY, patterns jsonb NOT NULL);
-- The tables that were given REPLICA IDENTITY FULL until they have a key.
CREATE TABLE unbottle.ddl_identities (relation oid PRIMARY KEY);
-- Its currval counts a string's statements, and outlives a ROLLBACK among them.
CREATE SEQUENCE unbottle.ddl_count;

-- This also stops the members of pg_write_all_data.
DO $$ BEGIN
  EXECUTE format($check$ALTER TABLE unbottle.ddl ADD CHECK (pg_has_role(%1$s::oid, 'USAGE'));
    ALTER TABLE unbottle.ddl_publications ADD CHECK (pg_has_role(%1$s::oid, 'USAGE'))$check$, quote_ident(current_user)::regrole::oid);
END $$;

-- Has a publication carry events, or without patterns no longer. Returns whether any does.
CREATE FUNCTION unbottle.ddl_register(name, jsonb) RETURNS bool LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  listed bool := EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = $1 AND prrelid = 'unbottle.ddl'::regclass);
BEGIN
  PERFORM set_config('unbottle.capturing', 'on', true);
  DELETE FROM unbottle.ddl_publications WHERE publication = $1 AND patterns IS DISTINCT FROM $2;
  INSERT INTO unbottle.ddl_publications SELECT $1, $2 WHERE $2 IS NOT NULL ON CONFLICT DO NOTHING;
  IF listed = ($2 IS NULL) AND EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND NOT puballtables) THEN
    EXECUTE format('ALTER PUBLICATION %I %s TABLE unbottle.ddl', $1, CASE WHEN listed THEN 'DROP' ELSE 'ADD' END);
  END IF;
  PERFORM set_config('unbottle.capturing', '', true);
  RETURN EXISTS (SELECT FROM unbottle.ddl_publications JOIN pg_publication ON pubname = publication);
END $$;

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
  RAISE LOG 'unbottle could not run %: %', $1, SQLERRM;
  RETURN false;
END $$;

CREATE FUNCTION unbottle.ddl_shape(oid, oid) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN ({{shape}});
END $$;

-- The partitioned tables above a relation, from the root down, and then the relation.
CREATE FUNCTION unbottle.ddl_path(oid) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  parent oid := (SELECT inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid AND relispartition WHERE inhrelid = $1);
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
  tree oid[] := (SELECT CASE relkind WHEN 'p' THEN unbottle.ddl_family(ARRAY[$1]) ELSE ARRAY[$1] END FROM pg_class WHERE oid = $1);
BEGIN
  RETURN ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (tree) AND relkind = 'r' AND relpersistence = 'p');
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

-- Sees to the replica identity of the leaf at the end of a path, and returns whether its
-- updates work while it is published.
CREATE FUNCTION unbottle.ddl_identify(path oid[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  leaf regclass := path[cardinality(path)];
  identity "char" := (SELECT relreplident FROM pg_class WHERE oid = leaf);
  key name[] := unbottle.ddl_key(leaf);
  keyed bool := key IS NOT NULL AND NOT EXISTS (SELECT FROM unnest(path) above WHERE NOT key @> unbottle.ddl_partition_key(above));
  may_be_full bool := NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = leaf AND attgenerated = 'v' AND NOT attisdropped);
BEGIN
  IF identity = 'f' THEN
    IF keyed AND EXISTS (SELECT FROM unbottle.ddl_identities WHERE relation = leaf) THEN
      IF unbottle.ddl_try(format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', leaf)) THEN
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
  INSERT INTO unbottle.ddl_identities SELECT leaf WHERE NOT EXISTS (SELECT FROM unbottle.ddl_identities WHERE relation = leaf);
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
  SELECT relkind, relpersistence = 'p' AS logged INTO STRICT c FROM pg_class WHERE oid = relation;
  SELECT nspname, relname, EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = r.oid AND deptype = 'e')
    OR nspname = 'repack' AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack') AS extension
  INTO STRICT root FROM pg_class r JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = path[1];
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
        p.has := unbottle.ddl_try(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', p.pubname, relation::regclass));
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
    FROM pg_class r JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = relation);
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

-- Whether a table's new rows can be logged: all of it is new, so no one else is writing;
-- it is small; and planning a query on it runs none of a user's functions with our rights.
CREATE FUNCTION unbottle.ddl_loggable(root oid, rewritten oid[]) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  leaves oid[] := unbottle.ddl_leaves(root);
BEGIN
  IF NOT leaves <@ rewritten OR EXISTS (
    SELECT FROM pg_depend part JOIN pg_depend d USING (classid, objid)
    WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = ANY (unbottle.ddl_family(ARRAY[root]))
      AND classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass) AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))
  THEN
    RETURN false;
  END IF;
  RETURN (SELECT sum(pg_table_size(leaf)) <= 64 * 1024 * 1024 FROM unnest(leaves) leaf);
END $$;

CREATE FUNCTION unbottle.ddl_log_rows(root oid) RETURNS void LANGUAGE plpgsql SET enable_seqscan = on SET constraint_exclusion = off SET enable_partition_pruning = off AS $$
BEGIN
  -- Unlike a cast to text, format runs nothing of a user's.
  EXECUTE format($rows$SELECT count(unbottle.ddl_write($1, page)) FROM (
      SELECT string_agg(format('%%s', unbottle_row.*), '') FROM %s unbottle_row WHERE tableoid = ANY ($2)
      GROUP BY tableoid, (ctid::text::point)[0]::int8 / 8) pages (page)$rows$,
    (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || root::regclass::text FROM pg_class WHERE oid = root))
  USING root, unbottle.ddl_leaves(root);
END $$;

-- What called a trigger's function, from its PG_CONTEXT. It is empty for a client's own statement.
CREATE FUNCTION unbottle.ddl_caller(text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN coalesce(substr($1, nullif(strpos($1, E'\n'), 0) + 1), '');
END $$;

-- The name of a setting that a statement shares with none that runs inside it.
CREATE FUNCTION unbottle.ddl_slot(kind text, caller text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN format('unbottle.%s_%s', kind, cardinality(string_to_array(caller, E'\n')));
END $$;

-- Counts the DDL statements of one string.
CREATE FUNCTION unbottle.ddl_ordinal(caller text) RETURNS int8 LANGUAGE plpgsql AS $$
DECLARE
  string int8 := hashtextextended(CASE caller WHEN '' THEN statement_timestamp()::text ELSE caller END, 0) & ((1::int8 << 62) - (1 << 22));
  slot text := unbottle.ddl_slot('count', caller);
  last int8 := nullif(current_setting(slot, true), '');
BEGIN
  IF caller = '' THEN
    BEGIN
      last := currval('unbottle.ddl_count');
    EXCEPTION WHEN object_not_in_prerequisite_state THEN NULL;
    END;
  END IF;
  last := CASE WHEN last >> 22 = string >> 22 THEN last ELSE string END + 1;
  IF caller = '' THEN
    PERFORM setval('unbottle.ddl_count', last); -- nextval would change the application's lastval
  ELSE
    PERFORM set_config(slot, last::text, true);
  END IF;
  RETURN last - string;
END $$;

-- Notes what the end of a statement no longer shows.
CREATE FUNCTION unbottle.ddl_note() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  caller text;
  slot text;
  notes jsonb;
  relation oid;
  listing name;
BEGIN
  IF current_setting('unbottle.capturing', true) = 'on' THEN
    RETURN;
  ELSIF TG_EVENT = 'ddl_command_start' AND TG_TAG <> 'ALTER TABLE' THEN
    PERFORM set_config('unbottle.extension', concat(current_setting('unbottle.extension', true), '+'), true);
    RETURN;
  ELSIF current_setting('unbottle.extension', true) <> '' THEN
    RETURN;
  END IF;
  GET DIAGNOSTICS caller = PG_CONTEXT;
  BEGIN
    caller := unbottle.ddl_caller(caller);
    slot := unbottle.ddl_slot('notes', caller);
    notes := coalesce(nullif(current_setting(slot, true), ''), '[]');
    IF TG_EVENT = 'table_rewrite' THEN
      notes := notes || jsonb_build_object('oid', pg_event_trigger_table_rewrite_oid()::int8, 'rewrite', pg_event_trigger_table_rewrite_reason());
    ELSIF TG_EVENT = 'sql_drop' THEN
      notes := notes || (SELECT coalesce(jsonb_agg(jsonb_build_object('oid', objid::int8, 'type', object_type, 'identity', object_identity,
          'names', address_names, 'original', original, 'private', is_temporary OR schema_name = 'unbottle' OR object_identity ~ '(^|[ (,])pg_temp(_\d+)?\.')), '[]')
        FROM pg_event_trigger_dropped_objects()
        WHERE original OR object_type IN ('table', 'table column', 'table constraint', 'index', 'composite type column'));
    ELSIF strpos(lower(CASE caller WHEN '' THEN current_query() ELSE caller END), 'unlogged') > 0 THEN
      -- Postgres refuses to make a listed table unlogged. If the statement does not, its end lists the table again.
      FOR relation, listing IN
        SELECT DISTINCT c.oid, pubname
        FROM regexp_matches(CASE caller WHEN '' THEN current_query() ELSE caller END,
          '\mALTER\s+TABLE\s+(?:IF\s+EXISTS\s+)?(?:ONLY\s+)?(?:(?:"(?:[^"]|"")+"|[^\s".;]+)\s*\.\s*)*("(?:[^"]|"")+"|[^\s".;]+)[^;]*\mSET\s+UNLOGGED\M', 'gi') spelled
        JOIN pg_class c ON relname = (parse_ident(spelled[1]))[1]::name AND pg_has_role(session_user, relowner, 'MEMBER')
        JOIN pg_publication_rel ON prrelid = c.oid JOIN pg_publication p ON p.oid = prpubid JOIN unbottle.ddl_publications ON publication = pubname
      LOOP
        PERFORM set_config('unbottle.capturing', 'on', true);
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', listing, relation::regclass);
        PERFORM set_config('unbottle.capturing', '', true);
        notes := notes || jsonb_build_object('oid', relation::int8, 'unlisted', true);
      END LOOP;
    END IF;
    PERFORM set_config(slot, notes::text, true);
  EXCEPTION WHEN OTHERS THEN
    PERFORM set_config('unbottle.fault', SQLERRM, true) WHERE TG_EVENT <> 'ddl_command_start';
  END;
END $$;

-- Notes what the next trigger's own rights and settings hide. It runs as the user.
CREATE FUNCTION unbottle.ddl_session() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_catalog.set_config('unbottle.session', pg_catalog.json_build_object('role', current_user, 'settings',
    (SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name)) FROM pg_catalog.unnest('{{settings}}'::pg_catalog.text[]) name))::pg_catalog.text, true);
END $$;

-- Writes the event for a statement that has ended.
CREATE FUNCTION unbottle.ddl_event(tag text, caller text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  event jsonb := current_setting('unbottle.session');
  string text := CASE caller WHEN '' THEN current_query() ELSE caller END;
  slot text := unbottle.ddl_slot('notes', caller);
  notes jsonb := coalesce(nullif(current_setting(slot, true), ''), '[]');
  ordinal int8 := 1;
  commands jsonb;
  drops jsonb;
  named oid[];
  created oid[];
  rewritten oid[];
  touched oid[];
  logged oid[];
  relations jsonb;
  timeout interval := current_setting('statement_timeout');
BEGIN
  PERFORM set_config(slot, '', true);
  IF current_setting('unbottle.fault', true) <> '' THEN
    RAISE '%', current_setting('unbottle.fault');
  END IF;
  -- A table that is taken off a list is listed again, before any of its rows go unpublished.
  IF tag = 'ALTER PUBLICATION' THEN
    IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication b ON b.oid = prpubid JOIN unbottle.ddl_publications ON publication = pubname
      WHERE age(r.xmin) <= 0 AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
    THEN
      RAISE 'a publication that carries DDL must send whole tables: list the table again without its row filter or column list';
    END IF;
    notes := notes || (SELECT coalesce(jsonb_agg(jsonb_build_object('oid', c.oid::int8, 'unlisted', true)), '[]')
      FROM jsonb_to_recordset(notes) n (type text, names text[]) JOIN pg_namespace s ON nspname = names[1]::name
      JOIN pg_class c ON relnamespace = s.oid AND relname = names[2]::name WHERE n.type = 'publication relation');
  END IF;
  IF string ~ ';\s*\S' THEN
    ordinal := unbottle.ddl_ordinal(caller);
  END IF;
  SELECT jsonb_agg(jsonb_build_object('class', classid::int8, 'oid', objid::int8, 'tag', command_tag, 'type', object_type,
      'private', schema_name IN ('pg_temp', 'unbottle') OR object_identity ~ '(^|[ (,])(pg_temp(_\d+)?|unbottle)\.|^unbottle$' OR EXISTS (
        -- What depends on something temporary goes with it.
        SELECT FROM pg_depend d WHERE d.classid = e.classid AND d.objid = e.objid AND d.objsubid = 0 AND pg_my_temp_schema() = CASE refclassid
          WHEN 'pg_class'::regclass THEN (SELECT relnamespace FROM pg_class WHERE oid = refobjid)
          WHEN 'pg_type'::regclass THEN (SELECT typnamespace FROM pg_type WHERE oid = refobjid)
          WHEN 'pg_proc'::regclass THEN (SELECT pronamespace FROM pg_proc WHERE oid = refobjid) END)))
  INTO commands FROM pg_event_trigger_ddl_commands() e;
  drops := jsonb_path_query_array(notes, '$[*] ? (@.original == true && !(@.private == true))');
  named := ARRAY(SELECT (n ->> 'oid')::oid FROM jsonb_array_elements(notes) n WHERE n ? 'unlisted');
  IF drops = '[]' AND named = '{}' AND NOT EXISTS (SELECT FROM jsonb_array_elements(commands) c WHERE (c ->> 'private')::bool IS NOT true) AND tag <> 'DROP OWNED'
    OR NOT EXISTS (SELECT FROM unbottle.ddl_publications JOIN pg_publication ON pubname = publication)
  THEN
    RETURN;
  END IF;

  rewritten := ARRAY(SELECT (n ->> 'oid')::oid FROM jsonb_array_elements(notes) n WHERE n ? 'rewrite');
  created := ARRAY(SELECT oid FROM jsonb_to_recordset(commands) c (oid oid, tag text) WHERE c.tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'));
  named := named || ARRAY(
    SELECT CASE class
      WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid)
      WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = c.oid)
      WHEN 'pg_publication_rel'::regclass THEN (SELECT prrelid FROM pg_publication_rel WHERE oid = c.oid)
      WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = c.oid)
      WHEN 'pg_type'::regclass THEN (SELECT typrelid FROM pg_type WHERE oid = c.oid) END
    FROM jsonb_to_recordset(commands) c (class oid, oid oid)
    UNION ALL
    SELECT CASE WHEN n.type = 'table constraint' THEN (SELECT c.oid FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace WHERE nspname = names[1]::name AND relname = names[2]::name)
      ELSE n.oid END
    FROM jsonb_to_recordset(notes) n (oid oid, type text, names text[]) WHERE n.type IN ('table column', 'table constraint', 'composite type column'));
  -- Postgres names neither a detached partition, nor a dropped index's table, nor the tables of a type or schema.
  IF tag = 'ALTER TABLE' AND string ~* '\mDETACH\M' THEN
    named := named || ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND age(xmin) <= 0
      AND strpos(lower(string), lower(replace(relname, '"', '""'))) > 0);
  END IF;
  IF notes @> '[{"type": "index"}]' THEN
    named := named || ARRAY(SELECT oid FROM pg_class c WHERE relreplident = 'i' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident));
  END IF;
  touched := named || rewritten;
  IF tag = 'ALTER TYPE' THEN
    touched := touched || ARRAY(SELECT oid FROM pg_class WHERE reloftype IN (SELECT reltype FROM pg_class WHERE oid = ANY (named)));
  END IF;
  IF tag = 'ALTER SCHEMA' THEN
    touched := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = (commands -> 0 ->> 'oid')::oid);
  END IF;
  IF tag NOT IN ('CREATE TABLE', 'CREATE INDEX', 'CREATE TRIGGER', 'COMMENT') THEN
    touched := unbottle.ddl_family(touched);
  END IF;
  touched := ARRAY(SELECT c.oid FROM pg_class c WHERE c.oid = ANY (touched) AND relkind IN ('r', 'p') AND relpersistence <> 't'
    AND c.oid >= 16384 AND relnamespace <> 'unbottle'::regnamespace);
  DELETE FROM unbottle.ddl_identities WHERE relation = ANY (ARRAY(SELECT oid FROM jsonb_to_recordset(notes) n (oid oid, type text) WHERE type = 'table'));

  -- A partition's root is described before it, even if only for its name and columns.
  SELECT jsonb_agg(unbottle.ddl_relation(oid, oid = ANY (touched), oid = ANY (created))) INTO relations
  FROM (SELECT oid FROM (SELECT unnest(touched) UNION SELECT (unbottle.ddl_path(t))[1] FROM unnest(touched) t) r (oid)
    ORDER BY cardinality(unbottle.ddl_path(oid)), oid) ordered;
  IF tag IN ('CREATE TABLE AS', 'SELECT INTO') THEN
    rewritten := created;
    event := event || jsonb_build_object('create', unbottle.ddl_create(created[1]));
  END IF;

  event := event || jsonb_build_object('version', 1, 'major', current_setting('server_version_num')::int / 10000,
    'tag', tag, 'nested', caller <> '', 'ordinal', ordinal, 'relations', relations,
    'types', (SELECT jsonb_agg(DISTINCT c -> 'type') FROM jsonb_array_elements(coalesce(commands, '[]') || drops) c),
    'drops', drops, 'dropped', jsonb_path_query_array(notes, '$[*] ? (@.type == "table").oid'),
    'rewrites', jsonb_path_query_array(notes, '$[*] ? (exists(@.rewrite))'), 'unlisted', jsonb_path_query_array(notes, '$[*] ? (@.unlisted == true).oid'),
    'roles', ARRAY(SELECT rolname FROM pg_roles, lower(string) lowered WHERE oid >= 16384 AND strpos(lowered, lower(replace(rolname, '"', '""'))) > 0),
    'objects', (SELECT jsonb_agg(jsonb_build_object('type', a.type, 'names', object_names, 'args', object_args, 'created', made,
        'identity', (pg_identify_object(class, o.oid, 0)).identity, 'shape', unbottle.ddl_shape(class, o.oid)))
      FROM (SELECT class, oid, bool_or(made) AS made FROM (
          SELECT class, oid, c.tag ~ '^(CREATE|SELECT)' FROM jsonb_to_recordset(commands) c (class oid, oid oid, tag text, type text, private bool)
          WHERE class IN ('pg_class'::regclass, 'pg_type'::regclass, 'pg_proc'::regclass, 'pg_namespace'::regclass) AND private IS NOT true
          UNION ALL
          SELECT CASE relkind WHEN 'c' THEN 'pg_type'::regclass ELSE tableoid END, CASE relkind WHEN 'c' THEN reltype ELSE oid END, false
          FROM pg_class WHERE oid = ANY (named) AND relkind IN ('r', 'p', 'm', 'c') AND relpersistence <> 't') all_named (class, oid, made)
        WHERE oid >= 16384 GROUP BY 1, 2) o, pg_identify_object_as_address(class, o.oid, 0) a
      WHERE a.type NOT IN ('index', 'toast table', 'composite type')));
  IF tag = 'ALTER TABLE' AND string ~* '\mADD\M' THEN
    event := event || jsonb_build_object('fills', (SELECT jsonb_agg(jsonb_build_object('root', (unbottle.ddl_path(c.oid))[1]::int8,
        'table', jsonb_build_object('schema', nspname, 'name', relname), 'column', attname, 'value', array_to_string(attmissingval, '')))
      FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
      WHERE attrelid = ANY (touched) AND atthasmissing AND NOT attisdropped AND age(a.xmin) <= 0));
  END IF;
  IF tag ~ '^(ALTER|DROP) ' THEN
    event := event || jsonb_build_object('uses', unbottle.ddl_uses(ARRAY(
      SELECT reltype FROM pg_class WHERE oid = ANY (named || touched)
      UNION SELECT oid FROM jsonb_to_recordset(commands) c (class oid, oid oid) WHERE class = 'pg_type'::regclass AND tag = 'ALTER TYPE')),
      'drops_attributes', notes @> '[{"type": "table column"}]' OR notes @> '[{"type": "composite type column"}]');
  END IF;
  IF tag IN ('CREATE TABLE', 'ALTER TABLE', 'GRANT', 'REVOKE') AND pg_my_temp_schema() <> 0 THEN
    event := event || jsonb_build_object('stand_ins', (SELECT jsonb_agg(jsonb_build_object('name', name,
        'create', CASE kind WHEN 'TABLE' THEN unbottle.ddl_create(objid) ELSE pg_get_functiondef(objid) END,
        'drop', format('DROP %s pg_temp.%I%s', kind, name, CASE kind WHEN 'FUNCTION' THEN '(' || pg_get_function_identity_arguments(objid) || ')' END)))
      FROM pg_depend, LATERAL (
        SELECT 'TABLE', relname FROM pg_class WHERE tableoid = classid AND oid = objid AND relkind IN ('r', 'p', 'v') AND tag <> 'ALTER TABLE'
        UNION ALL
        SELECT 'FUNCTION', proname FROM pg_proc WHERE tableoid = classid AND oid = objid AND prokind = 'f') temporary (kind, name)
      WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema() AND strpos(lower(string), lower(replace(name, '"', '""'))) > 0));
  END IF;
  IF starts_with(caller, 'SQL function "') THEN
    event := event || jsonb_build_object('bodies', (SELECT jsonb_agg(DISTINCT prosrc) FROM pg_proc
      WHERE proname = substring(caller FROM '^SQL function "([^\n]*)" ')::name AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql')));
  END IF;
  -- A string of many statements is logged once in a transaction.
  IF current_setting('unbottle.string', true) IS DISTINCT FROM hashtextextended(string, 0)::text THEN
    PERFORM set_config('unbottle.string', hashtextextended(string, 0)::text, true);
    event := event || jsonb_build_object('string', string);
  END IF;

  -- A plain change of type can be repeated on the target's rows. Logging takes about
  -- twice as long as the rewrite did, which must not run the statement into its timeout.
  IF rewritten <> '{}' AND (event ? 'create' OR string ~* '\m(USING|ADD)\M' OR notes @> '[{"rewrite": 1}]')
    AND (timeout = '0' OR clock_timestamp() - statement_timestamp() < timeout / 10)
  THEN
    BEGIN
      logged := ARRAY(SELECT root FROM jsonb_to_recordset(relations) r (oid oid, root oid, published name[])
        WHERE oid = ANY (rewritten) AND published <> '{}' GROUP BY root HAVING unbottle.ddl_loggable(root, rewritten));
      PERFORM unbottle.ddl_write(NULL::oid, (event || jsonb_build_object('logged', logged::int8[]))::text);
      PERFORM unbottle.ddl_log_rows(root) FROM unnest(logged) root;
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      RAISE LOG 'unbottle could not log the new rows, and will copy them: %', SQLERRM;
    END;
  END IF;
  PERFORM unbottle.ddl_write(NULL::oid, event::text);
END $$;

CREATE FUNCTION unbottle.ddl_end() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 3
SET bytea_output = hex SET lc_monetary = 'C' SET standard_conforming_strings = on SET quote_all_identifiers = off SET row_security = off
SET jit = off SET enable_seqscan = off SET enable_indexscan = on SET enable_nestloop = on SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  caller text;
  extension text := coalesce(current_setting('unbottle.extension', true), '');
BEGIN
  IF current_setting('unbottle.capturing', true) = 'on' THEN
    RETURN;
  END IF;
  -- An extension's script is repeated by the one statement that ran it.
  IF TG_TAG IN ('CREATE EXTENSION', 'ALTER EXTENSION') THEN
    extension := set_config('unbottle.extension', substr(extension, 2), true);
  END IF;
  IF extension <> '' THEN
    RETURN;
  END IF;
  GET DIAGNOSTICS caller = PG_CONTEXT;
  BEGIN
    PERFORM set_config('unbottle.capturing', 'on', true);
    PERFORM unbottle.ddl_event(TG_TAG, unbottle.ddl_caller(caller));
    PERFORM set_config('unbottle.capturing', '', true);
  EXCEPTION WHEN OTHERS THEN
    PERFORM set_config('unbottle.fault', '', true);
    RAISE WARNING 'unbottle could not capture this statement, and its mirrors will stop here: %', SQLERRM;
    INSERT INTO unbottle.ddl (body) VALUES (jsonb_build_object('version', 1, 'tag', TG_TAG, 'fault', SQLSTATE || ': ' || SQLERRM));
    DELETE FROM unbottle.ddl;
  END;
EXCEPTION WHEN OTHERS THEN -- the table itself is broken, which stops the producer
  RAISE WARNING 'unbottle could not write to unbottle.ddl: %', SQLERRM;
END $$;

-- PG_CONTEXT must be in English, and only a superuser may see to that.
DO $$ BEGIN
  ALTER FUNCTION unbottle.ddl_note() SET lc_messages = 'C';
  ALTER FUNCTION unbottle.ddl_end() SET lc_messages = 'C';
EXCEPTION WHEN insufficient_privilege THEN NULL;
END $$;

-- Default privileges may have given others rights on all these.
DO $$ DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', object, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) FROM (
      SELECT 'FUNCTION ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner)), proowner FROM pg_proc
      WHERE pronamespace = 'unbottle'::regnamespace AND starts_with(proname, 'ddl_')
      UNION ALL
      SELECT 'TABLE ' || oid::regclass, relacl, relowner FROM pg_class WHERE relnamespace = 'unbottle'::regnamespace AND starts_with(relname, 'ddl')
    ) ours (object, acl, owner), aclexplode(acl) WHERE grantee <> owner
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
-- Whoever dumps the database must be able to read them. No one else ever sees an event's row.
GRANT USAGE ON SCHEMA unbottle TO PUBLIC;
GRANT SELECT ON unbottle.ddl, unbottle.ddl_publications, unbottle.ddl_identities, unbottle.ddl_count TO PUBLIC;
GRANT EXECUTE ON FUNCTION unbottle.ddl_register(name, jsonb) TO {{role}};

-- Triggers fire in the order of their names, and these should come before any other that runs DDL.
CREATE EVENT TRIGGER "0_unbottle_1_start" ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'CREATE EXTENSION', 'ALTER EXTENSION') EXECUTE FUNCTION unbottle.ddl_note();
CREATE EVENT TRIGGER "0_unbottle_2_rewrite" ON table_rewrite EXECUTE FUNCTION unbottle.ddl_note();
CREATE EVENT TRIGGER "0_unbottle_3_drop" ON sql_drop EXECUTE FUNCTION unbottle.ddl_note();
CREATE EVENT TRIGGER "0_unbottle_4_session" ON ddl_command_end EXECUTE FUNCTION unbottle.ddl_session();
CREATE EVENT TRIGGER "0_unbottle_5_end" ON ddl_command_end EXECUTE FUNCTION unbottle.ddl_end();
ALTER EVENT TRIGGER "0_unbottle_1_start" ENABLE ALWAYS;
ALTER EVENT TRIGGER "0_unbottle_2_rewrite" ENABLE ALWAYS;
ALTER EVENT TRIGGER "0_unbottle_3_drop" ENABLE ALWAYS;
ALTER EVENT TRIGGER "0_unbottle_4_session" ENABLE ALWAYS;
ALTER EVENT TRIGGER "0_unbottle_5_end" ENABLE ALWAYS;
COMMIT;
