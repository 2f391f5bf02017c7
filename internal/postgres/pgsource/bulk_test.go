package pgsource

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
)

// eager makes several reads of a backlog of a megabyte or two.
var eager = thresholds{sampleFor: time.Microsecond, leastSpan: 16 << 10, tempBytes: 256 << 10}

const lastMessage = "the end"

// Checkpoints let the slot's restart_lsn move, as the background writer does every 15 seconds.
const mixedBacklog = `
	SELECT format($$
		BEGIN;
		INSERT INTO orders (id, note) SELECT n, md5(n::text) FROM generate_series(%1$s * 10, %1$s * 10 + 9) n;
		UPDATE orders SET id = -id WHERE id = %1$s * 10;
		DELETE FROM orders WHERE id = %1$s * 10 + 1;
		INSERT INTO parts VALUES (%1$s);
		SELECT pg_logical_emit_message(true, 'order', '%1$s');
		COMMIT;
		INSERT INTO unpublished VALUES (%1$s);$$, n),
		CASE WHEN n % 20 = 0 THEN 'CHECKPOINT' END,
		CASE WHEN n % 70 = 0 THEN format('ALTER TABLE orders ADD extra%1$s int DEFAULT %1$s', n) END,
		CASE WHEN n % 90 = 0 THEN 'TRUNCATE parts' END
	FROM generate_series(1, 600) n \gexec
`

// backlogged is a database with a backlog, and slots that start before it.
type backlogged struct {
	*testenv.DB
	t         *testing.T
	namespace string
	slots     int64
	log       bytes.Buffer
}

func newBacklog(t *testing.T, script string) *backlogged {
	b := &backlogged{DB: testenv.Database(t), t: t, namespace: testenv.Namespace(t)}
	b.Exec(t, `
		CREATE TABLE orders (id int PRIMARY KEY, note text);
		CREATE TABLE unpublished (id int);
		CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id);
		CREATE TABLE even PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE odd PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE PUBLICATION "it's" FOR TABLE orders, parts WITH (publish_via_partition_root);
		SELECT pg_create_logical_replication_slot('`+b.slot(0)+`', 'pgoutput');`+
		script+`SELECT pg_logical_emit_message(true, '`+lastMessage+`', '');`)
	b.LSN(t)
	time.Sleep(2 * behindBy * time.Microsecond)
	return b
}

func (b *backlogged) slot(n int64) string { return SlotName(b.namespace, "0123456789abcdef", n) }

// stream starts at the backlog's beginning, on a slot of its own. Its settings are the connections'.
func (b *backlogged) stream(settings url.Values) *Stream {
	b.slots++
	ctx, name := b.t.Context(), b.slot(b.slots)
	b.Exec(b.t, fmt.Sprintf("SELECT pg_copy_logical_replication_slot('%s', '%s')", b.slot(0), name))
	source, err := Connect(ctx, b.URL+"&"+settings.Encode())
	require.NoError(b.t, err)
	b.t.Cleanup(source.Close)
	source.SendMessages()
	stream, err := source.Stream(ctx, name, "it's", func() (*Slot, error) { return source.Slot(ctx, b.namespace, name) })
	require.NoError(b.t, err)
	b.t.Cleanup(stream.Close)
	return stream
}

func (b *backlogged) eagerStream(settings url.Values) *Stream {
	stream := b.stream(settings)
	b.log.Reset()
	stream.ReadBacklogsInBulk(b.t.Context(), &BulkRest{}, slog.New(slog.NewTextHandler(&b.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	stream.bulk.thresholds = eager
	return stream
}

func (b *backlogged) reads() int { return strings.Count(b.log.String(), "reading a backlog in bulk") }

// readAll returns what a caller learns from the backlog: each change with its table's
// description at that point. It calls committed with the ends of the commits so far.
func readAll(stream *Stream, committed func(ends []unbottle.LSN)) (lines []string, err error) {
	relations := map[uint32]*Relation{}
	var ends []unbottle.LSN
	for last := false; ; {
		m, err := stream.Next()
		if err != nil {
			return lines, err
		}
		switch m.Kind {
		case Describe:
			relations[m.Relation.OID] = m.Relation
		case Begin:
			lines = append(lines, fmt.Sprint("begin ", m.Commit, m.Backlog))
		case Insert, Update, Delete:
			lines = append(lines, fmt.Sprint(string(m.Kind), m.At, relations[m.OID], m.Old, m.New))
		case Truncate:
			lines = append(lines, fmt.Sprint("truncate ", m.At, m.OIDs))
		case Logical:
			lines = append(lines, fmt.Sprint("message ", m.At, m.Prefix, string(m.Content)))
			last = m.Prefix == lastMessage
		case Commit:
			if lines = append(lines, fmt.Sprint("commit ", m.End)); last {
				return lines, nil
			}
			ends = append(ends, m.End)
			committed(ends)
		}
	}
}

// confirming keeps a number of commits unconfirmed, which the next read sends again.
func confirming(stream *Stream, lag int) func([]unbottle.LSN) {
	return func(ends []unbottle.LSN) {
		if len(ends) > lag {
			stream.Confirm(ends[len(ends)-1-lag])
		}
	}
}

func (b *backlogged) streamed() []string {
	lines, err := readAll(b.stream(nil), func([]unbottle.LSN) {})
	require.NoError(b.t, err)
	return lines
}

func TestBulkReadsGiveWhatTheStreamDoes(t *testing.T) {
	b := newBacklog(t, mixedBacklog)
	want := b.streamed()
	for _, lag := range []int{0, 1, 15} {
		stream := b.eagerStream(nil)
		got, err := readAll(stream, confirming(stream, lag))
		require.NoError(t, err)
		require.Equal(t, want, got, "with %d commits unconfirmed", lag)
		require.GreaterOrEqual(t, b.reads(), 3)
	}
}

func TestTheStreamGoesOnAfterTheBacklog(t *testing.T) {
	b := newBacklog(t, mixedBacklog)
	stream := b.eagerStream(nil)
	_, err := readAll(stream, confirming(stream, 0))
	require.NoError(t, err)
	require.Positive(t, b.reads())

	b.Exec(t, "SELECT pg_logical_emit_message(true, '"+lastMessage+"', 'live')")
	lines, err := readAll(stream, confirming(stream, 0))
	require.NoError(t, err)
	require.Contains(t, strings.Join(lines, "\n"), lastMessage+"live")
	slot, err := stream.lookUp()
	require.NoError(t, err)
	require.Equal(t, stream.link.pid, slot.Holder)
}

// Nobody holds the slot while a read's rows are sent.
func TestASlotThatIsTamperedWithBetweenTwoReadsLosesNothingInSilence(t *testing.T) {
	b := newBacklog(t, mixedBacklog)
	want := b.streamed()
	for _, tamper := range []string{"SELECT pg_replication_slot_advance('%s', pg_current_wal_lsn())", "SELECT pg_drop_replication_slot('%s')"} {
		stream, tampered := b.eagerStream(nil), false
		got, err := readAll(stream, func(ends []unbottle.LSN) {
			confirming(stream, 0)(ends)
			if b.reads() == 1 && !tampered {
				b.Exec(t, fmt.Sprintf(tamper, stream.slot))
				tampered = true
			}
		})
		require.ErrorContains(t, err, "dropped, invalidated or moved")
		require.True(t, retry.Transient(err), "the next start says what was lost")
		require.Equal(t, want[:len(got)], got)
	}
}

// The read that fails is the only one to have described the altered table.
func TestAReadThatOutgrowsItsFileIsLeftToTheStream(t *testing.T) {
	b := newBacklog(t, `
		CREATE TABLE pair (id int PRIMARY KEY, a text, b text);
		ALTER PUBLICATION "it's" ADD TABLE pair;
		INSERT INTO pair VALUES (1, 'a', 'b');
		ALTER TABLE pair DROP a, ADD c text;`+
		strings.Replace(mixedBacklog, "'TRUNCATE parts' END", `'TRUNCATE parts' END,
		CASE WHEN n = 300 THEN $$INSERT INTO pair VALUES (2, 'b', 'c'), (3, 'b', repeat(md5('c'), 30000))$$ END`, 1))
	stream := b.eagerStream(url.Values{"work_mem": {"64kB"}})
	got, err := readAll(stream, confirming(stream, 0))
	require.NoError(t, err)
	require.Equal(t, b.streamed(), got)
	require.Equal(t, 1, strings.Count(b.log.String(), "exceeds"), "one refusal, and no second try in:\n%s", &b.log)
}

func TestADroppedPublicationStopsABulkReadWhereItDoesTheStream(t *testing.T) {
	b := newBacklog(t, mixedBacklog+`DROP PUBLICATION "it's"; INSERT INTO orders (id) VALUES (0); INSERT INTO unpublished SELECT generate_series(1, 9000);`)
	want, err := readAll(b.stream(nil), func([]unbottle.LSN) {})
	require.ErrorIs(t, err, ErrPublicationMissing)

	stream := b.eagerStream(nil)
	stream.bulk.tempBytes = 1 << 30 // so that one read has it all
	stream.bulk.sampleFor = 0
	got, err := readAll(stream, confirming(stream, 0))
	require.ErrorIs(t, err, ErrPublicationMissing)
	require.Equal(t, want, got)
	require.Contains(t, b.log.String(), "a backlog is streamed")
}

func TestARoleReadsInBulkOnlyUnderALimitOnTemporaryFiles(t *testing.T) {
	b := newBacklog(t, mixedBacklog)
	role := "reader_" + b.Name
	b.Exec(t, "CREATE ROLE "+role+" LOGIN REPLICATION")
	want := b.streamed()
	read := func() {
		stream := b.eagerStream(url.Values{"user": {role}})
		got, err := readAll(stream, confirming(stream, 0))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}

	read()
	require.Zero(t, b.reads())
	require.Equal(t, 1, strings.Count(b.log.String(), "SET temp_file_limit = '1GB'"), "the remedy, once, in:\n%s", &b.log)

	b.Exec(t, "ALTER ROLE "+role+" SET temp_file_limit = '1GB'")
	read()
	require.Positive(t, b.reads())
}
