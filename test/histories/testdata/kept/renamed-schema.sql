CREATE TABLE s.t (id int PRIMARY KEY)
-- the producer starts
INSERT INTO s.t VALUES (1)
ALTER SCHEMA s RENAME TO away
INSERT INTO away.t VALUES (2)
