-- stops: must send whole tables
CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT
-- the producer starts
ALTER PUBLICATION unbottle_test ADD TABLE p1 WHERE (id > 1)
INSERT INTO p VALUES (1)
