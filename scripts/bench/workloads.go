package main

import (
	"fmt"
	"strconv"
)

// A workload is the SQL that makes a source, and who is measured on it.
type workload struct {
	name string
	// schema runs on the source and on each target, and seed on the source.
	schema, seed []string
	// backlog is written once every contender has copied the seed.
	backlog string
	// rows counts the backlog's changes, or the seed's rows if there is no backlog.
	rows       int
	contenders []contender
}

func (w workload) by(contenders ...contender) workload {
	w.contenders = contenders
	return w
}

// delayed keeps a workload's figures apart from those on the plain link.
func (w workload) delayed() workload {
	w.name += ", delayed"
	return w
}

// figure names a measurement on this workload.
func (w workload) figure(what string) string { return w.name + ": " + what }

// commits runs body in n transactions, numbered i. A loop inside the server
// writes the same log as a client would, in a fraction of the time.
func commits(n int, body string) string {
	return fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP %s; COMMIT; END LOOP; END $$", n, body)
}

// grouped prints 200000 as 200,000.
func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

// pgbench has the tables and the changes of pgbench's default script, at its
// scale of 10 when there are a million accounts.
func pgbench(accounts, transactions int) workload {
	return workload{
		name: grouped(transactions) + " pgbench transactions",
		schema: []string{`
			CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
			CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
			CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
			CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
			ALTER TABLE pgbench_history REPLICA IDENTITY FULL`},
		seed: []string{
			"INSERT INTO pgbench_branches SELECT i, 0 FROM generate_series(1, 10) i",
			"INSERT INTO pgbench_tellers SELECT i, (i + 9) / 10, 0 FROM generate_series(1, 100) i",
			fmt.Sprintf("INSERT INTO pgbench_accounts SELECT i, (i + 99999) / 100000, 0, '' FROM generate_series(1, %d) i", accounts),
		},
		backlog: commits(transactions, fmt.Sprintf(`
			DECLARE
				account int := 1 + floor(random() * %d); teller int := 1 + floor(random() * 100);
				branch int := 1 + floor(random() * 10); amount int := floor(random() * 10001) - 5000;
			BEGIN
				UPDATE pgbench_accounts SET abalance = abalance + amount WHERE aid = account;
				UPDATE pgbench_tellers SET tbalance = tbalance + amount WHERE tid = teller;
				UPDATE pgbench_branches SET bbalance = bbalance + amount WHERE bid = branch;
				INSERT INTO pgbench_history VALUES (teller, branch, account, amount, now());
			END`, accounts)),
		rows: 4 * transactions,
	}
}

const (
	eventsTable  = "CREATE TABLE events (id bigint PRIMARY KEY, account int, at timestamptz, note text)"
	insertEvents = "INSERT INTO events SELECT n, n %% 1000, clock_timestamp(), md5(n::text) FROM generate_series(%v, %v) n"
)

func inserts(transactions int) workload {
	return workload{
		name:    grouped(transactions) + " transactions of 4 inserts",
		schema:  []string{eventsTable},
		backlog: commits(transactions, fmt.Sprintf(insertEvents, "4 * i - 3", "4 * i")),
		rows:    4 * transactions,
	}
}

func uniqueIndex(users, transactions int) workload {
	return workload{
		name:   grouped(transactions) + " transactions on a unique index",
		schema: []string{"CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE, changed timestamptz)"},
		seed:   []string{fmt.Sprintf("INSERT INTO users SELECT i, md5('old' || i), now() FROM generate_series(1, %d) i", users)},
		backlog: commits(transactions, fmt.Sprintf(`
			DECLARE chosen int := 1 + floor(random() * %[1]d);
			BEGIN
				UPDATE users SET email = md5('changed' || i), changed = now() WHERE id = chosen;
				INSERT INTO users VALUES (%[1]d + i, md5('new' || i), now());
			END`, users)),
		rows: 2 * transactions,
	}
}

// wideRows fills each row with its own random hex digits, so that compression
// does not make the rows narrow again.
func wideRows(transactions int) workload {
	return workload{
		name:   grouped(transactions) + " inserts of 2 KB",
		schema: []string{"CREATE TABLE documents (id int PRIMARY KEY, body text)"},
		backlog: commits(transactions,
			"INSERT INTO documents SELECT i, string_agg(encode(sha512(int8send(16::int8 * i + n)), 'hex'), '') FROM generate_series(1, 16) n"),
		rows: transactions,
	}
}

func oneTransaction(rows int) workload {
	return workload{
		name:   "one transaction of " + grouped(rows) + " rows",
		schema: []string{eventsTable}, backlog: fmt.Sprintf(insertEvents, 1, rows), rows: rows,
	}
}

func snapshot(rows int) workload {
	return workload{
		name:   "snapshot of " + grouped(rows) + " rows",
		schema: []string{eventsTable}, seed: []string{fmt.Sprintf(insertEvents, 1, rows)}, rows: rows,
	}
}

func numberedTables(tables int) string {
	return commits(tables, "EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, at timestamptz)', i)")
}

func manyTables(tables, transactions int) workload {
	return workload{
		name:    grouped(transactions) + " inserts over " + grouped(tables) + " tables",
		schema:  []string{numberedTables(tables)},
		backlog: commits(transactions, fmt.Sprintf("EXECUTE format('INSERT INTO t%%s VALUES (%%s, now())', 1 + i %% %d, i)", tables)),
		rows:    transactions,
	}
}

// steadyLoad has no backlog: its contenders are sent commits while they run.
func steadyLoad(idleTables int) workload {
	w := workload{
		name:   fmt.Sprint(pingsPerSecond, " commits a second"),
		schema: []string{"CREATE TABLE pings (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, sent timestamptz)", numberedTables(idleTables)},
	}
	if idleTables > 0 {
		w.name += " beside " + grouped(partitionsPerTable*idleTables) + " idle partitions"
	}
	return w
}
