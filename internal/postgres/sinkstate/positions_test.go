package sinkstate

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func open(t *testing.T, db *testenv.DB, name string) (*Session, error) {
	cfg, err := pgdial.Config(target, db.URL)
	if err != nil {
		return nil, err
	}
	session, err := Open(t.Context(), cfg, name, slog.New(slog.DiscardHandler))
	if err == nil {
		t.Cleanup(session.Close)
	}
	return session, err
}

// Deployed targets hold this table, so a change to it needs a new version.
func TestStoredFormat(t *testing.T) {
	db := testenv.Database(t)
	session, err := open(t, db, "shop")
	require.NoError(t, err)
	txn := new(consumertest.Source).Commit()
	var advance Advance
	advance.Include(txn, 0)
	restart, err := session.Require(t.Context(), session.Swap(advance))
	require.NoError(t, err)
	require.Empty(t, restart)

	const golden = `name|text|t
version|smallint|t
position|text|t
commit_lsn|pg_lsn|f
commit_time|timestamp with time zone|f
updated_at|timestamp with time zone|t
PRIMARY KEY (name)
shop|1|ub1_AAAAAAAAAAEAAAAAAAAAAQAAAAAAAAEBAAAAAAAAAADDnnGd|0/100|2020-01-01 00:00:01+00`
	if got := db.Query(t, `SET TimeZone = UTC;
		SELECT attname, atttypid::regtype, attnotnull FROM pg_attribute WHERE attrelid = 'unbottle.positions'::regclass AND attnum > 0 ORDER BY attnum;
		SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'unbottle.positions'::regclass AND contype = 'p';
		SELECT name, version, position, commit_lsn, commit_time FROM unbottle.positions`); got != golden {
		t.Errorf("got\n%s", got)
	}
	sinks, err := List(t.Context(), db.URL)
	if require.NoError(t, err); len(sinks) != 1 || sinks[0].Position != txn.Position || sinks[0].CommitLSN != txn.LSN ||
		!sinks[0].CommitTime.Equal(txn.Time) || sinks[0].UpdatedAt.IsZero() || !sinks[0].Running {
		t.Errorf("listed %+v", sinks)
	}

	for damage, want := range map[string]string{"version = 3": "upgrade", "version = 1, position = 'ub1_x'": "damaged"} {
		db.Exec(t, "UPDATE unbottle.positions SET "+damage)
		if _, err := open(t, db, "shop"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: got %v", damage, err)
		}
	}
}

// Deployed targets hold these too.
func TestStoredCatalog(t *testing.T) {
	db := testenv.Database(t)
	session, err := open(t, db, "shop")
	require.NoError(t, err)
	ctx := t.Context()
	orders, items := unbottle.TableName{Schema: "public", Name: "orders"}, unbottle.TableName{Schema: "public", Name: "items"}
	require.NoError(t, session.Enrol(ctx, Enrolment{Namespace: "shop", TablesListed: true}))
	require.NoError(t, session.Claim(ctx, []unbottle.TableName{orders, items}))
	require.NoError(t, session.Retire(ctx, []unbottle.TableName{items}))
	require.NoError(t, session.RecordUpstream(ctx, "near", Upstream{"far": {orders, items}}))
	require.NoError(t, RecordWaiting(ctx, session.Conn, "shop", Waiting{For: ForDDL, Text: "words"}))

	const golden = `{"name":"shop","version":1,"namespace":"shop","tables_listed":true,"slot":"near",` +
		`"upstream":{"far": [{"name": "orders", "schema": "public"}, {"name": "items", "schema": "public"}]},"waiting_for":"ddl","waiting":"words","waiting_pid":null,"joined_at":""}
{"schema_name":"public","table_name":"items","sink":"shop","mirrored":false,"source":null}
{"schema_name":"public","table_name":"orders","sink":"shop","mirrored":true,"source":null}`
	require.Equal(t, golden, db.Query(t, "SELECT to_json(s) FROM unbottle.sinks s; SELECT to_json(t) FROM unbottle.tables t ORDER BY table_name"))
	reader := db.Connect(t)
	_, err = reader.Exec(ctx, "CREATE ROLE "+db.Name+"_reader; SET ROLE "+db.Name+"_reader")
	require.NoError(t, err)
	_, grants, err := ReadUpstream(ctx, reader)
	require.NoError(t, err)
	require.NotEmpty(t, grants)
	db.Exec(t, grants)
	upstream, _, err := ReadUpstream(ctx, reader)
	require.NoError(t, err)
	require.Equal(t, Upstream{"near": {orders}, "far": {orders}}, upstream)

	db.Exec(t, "UPDATE unbottle.sinks SET version = 2")
	_, err = ReadEnrolment(ctx, session.Conn, "shop")
	require.ErrorContains(t, err, "upgrade")
}

func TestMoveComparesAndSwaps(t *testing.T) {
	db := testenv.Database(t)
	var source consumertest.Source
	first, second := source.Commit().Position, source.Commit().Position
	if sinks, err := List(t.Context(), db.URL); err != nil || len(sinks) != 0 {
		t.Errorf("a fresh database lists %v, %v", sinks, err)
	}
	for i, c := range []struct {
		from, to unbottle.Position
		want     error
	}{{first, second, ErrMoved}, {to: first}, {to: second, want: ErrMoved}, {from: first, to: second}} {
		if err := Move(t.Context(), db.URL, "shop", c.from, c.to); !errors.Is(err, c.want) {
			t.Errorf("move %d: got %v, want %v", i, err, c.want)
		}
	}
	if sinks, err := List(t.Context(), db.URL); err != nil || len(sinks) != 1 || sinks[0].Position != second || sinks[0].Running {
		t.Errorf("listed %+v, %v", sinks, err)
	}
}

func TestSinksMayStartTogether(t *testing.T) {
	db := testenv.Database(t)
	var sinks sync.WaitGroup
	for i := range 6 {
		sinks.Go(func() {
			if _, err := open(t, db, fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		})
	}
	sinks.Wait()
}

func TestHoldNeedsARunningSink(t *testing.T) {
	err := Hold(t.Context(), testenv.Database(t).URL, "shop", func() (unbottle.LSN, error) { return 1, nil }, func() error { return nil })
	if !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v", err)
	}
}
