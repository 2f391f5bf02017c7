-- Finding the one statement: among several, after a rollback, in SQL functions and in loops.
CREATE TABLE log (id serial PRIMARY KEY, what text);
CREATE FUNCTION in_sql() RETURNS void LANGUAGE sql AS $$ INSERT INTO log (what) VALUES ('sql'); COMMENT ON TABLE log IS 'one'; ALTER TABLE log ADD n int $$;
CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$ BEGIN
  FOR i IN 1..2 LOOP
    EXECUTE 'DROP TABLE IF EXISTS loop; INSERT INTO log (what) VALUES (''loop''); CREATE TABLE loop (id int) -- "end"';
    COMMIT;
  END LOOP;
END $$;
-- @changes
SELECT in_sql();
CALL twice();
BEGIN \; CREATE TABLE undone (id int) \; ROLLBACK \; CREATE TEMP TABLE scratch (id int) \; GRANT SELECT ON log TO PUBLIC \; ALTER ROLE CURRENT_USER RESET work_mem \; DO $$ BEGIN CREATE TABLE inner_one (id int); END $$ \; CREATE EXTENSION citext \; CREATE TABLE kept (id citext);
CREATE FUNCTION atomic(n int) RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT CASE WHEN n > 0 THEN 1 END; SELECT $1; END \; CREATE RULE noted AS ON DELETE TO kept DO ALSO (INSERT INTO log (what) VALUES (';'); NOTIFY x) \; SELECT 1 AS one INTO selected;
SET standard_conforming_strings = off;
SET escape_string_warning = off;
COMMENT ON TABLE log IS 'it\'s; here' \; COMMENT ON TABLE kept IS 'a\\b';
RESET standard_conforming_strings;
SET DateStyle = 'German';
SET TimeZone = 'Asia/Tokyo';
ALTER TABLE log ADD since timestamptz DEFAULT '01.02.2030 10:00', ADD opened timestamptz DEFAULT 'now';
INSERT INTO log (what) VALUES ('last');
CREATE TABLE after_insert (id int);
SELECT 1 / (lastval() = (SELECT max(id) FROM log))::int;
CREATE TEMP TABLE pattern (id int PRIMARY KEY, n int DEFAULT 1 CHECK (n > 0));
CREATE TABLE after_pattern (LIKE pattern INCLUDING ALL);
CREATE FUNCTION into_pattern() RETURNS void LANGUAGE sql AS 'INSERT INTO pattern VALUES (1)';
CREATE FUNCTION of_pattern() RETURNS pattern LANGUAGE sql AS 'SELECT 1, 1';
DROP FUNCTION of_pattern;
