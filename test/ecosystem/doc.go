// Package ecosystem reads the topics with other people's programs, on real Kafka.
// Its tests need the build tag ecosystem: run `make test-ecosystem`.
package ecosystem
