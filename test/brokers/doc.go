// Package brokers tests the command on real Kafka clusters that differ from the
// usual one: old, in ZooKeeper mode, or restricted as a managed service is. Each
// test starts its own, so they run only with `make test-brokers`.
package brokers
