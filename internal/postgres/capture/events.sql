-- The triggers' functions, and what an event says.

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

-- What a string's text says, worked out once however many statements it has.
CREATE FUNCTION unbottle.ddl_facts(string text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  spelling constant text := '(?:"(?:[^"]|"")+"|[^\s".;,()]+)';
  key text := concat(hashtextextended(string, 0), ' ', (SELECT max(oid) FROM pg_roles));
  facts jsonb := nullif(current_setting('unbottle.facts', true), '');
  lowered text;
BEGIN
  IF facts ->> 'key' = key THEN
    RETURN facts;
  END IF;
  lowered := lower(string);
  facts := jsonb_build_object('key', key, 'several', string ~ ';\s*\S', 'adds', lowered ~ '\madd\M', 'uses', lowered ~ '\musing\M', 'detaches', lowered ~ '\mdetach\M',
    'roles', ARRAY(SELECT rolname FROM pg_roles WHERE oid >= 16384 AND strpos(lowered, lower(replace(rolname, '"', '""'))) > 0),
    'temporary', ARRAY(SELECT DISTINCT spelled[1] FROM regexp_matches(string, '\m(?:LIKE\s+(?:pg_temp\.)?|pg_temp\.)(' || spelling || ')', 'gi') spelled
      WHERE lowered ~ '\mtemp' OR pg_my_temp_schema() <> 0),
    'unlogged', ARRAY(SELECT DISTINCT spelled[1] FROM regexp_matches(string,
      '\mALTER\s+TABLE\s+(?:IF\s+EXISTS\s+)?(?:ONLY\s+)?(' || spelling || '(?:\s*\.\s*' || spelling || ')*)[^;]*\mSET\s+UNLOGGED\M', 'gi') spelled
      WHERE strpos(lowered, 'unlogged') > 0));
  PERFORM set_config('unbottle.facts', facts::text, true);
  RETURN facts;
END $$;

-- Notes what the end of a statement no longer shows.
CREATE FUNCTION unbottle.ddl_note() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET jit = off AS $$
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
    ELSE
      -- Postgres refuses to make a listed table unlogged. If the statement does not, its end lists the table again.
      FOR relation, listing IN
        SELECT DISTINCT c.oid, pubname
        FROM jsonb_array_elements_text(unbottle.ddl_facts(CASE caller WHEN '' THEN current_query() ELSE caller END) -> 'unlogged') spelled
        CROSS JOIN parse_ident(spelled) parts
        JOIN pg_class c ON relname = parts[cardinality(parts)]::name AND pg_has_role(session_user, relowner, 'MEMBER')
        JOIN pg_namespace n ON n.oid = relnamespace AND nspname = coalesce(parts[cardinality(parts) - 1]::name, nspname)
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
EXCEPTION WHEN OTHERS THEN NULL; -- the next one then reports a fault
END $$;

-- The statement's commands. Private ones concern what is temporary, or ours.
CREATE FUNCTION unbottle.ddl_commands() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT coalesce(jsonb_agg(jsonb_build_object('class', classid::int8, 'oid', objid::int8, 'tag', command_tag, 'type', object_type,
      'private', (schema_name IN ('pg_temp', 'unbottle') OR object_identity ~ '(^|[ (,])(pg_temp(_\d+)?|unbottle)\.|^unbottle$' OR EXISTS (
        -- What depends on something temporary goes with it.
        SELECT FROM pg_depend d WHERE d.classid = e.classid AND d.objid = e.objid AND d.objsubid = 0 AND pg_my_temp_schema() = CASE refclassid
          WHEN 'pg_class'::regclass THEN (SELECT relnamespace FROM pg_class WHERE oid = refobjid LIMIT 1)
          WHEN 'pg_type'::regclass THEN (SELECT typnamespace FROM pg_type WHERE oid = refobjid LIMIT 1)
          WHEN 'pg_proc'::regclass THEN (SELECT pronamespace FROM pg_proc WHERE oid = refobjid LIMIT 1) END)) IS TRUE)), '[]')
    FROM pg_event_trigger_ddl_commands() e);
END $$;

-- Notes the tables that ALTER PUBLICATION has taken off a list, to be listed again before any of their rows go unpublished.
CREATE FUNCTION unbottle.ddl_unlisted(notes jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication b ON b.oid = prpubid JOIN unbottle.ddl_publications ON publication = pubname
    WHERE age(r.xmin) <= 0 AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
  THEN
    RAISE 'a publication that carries DDL must send whole tables: list the table again without its row filter or column list';
  END IF;
  RETURN (SELECT coalesce(jsonb_agg(jsonb_build_object('oid', c.oid::int8, 'unlisted', true)), '[]')
    FROM jsonb_to_recordset(notes) n (type text, names text[]) JOIN pg_namespace s ON nspname = names[1]::name
    JOIN pg_class c ON relnamespace = s.oid AND relname = names[2]::name WHERE n.type = 'publication relation');
END $$;

-- The relations that a statement has itself changed. detaching is its string, if that may detach a partition.
CREATE FUNCTION unbottle.ddl_named(commands jsonb, notes jsonb, detaching text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  named oid[] := ARRAY(
    SELECT CASE class
      WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid)
      WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = c.oid)
      WHEN 'pg_publication_rel'::regclass THEN (SELECT prrelid FROM pg_publication_rel WHERE oid = c.oid)
      WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = c.oid)
      WHEN 'pg_type'::regclass THEN (SELECT typrelid FROM pg_type WHERE oid = c.oid) END
    FROM jsonb_to_recordset(commands) c (class oid, oid oid)
    UNION ALL
    SELECT CASE WHEN n.type = 'table constraint'
      THEN (SELECT DISTINCT c.oid FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace WHERE nspname = names[1]::name AND relname = names[2]::name) ELSE n.oid END
    FROM jsonb_to_recordset(notes) n (oid oid, type text, names text[], unlisted bool)
    WHERE unlisted OR n.type IN ('table column', 'table constraint', 'composite type column'));
BEGIN
  -- Postgres names neither a detached partition nor a dropped index's table.
  IF detaching IS NOT NULL THEN
    detaching := lower(detaching);
    named := named || ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition AND age(xmin) <= 0
      AND strpos(detaching, lower(replace(relname, '"', '""'))) > 0);
  END IF;
  IF notes @> '[{"type": "index"}]' THEN
    named := named || ARRAY(SELECT oid FROM pg_class c WHERE relreplident = 'i' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident));
  END IF;
  RETURN named;
END $$;

-- The user's tables that have changed with some relations: they, their children, and those of a type or schema.
CREATE FUNCTION unbottle.ddl_touched(tag text, commands jsonb, touched oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
  IF tag = 'ALTER TYPE' THEN
    touched := touched || ARRAY(SELECT oid FROM pg_class WHERE reloftype IN (SELECT reltype FROM pg_class WHERE oid = ANY (touched)));
  ELSIF tag = 'ALTER SCHEMA' THEN
    touched := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = (commands -> 0 ->> 'oid')::oid);
  END IF;
  IF tag NOT IN ('CREATE TABLE', 'CREATE INDEX', 'CREATE TRIGGER', 'COMMENT') THEN
    touched := unbottle.ddl_family(touched);
  END IF;
  RETURN ARRAY(SELECT c.oid FROM pg_class c WHERE c.oid = ANY (touched) AND relkind IN ('r', 'p') AND relpersistence <> 't'
    AND c.oid >= 16384 AND relnamespace <> 'unbottle'::regnamespace);
END $$;

-- The addresses and shapes by which a target is checked.
CREATE FUNCTION unbottle.ddl_objects(commands jsonb, named oid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT jsonb_agg(jsonb_build_object('type', a.type, 'names', object_names, 'args', object_args, 'created', made,
      'identity', (pg_identify_object(class, o.oid, 0)).identity, 'shape', unbottle.ddl_shape(class::oid, o.oid::oid)))
    FROM (SELECT class, oid, bool_or(made) AS made FROM (
        SELECT class, oid, tag ~ '^(CREATE|SELECT)' FROM jsonb_to_recordset(commands) c (class oid, oid oid, tag text, private bool)
        WHERE class IN ('pg_class'::regclass, 'pg_type'::regclass, 'pg_proc'::regclass, 'pg_namespace'::regclass) AND NOT private
        UNION ALL
        SELECT CASE relkind WHEN 'c' THEN 'pg_type'::regclass ELSE tableoid END, CASE relkind WHEN 'c' THEN reltype ELSE oid END, false
        FROM pg_class WHERE oid = ANY (named) AND relkind IN ('r', 'p', 'm', 'c') AND relpersistence <> 't') all_named (class, oid, made)
      WHERE oid >= 16384 GROUP BY 1, 2) o, pg_identify_object_as_address(class, o.oid, 0) a
    WHERE a.type NOT IN ('index', 'toast table', 'composite type'));
END $$;

-- What old rows have in the columns with defaults that this transaction may have added.
CREATE FUNCTION unbottle.ddl_fills(touched oid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT jsonb_agg(jsonb_build_object('root', (unbottle.ddl_path(c.oid))[1]::int8,
      'table', jsonb_build_object('schema', nspname, 'name', relname), 'column', attname, 'value', array_to_string(attmissingval, '')))
    FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid AND relkind = 'r' JOIN pg_namespace n ON n.oid = relnamespace
    WHERE attrelid = ANY (touched) AND (atthasmissing OR atthasdef AND attgenerated = '') AND NOT attisdropped AND age(a.xmin) <= 0);
END $$;

-- How to make and drop the likenesses of the session's temporary tables and functions with some names.
CREATE FUNCTION unbottle.ddl_stand_ins(spellings jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT jsonb_agg(jsonb_build_object('name', name,
      'create', CASE kind WHEN 'TABLE' THEN unbottle.ddl_create(oid)
        ELSE regexp_replace(pg_get_functiondef(oid), '^(CREATE OR REPLACE FUNCTION pg_temp)_\d+', '\1') END, -- Postgres 14 gives its number
      'drop', format('DROP %s pg_temp.%I%s', kind, name, CASE kind WHEN 'FUNCTION' THEN '(' || pg_get_function_identity_arguments(oid) || ')' END)))
    FROM (SELECT DISTINCT (CASE WHEN starts_with(s, '"') THEN replace(btrim(s, '"'), '""', '"') ELSE lower(s) END)::name
      FROM jsonb_array_elements_text(spellings) s) names (name), LATERAL (
      SELECT 'TABLE', oid FROM pg_class WHERE relname = name AND relnamespace = pg_my_temp_schema() AND relkind IN ('r', 'p', 'v')
      UNION ALL
      SELECT 'FUNCTION', oid FROM pg_proc WHERE proname = name AND pronamespace = pg_my_temp_schema() AND prokind = 'f') temporary (kind, oid));
END $$;

-- Writes an event, and after it the new rows of those of its tables that can be logged.
CREATE FUNCTION unbottle.ddl_write_with_rows(event jsonb, rewritten oid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  logged oid[];
BEGIN
  logged := ARRAY(SELECT root FROM jsonb_to_recordset(event -> 'relations') r (oid oid, root oid, published name[])
    WHERE oid = ANY (rewritten) AND published <> '{}' GROUP BY root HAVING unbottle.ddl_loggable(root, rewritten));
  PERFORM unbottle.ddl_write(NULL::oid, (event || jsonb_build_object('logged', logged::int8[]))::text);
  PERFORM unbottle.ddl_log_rows(root) FROM unnest(logged) root;
EXCEPTION WHEN OTHERS THEN
  RAISE DEBUG 'unbottle could not log the new rows, and will copy them: %', SQLERRM;
  PERFORM unbottle.ddl_write(NULL::oid, event::text);
END $$;

-- Writes the event for a statement that has ended.
CREATE FUNCTION unbottle.ddl_event(tag text, caller text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  event jsonb := current_setting('unbottle.session');
  string text := CASE caller WHEN '' THEN current_query() ELSE caller END;
  facts jsonb := unbottle.ddl_facts(string);
  slot text := unbottle.ddl_slot('notes', caller);
  notes jsonb := coalesce(nullif(current_setting(slot, true), ''), '[]');
  ordinal int8 := CASE WHEN (facts -> 'several')::bool THEN unbottle.ddl_ordinal(caller) ELSE 1 END;
  commands jsonb := unbottle.ddl_commands();
  drops jsonb := jsonb_path_query_array(notes, '$[*] ? (@.original == true && !(@.private == true))');
  named oid[];
  created oid[];
  rewritten oid[];
  touched oid[];
BEGIN
  PERFORM set_config(slot, '', true);
  IF current_setting('unbottle.fault', true) <> '' THEN
    RAISE '%', current_setting('unbottle.fault');
  ELSIF tag = 'ALTER PUBLICATION' THEN
    notes := notes || unbottle.ddl_unlisted(notes);
  END IF;
  -- An old snapshot may not show the publication.
  IF drops = '[]' AND NOT notes @> '[{"unlisted": true}]' AND NOT commands @> '[{"private": false}]' AND tag <> 'DROP OWNED'
    OR unbottle.ddl_may_read() AND NOT EXISTS (SELECT FROM unbottle.ddl_publications JOIN pg_publication ON pubname = publication)
  THEN
    RETURN;
  END IF;

  created := ARRAY(SELECT oid FROM jsonb_to_recordset(commands) c (oid oid, tag text) WHERE c.tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'));
  rewritten := ARRAY(SELECT oid FROM jsonb_to_recordset(notes) n (oid oid, rewrite int) WHERE rewrite IS NOT NULL);
  named := unbottle.ddl_named(commands, notes, CASE WHEN tag = 'ALTER TABLE' AND (facts -> 'detaches')::bool THEN string END);
  touched := unbottle.ddl_touched(tag, commands, named || rewritten);
  IF notes @> '[{"type": "table"}]' AND unbottle.ddl_may_read() THEN
    DELETE FROM unbottle.ddl_identities WHERE relation = ANY (ARRAY(SELECT oid FROM jsonb_to_recordset(notes) n (oid oid, type text) WHERE type = 'table'));
  END IF;
  event := event || jsonb_build_object('version', 1, 'major', current_setting('server_version_num')::int / 10000,
    'tag', tag, 'nested', caller <> '', 'ordinal', ordinal, 'roles', facts -> 'roles', 'snapshot', pg_current_snapshot()::text,
    'types', jsonb_path_query_array(commands || drops, '$[*].type'), 'drops', drops, 'dropped', jsonb_path_query_array(notes, '$[*] ? (@.type == "table").oid'),
    'rewrites', jsonb_path_query_array(notes, '$[*] ? (exists(@.rewrite))'), 'unlisted', jsonb_path_query_array(notes, '$[*] ? (@.unlisted == true).oid'),
    -- A partition's root is described before it, even if only for its name and columns.
    'relations', (SELECT jsonb_agg(unbottle.ddl_relation(oid, oid = ANY (touched), oid = ANY (created)))
      FROM (SELECT oid FROM (SELECT unnest(touched) UNION SELECT (unbottle.ddl_path(t))[1] FROM unnest(touched) t) r (oid)
        ORDER BY cardinality(unbottle.ddl_path(oid)), oid) ordered));
  event := event || jsonb_build_object('objects', unbottle.ddl_objects(commands, named));

  IF tag IN ('CREATE TABLE AS', 'SELECT INTO') THEN
    rewritten := created;
    event := event || jsonb_build_object('create', unbottle.ddl_create(created[1]));
  END IF;
  IF tag = 'ALTER TABLE' AND (facts -> 'adds')::bool AND rewritten = '{}' THEN
    event := event || jsonb_build_object('fills', unbottle.ddl_fills(touched));
  END IF;
  IF tag ~ '^(ALTER|DROP) ' THEN
    event := event || jsonb_build_object('uses', unbottle.ddl_uses(ARRAY(
      SELECT reltype FROM pg_class WHERE oid = ANY (named || touched)
      UNION SELECT oid FROM jsonb_to_recordset(commands) c (class oid, oid oid) WHERE class = 'pg_type'::regclass AND tag = 'ALTER TYPE')),
      'drops_attributes', notes @> '[{"type": "table column"}]' OR notes @> '[{"type": "composite type column"}]');
  END IF;
  IF tag IN ('CREATE TABLE', 'ALTER TABLE') AND facts -> 'temporary' <> '[]' THEN
    event := event || jsonb_build_object('stand_ins', unbottle.ddl_stand_ins(facts -> 'temporary'));
  END IF;
  IF starts_with(caller, 'SQL function "') THEN
    event := event || jsonb_build_object('bodies', (SELECT jsonb_agg(DISTINCT prosrc) FROM pg_proc
      WHERE proname = substring(caller FROM '^SQL function "([^\n]*)" ')::name AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql')));
  END IF;
  IF current_setting('unbottle.string', true) IS DISTINCT FROM facts ->> 'key' THEN
    PERFORM set_config('unbottle.string', facts ->> 'key', true);
    event := event || jsonb_build_object('string', string);
  END IF;

  -- A plain change of type can be repeated on the target's rows.
  IF rewritten <> '{}' AND (event ? 'create' OR (facts -> 'adds')::bool OR (facts -> 'uses')::bool OR notes @> '[{"rewrite": 1}]') THEN
    PERFORM unbottle.ddl_write_with_rows(event, rewritten);
  ELSE
    PERFORM unbottle.ddl_write(NULL::oid, event::text);
  END IF;
END $$;

-- A fault undoes all of ddl_event, but a published table that has lost its key must still take updates.
CREATE FUNCTION unbottle.ddl_identify_after_fault() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  altered oid[];
BEGIN
  PERFORM set_config('unbottle.capturing', 'on', true);
  altered := unbottle.ddl_family(ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass));
  PERFORM unbottle.ddl_identify(path) FROM (SELECT DISTINCT unbottle.ddl_path(oid) FROM pg_class
      WHERE oid = ANY (altered) AND relkind = 'r' AND relpersistence = 'p') leaves (path)
    WHERE EXISTS (SELECT FROM unbottle.ddl_publications JOIN pg_publication b ON pubname = publication
      WHERE puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = b.oid AND prrelid = ANY (path)));
  PERFORM set_config('unbottle.capturing', '', true);
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'unbottle could not see to the replica identity of the tables of this statement: %', SQLERRM;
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
    PERFORM unbottle.ddl_identify_after_fault();
    INSERT INTO unbottle.ddl (body) VALUES (jsonb_build_object('version', 1, 'tag', TG_TAG, 'fault', SQLSTATE || ': ' || SQLERRM));
    DELETE FROM unbottle.ddl;
  END;
EXCEPTION WHEN OTHERS THEN -- the table itself is broken, which stops the producer
  RAISE WARNING 'unbottle could not write to unbottle.ddl: %', SQLERRM;
END $$;
