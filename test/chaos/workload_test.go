package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// No value needs quoting, and the first column is the key of every table but tallies,
// which has none. Five files fill a page, so an update moves one, and leaves its blob.
const (
	schema = `
		CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL, tier int NOT NULL);
		CREATE TABLE transfers (id serial PRIMARY KEY, payer int NOT NULL REFERENCES accounts, payee int NOT NULL REFERENCES accounts);
		CREATE TABLE entries (id serial PRIMARY KEY, transfer int NOT NULL REFERENCES transfers ON DELETE CASCADE, amount int NOT NULL);
		CREATE TABLE documents (id int PRIMARY KEY, body text NOT NULL);
		CREATE TABLE pulse (id int PRIMARY KEY, beat int NOT NULL);
		CREATE TABLE files (id int PRIMARY KEY, version int NOT NULL, pad text NOT NULL, blob text NOT NULL);
		ALTER TABLE files ALTER pad SET STORAGE PLAIN, ALTER blob SET STORAGE EXTERNAL;
		CREATE TABLE tallies (id int NOT NULL, n int NOT NULL, note text NOT NULL);
		ALTER TABLE tallies REPLICA IDENTITY FULL, ALTER note SET STORAGE EXTERNAL;`
	firstRows = `BEGIN;
		INSERT INTO accounts SELECT n, 1000, 0 FROM generate_series(1, 50) n;
		INSERT INTO documents SELECT n, md5(n::text) FROM generate_series(1, 100) n;
		INSERT INTO pulse VALUES (1, 0);
		COMMIT;`
)

var tables = []string{"accounts", "transfers", "entries", "documents", "pulse", "files", keyless}

const keyless = "tallies"

// guest names a table like files that joins the stream later.
func guest(n int) string { return fmt.Sprint("guest", n) }

// addFiles inserts rows of 3.6 kB.
func addFiles(table string, first, last int) string {
	return fmt.Sprintf(`INSERT INTO %s SELECT n, 0, repeat(md5(n::text), 46), repeat(md5(n || ' ' || txid_current()), 66)
		FROM generate_series(%d, %d) n`, table, first, last)
}

// addTallies inserts rows that come in fours. A few have large notes.
func addTallies(rows int) string {
	return fmt.Sprintf(`INSERT INTO tallies SELECT n / 4, 0, repeat(md5((n / 4)::text), CASE WHEN n < 20 THEN 66 ELSE 1 END)
		FROM generate_series(0, %d - 1) n`, rows)
}

// addDocuments brings them to that many, with rows of about 500 bytes.
func addDocuments(rows int) string {
	return fmt.Sprintf("INSERT INTO documents SELECT n, repeat(md5(n::text), 15) FROM generate_series(101, %d) n", rows)
}

// busyRows is how many rows of a table the workload picks from.
const busyRows = 150

// editFile mostly leaves the blob alone, so that the stream does not carry it.
func editFile(r *rand.Rand, table string) string {
	id := 1 + r.IntN(busyRows)
	where := fmt.Sprintf(" WHERE id IN (%d, -%[1]d)", id)
	switch n := r.IntN(20); {
	case n == 0:
		return "VACUUM (SKIP_LOCKED, TRUNCATE false) " + table // which lets rows move to earlier pages
	case n == 1:
		return "DELETE FROM " + table + where
	case n < 4:
		return "DELETE FROM " + table + where + ";" + addFiles(table, id, id)
	case n < 6:
		return "UPDATE " + table + " SET blob = repeat(md5(blob), 66)" + where
	case n < 9:
		return "UPDATE " + table + " SET id = -id" + where
	}
	return fmt.Sprintf("UPDATE %s SET version = version + 1 WHERE abs(id) %% 30 = %d", table, id%30)
}

// editTally changes one of several equal rows.
func editTally(r *rand.Rand) string {
	one := fmt.Sprintf(" WHERE ctid = (SELECT min(ctid) FROM tallies WHERE id = %d)", r.IntN(20))
	return []string{"INSERT INTO tallies SELECT * FROM tallies", "DELETE FROM tallies", "UPDATE tallies SET n = 1 - n"}[r.IntN(3)] + one
}

// churn is what a backfill finds hardest to keep up with.
func (w *world) churn(r *rand.Rand) string {
	switch n, newest := r.IntN(3), int(w.newestGuest.Load()); {
	case n == 0:
		return editTally(r)
	case n == 1 && newest > 0:
		return editFile(r, guest(newest))
	}
	return editFile(r, "files")
}

// transfer moves money, and takes part of that back to a savepoint.
func transfer(r *rand.Rand) string {
	payer := 1 + r.IntN(49)
	return fmt.Sprintf(`BEGIN;
		UPDATE accounts SET balance = balance - %[3]d WHERE id = %[1]d;
		SAVEPOINT doubt; UPDATE accounts SET balance = -1 WHERE id = %[1]d; ROLLBACK TO doubt;
		SAVEPOINT kept; UPDATE accounts SET balance = balance + %[3]d WHERE id = %[2]d; RELEASE kept;
		INSERT INTO transfers (payer, payee) VALUES (%[1]d, %[2]d);
		INSERT INTO entries (transfer, amount) VALUES (currval('transfers_id_seq'), -%[3]d), (currval('transfers_id_seq'), %[3]d);
		%[4]s`, payer, payer+1+r.IntN(50-payer), 1+r.IntN(100), []string{"COMMIT", "ROLLBACK"}[r.IntN(10)/9])
}

// rewriteDocuments is a transaction of about 500 bytes for each of that many rows.
func rewriteDocuments(clear string, rows int) string {
	return fmt.Sprintf(`BEGIN; %s documents;
		INSERT INTO documents SELECT n, repeat(md5(n || ' ' || txid_current()), 14) FROM generate_series(1, %d) n;
		UPDATE accounts SET tier = tier + 1 WHERE id = 1; COMMIT`, clear, rows)
}

// promotion changes every account without logging it. Only the checker reads the message.
const promotion = `ALTER TABLE accounts ALTER tier TYPE int USING tier + 1; SELECT pg_logical_emit_message(true, 'promotion', '')`

func addColumn(n int) string {
	return fmt.Sprintf("ALTER TABLE accounts ADD IF NOT EXISTS extra%[1]d int; UPDATE accounts SET extra%[1]d = 1 WHERE id = 2", n)
}

// chore changes a key, or keeps the tables small.
func chore(r *rand.Rand) string {
	switch n := r.IntN(40); {
	case n == 0:
		return "DELETE FROM documents WHERE id > 100"
	case n < 20:
		return "UPDATE entries SET id = -id WHERE id = (SELECT max(id) FROM entries)"
	}
	return "DELETE FROM transfers WHERE id < (SELECT max(id) - 50 FROM transfers)"
}

// transfers commits about that many, one after another.
func (w *world) transfers(count int) {
	w.t.Helper()
	r, script := rand.New(rand.NewPCG(uint64(count), 0)), ""
	for range count {
		script += transfer(r) + ";"
	}
	w.source.Query(w.t, script)
}

// load writes to the source and reads the target, through outages of either,
// until stop, which returns the states that the target was seen in.
func (w *world) load(seed uint64) (stop func() []sighting) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var clients sync.WaitGroup
	client := func(url string, pause time.Duration, step func(*pgx.Conn) error) {
		clients.Go(func() {
			for retry.Sleep(ctx, 200*time.Millisecond) == nil {
				conn, err := pgx.Connect(ctx, url+"&lock_timeout=500")
				if err != nil {
					continue
				}
				for err == nil && retry.Sleep(ctx, pause) == nil {
					err = step(conn)
				}
				conn.Close(ctx)
				// A transfer may be pruned while it is being changed, and a file added twice.
				if code := pgdial.Code(err); !retry.Transient(err) && code != "23503" && code != "23505" {
					w.t.Errorf("the workload failed: %v", err)
				}
			}
		})
	}
	// Statements are not cancelled, so that none commits after stop.
	for i, next := range []func(*rand.Rand) string{transfer, transfer, transfer, chore, w.churn, w.churn} {
		r := rand.New(rand.NewPCG(seed, uint64(i+1)))
		client(w.source.URL, 120*time.Millisecond, func(conn *pgx.Conn) error {
			return conn.PgConn().Exec(context.Background(), next(r)).Close()
		})
	}
	if w.ddl {
		r := rand.New(rand.NewPCG(seed, 0))
		client(w.source.URL, migrationPause, func(conn *pgx.Conn) error {
			return conn.PgConn().Exec(context.Background(), migrate(r)).Close()
		})
	}
	var seen []sighting
	client(w.target.URL, 100*time.Millisecond, func(conn *pgx.Conn) error {
		var digest int64
		err := conn.QueryRow(context.Background(), w.digestQuery()).Scan(&digest)
		// A target that has crashed may be back before its first snapshot, with no table at all.
		if w.ddl && pgdial.Code(err) == "42P01" && strings.Contains(err.Error(), `"`+tables[0]+`"`) {
			err = nil
		}
		if err == nil {
			seen = append(seen, sighting{digest, time.Now()})
		}
		return err
	})
	stop = func() []sighting {
		cancel()
		clients.Wait()
		return slices.CompactFunc(slices.Clone(seen), func(a, b sighting) bool { return a.digest == b.digest })
	}
	w.t.Cleanup(func() { stop() })
	return stop
}
