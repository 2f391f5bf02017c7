PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS position (saved TEXT NOT NULL);
INSERT INTO position SELECT '' WHERE NOT EXISTS (SELECT * FROM position);
CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer_id INTEGER, notes TEXT);
CREATE TABLE IF NOT EXISTS items (id INTEGER PRIMARY KEY, order_id INTEGER, product TEXT);
CREATE INDEX IF NOT EXISTS items_by_product ON items (product);
CREATE VIEW IF NOT EXISTS purchases AS
  SELECT product, name AS customer, order_id, notes
  FROM items JOIN orders ON orders.id = order_id JOIN customers ON customers.id = customer_id;
