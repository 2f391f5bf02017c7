-- unbottle's capture of DDL, version 1. Running it again installs all anew, and each namespace
-- that uses it must then be reseeded.
--
-- The triggers pass things on in settings that end with the transaction, and that roll back with
-- a savepoint. The session's own user could set them too.
--   unbottle.capturing  on while our own statements run, which are not events
--   unbottle.extension  a + for each extension whose script is running
--   unbottle.notes_N    what a statement N frames deep has dropped, rewritten or unlisted
--   unbottle.count_N    the number of such a statement within its string
--   unbottle.fault      why a note could not be made
--   unbottle.session    the user's role and settings
--   unbottle.facts      what the last string's text says; unbottle.string, the last that was logged
--   unbottle.busy       on once another transaction was found to hold the publication
--
-- Each call passes the very types that its function takes, so that no one else's can match better.
BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
SET LOCAL standard_conforming_strings = on;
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
CREATE TABLE unbottle.ddl_identities (relation oid NOT NULL);
CREATE INDEX ON unbottle.ddl_identities (relation);
ALTER TABLE unbottle.ddl_identities REPLICA IDENTITY FULL; -- for publications of all tables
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

{{tables}}
{{events}}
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
{{grant}}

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
