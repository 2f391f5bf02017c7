CREATE TABLE patients (id int PRIMARY KEY, name text NOT NULL, ward text);
-- The log shows whole old rows only with this.
ALTER TABLE patients REPLICA IDENTITY FULL;
