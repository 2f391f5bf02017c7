-- What acts on the source must not act again, and the application's statements must keep working.
CREATE TABLE audit (id serial PRIMARY KEY, what text);
CREATE TABLE t (id int PRIMARY KEY, kind varchar(10) CHECK (kind IN ('a', 'b')), code int NOT NULL);
CREATE UNIQUE INDEX t_code ON t (code);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.audit (what) VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER noted AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note();
ALTER TABLE t ENABLE ALWAYS TRIGGER noted;
ALTER TABLE t REPLICA IDENTITY USING INDEX t_code;
INSERT INTO t VALUES (1, 'a', 1);
CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM t;
-- @changes
INSERT INTO t VALUES (2, 'b', 2);
ALTER TABLE t ADD made timestamptz DEFAULT now(), DROP CONSTRAINT t_kind_check;
DROP INDEX t_code;
UPDATE t SET code = 7;
ALTER TABLE t REPLICA IDENTITY NOTHING;
DELETE FROM t WHERE id = 1;
REFRESH MATERIALIZED VIEW counted;
-- @check
ALTER TABLE t SET UNLOGGED;
INSERT INTO t VALUES (3, 'a', 3);
ALTER TABLE t SET LOGGED;
CREATE TABLE parted (id int, at timestamptz) PARTITION BY RANGE (at);
CREATE TABLE parted_now PARTITION OF parted FOR VALUES FROM (now() - interval '1 h') TO (now() + interval '1 h');
INSERT INTO parted VALUES (1, now()), (2, now());
UPDATE parted SET id = 3 WHERE id = 1;
CREATE TABLE heir (more int) INHERITS (t);
INSERT INTO heir VALUES (9, 'a', 9);
ALTER TABLE t ADD token float8 DEFAULT random();
BEGIN ISOLATION LEVEL SERIALIZABLE;
ALTER TABLE t ADD stamped timestamptz DEFAULT now();
UPDATE t SET stamped = NULL WHERE id = 2;
ALTER TABLE t ADD CHECK (id > 0), ALTER stamped SET STATISTICS 5;
COMMIT;
CREATE DOMAIN small AS numeric(4, 1);
CREATE TABLE sizes (n small);
INSERT INTO sizes VALUES (55);
ALTER DOMAIN small ADD CHECK (VALUE < 10) NOT VALID;
UPDATE sizes SET n = 5;
