ALTER SCHEMA public RENAME TO away
-- the producer starts
ALTER SCHEMA away RENAME TO public
