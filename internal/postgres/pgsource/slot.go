package pgsource

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// PublicationName is the name of a namespace's own publication, and starts the
// names of its slots.
func PublicationName(namespace string) string {
	const room = 63 - len("unbottle_") - len("_01234567_") - 12 // for a slot's id and epoch
	name := strings.ReplaceAll(namespace, "-", "_")
	if len(name) > room {
		name = fmt.Sprintf("%s_%.4x", name[:room-9], sha256.Sum256([]byte(namespace)))
	}
	return "unbottle_" + name
}

// ProducerLock names the advisory lock that a namespace's working producer holds.
func ProducerLock(namespace string) string { return "producer " + namespace }

// DropPublication drops a publication if it exists.
func (s *Source) DropPublication(ctx context.Context, name string) error {
	// After a cut-over the database is often read-only by default.
	err := pgx.BeginTxFunc(ctx, s.Conn, pgx.TxOptions{AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "DROP PUBLICATION IF EXISTS "+pgdial.Quote(name))
		return err
	})
	if err != nil {
		return fmt.Errorf("drop publication %s: %w", name, err)
	}
	return nil
}

// SlotName names the slot that an epoch makes. The id keeps apart namespaces of
// one name in different Kafka clusters.
func SlotName(namespace, id string, epoch int64) string {
	return fmt.Sprintf("%s_%.8s_%d", PublicationName(namespace), id, epoch)
}

// Slot is a replication slot that a producer made.
type Slot struct {
	Name      string
	Epoch     int64
	Confirmed unbottle.LSN
	// Holder is the process that streams from it, or zero.
	Holder uint32
	// Lost is set once Postgres has invalidated it.
	Lost bool
	// LagBytes is the WAL after Confirmed, and RetainedBytes all that it holds back.
	LagBytes, RetainedBytes int64
	// SpareBytes is how much more can be written before max_slot_wal_keep_size
	// invalidates it, or nil if there is no limit.
	SpareBytes *int64
}

// walEnd is how far the WAL had been written when the slot was looked at.
func (s *Slot) walEnd() unbottle.LSN { return s.Confirmed + unbottle.LSN(s.LagBytes) }

// Slots lists the namespace's slots in this database.
func (s *Source) Slots(ctx context.Context, namespace string) ([]Slot, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	pattern := regexp.MustCompile("^" + PublicationName(namespace) + `_[0-9a-f]{8}_(\d+)$`)
	rows, _ := s.Conn.Query(ctx, `
		SELECT slot_name, coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(active_pid, 0),
		       coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
		       coalesce(now - confirmed_flush_lsn, 0)::int8, coalesce(now - restart_lsn, 0)::int8, safe_wal_size
		FROM pg_replication_slots s,
		     (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) AS wal (now)
		WHERE database = current_database() AND slot_name ~ $1 ORDER BY 1`, pattern.String())
	slots, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (slot Slot, err error) {
		var confirmed string
		err = row.Scan(&slot.Name, &confirmed, &slot.Holder, &slot.Lost, &slot.LagBytes, &slot.RetainedBytes, &slot.SpareBytes)
		if err == nil {
			slot.Epoch, _ = strconv.ParseInt(pattern.FindStringSubmatch(slot.Name)[1], 10, 64)
			slot.Confirmed, err = unbottle.ParseLSN(confirmed)
		}
		return slot, err
	})
	if err != nil {
		return nil, fmt.Errorf("list the source's replication slots: %w", err)
	}
	return slots, nil
}

// Slot returns one of the namespace's slots, or nil if it is gone.
func (s *Source) Slot(ctx context.Context, namespace, name string) (*Slot, error) {
	slots, err := s.Slots(ctx, namespace)
	for _, slot := range slots {
		if slot.Name == name {
			return &slot, nil
		}
	}
	return nil, err
}

// DropSlot drops a slot if it exists, waiting a moment for its holder to go.
func (s *Source) DropSlot(ctx context.Context, name string) error {
	for tries := 1; ; tries++ {
		_, err := s.Conn.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", name)
		if err == nil || pgdial.Code(err) == "42704" {
			return nil
		}
		if pgdial.Code(err) != "55006" || tries == 20 || retry.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("drop slot %s: %w", name, err)
		}
	}
}

// CreateSlot makes a slot, and returns where its stream starts. Postgres first waits
// for the writing transactions that are running.
func (s *Source) CreateSlot(ctx context.Context, name string) (start unbottle.LSN, timeline uint32, err error) {
	conn, err := connect(ctx, s.url, replication, lockTimeout(0))
	if err != nil {
		return 0, 0, err
	}
	defer conn.Close()
	history, err := readHistory(ctx, conn.Conn)
	if err != nil {
		return 0, 0, fmt.Errorf("identify the source: %w", err)
	}
	options := "NOEXPORT_SNAPSHOT"
	if pgdial.MajorVersion(s.Conn.PgConn()) >= 17 {
		options = "(SNAPSHOT 'nothing', FAILOVER true)"
	}
	start, _, err = createSlot(ctx, conn.Conn, name+" LOGICAL pgoutput "+options)
	return start, history.Timeline, err
}

func createSlot(ctx context.Context, conn *pgx.Conn, arguments string) (start unbottle.LSN, snapshot string, err error) {
	row, err := command(ctx, conn, "CREATE_REPLICATION_SLOT "+arguments, 3)
	if pgdial.Code(err) == "53400" {
		return 0, "", fmt.Errorf("create a slot: %w; raise max_replication_slots or drop an unused slot", err)
	} else if err != nil {
		return 0, "", fmt.Errorf("create a slot: %w", err)
	}
	start, err = unbottle.ParseLSN(string(row[1]))
	return start, string(row[2]), err
}

// Flush has the WAL before a position flushed soon, so that the stream passes it. A
// quiet server may not do that for seconds, unless a transaction with an id commits.
func (s *Source) Flush(ctx context.Context, wal unbottle.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	if _, err := s.Conn.Exec(ctx, "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < $1::text::pg_lsn", wal.String()); err != nil {
		return fmt.Errorf("flush the source's WAL: %w", err)
	}
	return nil
}
