// Package producer publishes a Postgres database to Kafka so that consumers can
// put its transactions together again.
//
// A [Producer] streams every commit, and beside that reads the tables in chunks for
// their first snapshot. Each row change becomes an Avro record stamped with
// its transaction, and once Kafka has acknowledged the records of some
// transactions, a mark says where they are. Postgres is told to forget only what
// a mark covers, so a producer may be killed at any moment.
//
// Run several with the same [Config] for failover: one works and the others
// wait. The caller owes the source a running producer, since its replication
// slot keeps the write-ahead log until the log has been published.
package producer
