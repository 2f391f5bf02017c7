-- stops: the publication's options
-- the producer starts
-- the producer stops
ALTER PUBLICATION unbottle_test SET (publish = 'update, delete')
CREATE TYPE unseen AS ENUM ()
ALTER PUBLICATION unbottle_test SET (publish = 'insert, update, delete, truncate')
