package roundtrip

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Postgres's test_decoding plugin on a second slot shares no code with the producer.
func TestKafkaGivesTheSameTransactionsAsASecondSlot(t *testing.T) {
	tr := newTrip(t, `
		CREATE TABLE orders (id int PRIMARY KEY, n int);
		CREATE TABLE items (id int PRIMARY KEY, n int);
		CREATE TABLE notes (id int, n int);
		ALTER TABLE notes REPLICA IDENTITY FULL`)
	tr.onRealKafka()
	stop := tr.produce()
	start := tr.expect(unbottle.Position{}, "snapshot; truncate items; truncate notes; truncate orders")
	tr.source.Exec(t, "SELECT pg_create_logical_replication_slot('second_' || current_database(), 'test_decoding')")

	var writers errgroup.Group
	for seed := range uint64(4) {
		conn := tr.source.Connect(t)
		writers.Go(func() error { return writeAtRandom(t.Context(), conn, rand.New(rand.NewPCG(seed, 0))) })
	}
	tr.eventually("some writes", func() bool { return tr.source.Query(t, "SELECT count(*) > 10 FROM orders") == "t" })
	stop()
	tr.produce()
	tr.must(writers.Wait())
	until := tr.now()

	want := strings.Split(tr.source.Query(t, `SELECT data FROM pg_logical_slot_get_changes('second_' || current_database(),
		NULL, NULL, 'skip-empty-xacts', 'on') WHERE data NOT LIKE 'message:%'`), "\n")
	want = withoutEmptyTransactions(want)
	got := tr.asTestDecoding(start, until)
	if len(want) < 2000 {
		t.Fatalf("the workload made only %d lines", len(want))
	}
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("line %d: Kafka gives %q, the slot %q", i, got[i:min(i+1, len(got))], want[i:min(i+1, len(want))])
		}
	}
}

func withoutEmptyTransactions(lines []string) (kept []string) {
	for _, line := range lines {
		if last := len(kept) - 1; strings.HasPrefix(line, "COMMIT") && strings.HasPrefix(kept[last], "BEGIN") {
			kept = kept[:last]
		} else {
			kept = append(kept, line)
		}
	}
	return kept
}

func writeAtRandom(ctx context.Context, conn *pgx.Conn, dice *rand.Rand) error {
	for range 150 {
		script := "BEGIN; SET LOCAL lock_timeout = 20;"
		for range 1 + dice.IntN(8) {
			table, id, other := []string{"orders", "items", "notes"}[dice.IntN(3)], dice.IntN(100), dice.IntN(100)
			switch roll := dice.IntN(100); {
			case roll < 40:
				script += fmt.Sprintf("INSERT INTO %s SELECT generate_series(%d, %[2]d + 2), %d ON CONFLICT DO NOTHING;", table, id, other)
			case roll < 65:
				script += fmt.Sprintf("UPDATE %s SET n = n + 1 WHERE id BETWEEN %d AND %[2]d + 3;", table, id)
			case roll < 75:
				script += fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d AND NOT EXISTS (SELECT FROM %[1]s WHERE id = %[2]d);", table, other, id)
			case roll < 90:
				script += fmt.Sprintf("DELETE FROM %s WHERE id BETWEEN %d AND %[2]d + 3;", table, id)
			case roll < 99:
				script += fmt.Sprintf("SAVEPOINT s; DELETE FROM %s WHERE id = %d; ROLLBACK TO s;", table, id)
			default:
				script += "TRUNCATE notes;"
			}
		}
		_, err := conn.Exec(ctx, script+"COMMIT")
		if code := pgdial.Code(err); code == "55P03" || code == "23505" || code == "40P01" { // writers collided
			_, err = conn.Exec(ctx, "ROLLBACK")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// asTestDecoding prints what the consumer delivers in that plugin's words.
func (tr *trip) asTestDecoding(from unbottle.Position, until unbottle.LSN) (lines []string) {
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	c, err := consumer.Open(ctx, tr.consumerConfig())
	tr.must(err)
	defer c.Close()
	row := func(r unbottle.Row) (text string) {
		for _, column := range []string{"id", "n"} {
			if value := r.Value(column); value.Kind == unbottle.Present {
				text += fmt.Sprintf(" %s[integer]:%s", column, value.Text)
			}
		}
		return text
	}
	for txn, err := range c.Follow(ctx, from) {
		if tr.must(err); !txn.Idle {
			lines = append(lines, fmt.Sprint("BEGIN ", txn.XID))
			for change, err := range txn.Changes() {
				tr.must(err)
				line := fmt.Sprintf("table %s: %s:", change.Table, strings.ToUpper(change.Op.String()))
				switch {
				case change.Op == unbottle.Truncate:
					line += " (no-flags)"
				case change.Op != unbottle.Update:
					line += row(change.Before) + row(change.After)
				case change.Table.FullIdentity || change.Before.Value("id") != change.After.Value("id"):
					line += " old-key:" + row(change.Before) + " new-tuple:" + row(change.After)
				default:
					line += row(change.After)
				}
				lines = append(lines, line)
			}
			lines = append(lines, fmt.Sprint("COMMIT ", txn.XID))
		}
		if txn.Position.LSN() >= until {
			break
		}
	}
	return lines
}
