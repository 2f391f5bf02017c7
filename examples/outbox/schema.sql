-- An application announces an event in the transaction that causes it, by a row of this table:
--   INSERT INTO outbox (event) VALUES ('{"subject": "order 17", "type": "paid"}');
-- or with no table, if the producer has --messages outbox:
--   SELECT pg_logical_emit_message(true, 'outbox', '{"subject": "order 17", "type": "paid"}');
-- A row may be deleted at any time, even in the same transaction.
CREATE TABLE outbox (id serial PRIMARY KEY, event jsonb NOT NULL);
