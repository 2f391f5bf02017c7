package pgsink_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
)

// longText does not compress.
func longText(bytes int) string {
	random := make([]byte, bytes/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it never fails
	return hex.EncodeToString(random)
}

func TestARuleThatOnlyTheTargetHasIsNamedWithItsRemedy(t *testing.T) {
	const partitioned = " PARTITION BY LIST (v); CREATE TABLE part PARTITION OF items DEFAULT"
	for name, c := range map[string]struct {
		schema string
		value  any
	}{
		"unique":                 {"CREATE TABLE items (id int PRIMARY KEY, v text UNIQUE); CREATE TABLE child (v text REFERENCES items (v))", "a"},
		"former key":             {"CREATE TABLE items (id int, v text PRIMARY KEY)", "a"},
		"index":                  {itemsSchema + "CREATE UNIQUE INDEX ON items (lower(v))", "A"},
		"exclusion":              {"CREATE TABLE items (id int, v text, EXCLUDE (v WITH =))", "a"},
		"unique in a partition":  {"CREATE TABLE items (id int, v text UNIQUE)" + partitioned, "a"},
		"check in a partition":   {"CREATE TABLE items (id int, v text CHECK (v = 'a'))" + partitioned, "b"},
		"not null":               {"CREATE TABLE items (id int, v text NOT NULL)" + partitioned, nil},
		"domain":                 {"CREATE DOMAIN d AS text CHECK (VALUE = 'a'); CREATE TABLE items (id int, v d)", "b"},
		"long for its index":     {itemsSchema + "CREATE INDEX ON items (v)", longText(3000)},
		"long for any index row": {itemsSchema + "CREATE INDEX ON items (v)", longText(9000)},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, "")
			rows := []ct.Change{ct.Insert(items, ct.Row{"id": 1, "v": "a"}), ct.Insert(items, ct.Row{"id": 2, "v": c.value})}
			for _, add := range []func(){func() { l.Commit(rows...) }, func() { l.Snapshot(tables(items), rows...) }} {
				l.db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public; "+c.schema)
				add()
				err := l.mirror(plainly)
				l.expectError(err, "public.items")
				require.NotContains(t, err.Error(), "drifted")
				l.carryOut(err)
				require.NoError(t, l.mirror(plainly))
				l.expect("SELECT count(*) FROM items", "2")
			}
		})
	}
}

func TestWhatTheTargetLacksForARowIsNamed(t *testing.T) {
	l := newLab(t, "CREATE TYPE mood AS ENUM (); CREATE TABLE t (v mood) PARTITION BY LIST (v)")
	l.Commit(ct.Insert(ct.Table("t", "v public.mood"), ct.Row{"v": "glad"}))
	l.expectError(l.mirror(plainly), "public.t", "ADD VALUE")
	l.db.Exec(t, "ALTER TYPE mood ADD VALUE 'glad'")
	l.expectError(l.mirror(plainly), "public.t", "a partition for the row")
	l.db.Exec(t, "CREATE TABLE rest PARTITION OF t DEFAULT")
	require.NoError(t, l.mirror(plainly))
	l.expect("TABLE t", "glad")
}

func TestADeferredForeignKeyIsNamedWithItsRemedy(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE TABLE journal (n int REFERENCES items DEFERRABLE)")
	l.db.Exec(t, fmt.Sprintf("CREATE SCHEMA unbottle AUTHORIZATION %s; GRANT ALL ON journal TO %[1]s", l.useRole()))
	l.Commit(entry(1))
	l.carryOut(l.mirror(plainly))
	require.NoError(t, l.mirror(plainly))
	l.expect(allEntries, "1")
}

func TestACollisionUnderTheSourcesKeyIsDrift(t *testing.T) {
	l := newLab(t, itemsSchema+"INSERT INTO items VALUES (1)")
	l.Commit(insert(1))
	require.IsType(t, &pgsink.DriftError{}, l.mirror(plainly))
}

func TestEvolveRetypesAKeyThatIsReferenced(t *testing.T) {
	l := newLab(t, itemsSchema+`CREATE TABLE parts (item int CONSTRAINT link REFERENCES items ON DELETE CASCADE);
		COMMENT ON CONSTRAINT link ON parts IS 'kept'`)
	const link = "SELECT pg_get_constraintdef(oid), convalidated, obj_description(oid) FROM pg_constraint WHERE conname = 'link'"
	parts, want := ct.Table("parts", "item integer"), l.db.Query(t, link)
	l.Snapshot(tables(items, parts), insert(1), ct.Insert(parts, ct.Row{"item": 1}))
	wide := ct.Table("items", "id bigint key", "v")
	l.Snapshot(tables(wide), ct.Insert(wide, ct.Row{"id": 1}), ct.Insert(wide, ct.Row{"id": 1 << 40}))
	require.NoError(t, l.mirror(evolving))
	l.expect(allItems, "1 1099511627776")
	l.expect(link, want)

	named, namedParts := ct.Table("items", "id text key", "v"), ct.Table("parts", "item text")
	l.Snapshot(tables(named, namedParts), ct.Insert(named, ct.Row{"id": "x"}), ct.Insert(namedParts, ct.Row{"item": "x"}))
	require.NoError(t, l.mirror(evolving))
	l.expect(link, want)

	l.Snapshot(tables(wide), ct.Insert(wide, ct.Row{"id": 2}))
	l.carryOut(l.mirror(evolving))
	require.NoError(t, l.mirror(evolving))
	l.expect(allItems, "2")
}

func TestEvolveNamesWhatIsInItsWay(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE VIEW seen AS TABLE items")
	l.Snapshot(tables(ct.Table("items", "id bigint key", "v")))
	err := l.mirror(evolving)
	l.expectError(err, "view seen", "remove what is in its way")
	l.db.Exec(t, "DROP VIEW seen")
	require.NoError(t, l.mirror(evolving))
}

func TestNoIndexOfEvolvesRefusesALongValue(t *testing.T) {
	l := newLab(t, "")
	byA, byB, keyless := ct.Table("t", "a key", "b"), ct.Table("t", "a", "b key"), ct.Table("t", "a", "b")
	long := longText(9000)
	l.Snapshot(tables(byA), ct.Insert(byA, ct.Row{"a": "a", "b": "b"}))
	l.Commit(ct.Insert(byB, ct.Row{"a": long, "b": "c"}))
	l.Commit(ct.Insert(keyless, ct.Row{"b": long}))
	l.Snapshot(tables(byA))
	l.Commit(ct.Insert(keyless, ct.Row{"a": long, "b": long}), ct.Update(keyless, ct.Row{"a": long, "b": long}, ct.Row{"b": "short"}))
	require.NoError(t, l.mirror(evolving))
	l.expect("SELECT length(a), b FROM t", "9000|short")
}

func TestAReadOnlyTargetIsRiddenOut(t *testing.T) {
	t.Parallel()
	l := labOn(t, testenv.DatabaseOn(t, testenv.Postgres(t, nil)), journalSchema)
	readOnly := func(value string) {
		l.db.Exec(t, "ALTER SYSTEM SET default_transaction_read_only = "+value+"; SELECT pg_reload_conf()")
		l.eventually("the setting", func() bool { return l.db.Query(t, "SHOW default_transaction_read_only") == value })
	}
	for n, start := range []func() func(){func() func() { return l.startMirror(plainly) }, func() func() { return l.startRun(copyEntries) }} {
		stop := start()
		l.await(l.Commit(entry(n)))
		readOnly("on")
		l.db.Query(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'unbottle'")
		next := l.Commit(entry(n))
		l.eventually("a retry without end", func() bool {
			err := l.state().Err
			return retry.Outage(err) && strings.Contains(fmt.Sprint(err), "is read-only")
		})
		readOnly("off")
		l.await(next)
		stop()
	}
	l.expect(allEntries, "0 0 1 1")

	readOnly("on")
	l.expectError(l.mirror(plainly), "is read-only", "target_session_attrs")
}

func TestPositionsThatDoNotAdvanceAreRefused(t *testing.T) {
	forBothWays := map[string]func(*lab) error{
		"Mirror": func(l *lab) error { return l.mirror(plainly) },
		"Run":    func(l *lab) error { return l.run(copyEntries) },
	}
	for name, sink := range forBothWays {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, journalSchema)
			first, second := l.Commit(entry(1)), l.Commit(entry(2))
			unplaced := *first
			unplaced.Position = unbottle.Position{}
			l.cfg.Source = script{&unplaced}
			l.expectError(sink(l), "has no position")
			l.expect(allEntries, "")

			l.cfg.Source = script{first, {Idle: true}}
			require.NoError(t, sink(l))
			require.Equal(t, first.Position, l.position())
			l.cfg.Source = script{first, second}
			l.expectError(sink(l), "could get it twice")

			l.cfg.Source = &l.Source
			require.NoError(t, sink(l))
			l.expect(allEntries, "1 2")
		})
	}
}

// lives is a namespace that is made anew after one commit.
type lives struct {
	history script
	// between is called before the second life.
	between func(context.Context)
}

func newLives(l *lab, commits int) *lives {
	s := &lives{history: script{l.Commit(entry(0)), l.Snapshot(tables(items))}, between: func(context.Context) {}}
	s.history[0].Position = unbottle.Position(position.Hide(position.Fields{Namespace: 99, Mark: 1 << 20, LSN: 1}))
	for n := range commits {
		s.history = append(s.history, l.Commit(entry(n)))
	}
	l.cfg.Source = s
	return s
}

func (s *lives) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		next := 1 + slices.IndexFunc(s.history, func(txn *unbottle.Transaction) bool { return txn.Position == from })
		for ; next < len(s.history); next++ {
			if next == 1 {
				s.between(ctx)
			}
			if !yield(s.history[next], nil) {
				return
			}
		}
	}
}

func TestOneByOneEndsWithItsNamespace(t *testing.T) {
	// The sequence outlives a rollback, so only the first write fails.
	l := newLab(t, itemsSchema+"CREATE SEQUENCE tries; CREATE TABLE journal (n int CHECK (nextval('tries') > 1))")
	newLives(l, 200).between = func(ctx context.Context) {
		if !l.logged("change by change") {
			<-ctx.Done()
		}
	}
	require.NoError(t, l.mirror(plainly))
	l.expect("SELECT count(*), count(DISTINCT xmin::text) < 201 FROM journal", "201|t")
}

func TestARefusedRowIsFoundAtTheEndOfANamespace(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE TABLE journal (n int CHECK (n > 0))")
	newLives(l, 0)
	l.expectError(l.mirror(plainly), "journal_n_check")
}
