// Package histories runs random histories of migrations, maintenance and writes
// through the producer and a mirror, and checks that the rows stay equal.
//
// A seed decides a history: its schema, its kind of publication, its statements,
// and whether the producer is current, racing, held back or stopped meanwhile.
// With -mode=ddl, and for every third seed by default, the schema is carried too.
// A failure is shrunk to short SQL. To run one history again, or many new ones:
//
//	go test ./test/histories -run TestHistories -seed=17 -histories=1
//	go test ./test/histories -run TestHistories -seed=0 -histories=2000 -timeout=0
//
// The seed fixes the statements but not the races, so a failure may take a few tries.
package histories
