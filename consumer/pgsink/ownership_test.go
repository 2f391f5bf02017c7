package pgsink_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

var replacing = pgsink.MirrorOptions{Replace: true, Evolve: true}

const familySchema = itemsSchema + `
	CREATE TABLE parent (id int) PARTITION BY RANGE (id);
	CREATE TABLE middle PARTITION OF parent FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
	CREATE TABLE leaf PARTITION OF middle DEFAULT;
	CREATE TABLE sibling PARTITION OF parent DEFAULT;
	CREATE TABLE base (id int); CREATE TABLE heir () INHERITS (base);`

func idTable(name string) *unbottle.Table { return ct.Table(name, "id integer") }

func idRow(table *unbottle.Table, id int) ct.Change { return ct.Insert(table, ct.Row{"id": id}) }

func TestAnotherSinksTablesAreRefused(t *testing.T) {
	l := newLab(t, familySchema)
	for _, pair := range [][2]string{{"items", "items"}, {"parent", "leaf"}, {"leaf", "parent"}, {"base", "heir"}, {"heir", "base"}} {
		owned, wanted := idTable(pair[0]), idTable(pair[1])
		l.db.Exec(t, "DROP SCHEMA IF EXISTS unbottle CASCADE; TRUNCATE items, parent, base")
		first := labOn(t, l.db, "")
		first.Snapshot(tables(owned), idRow(owned, 1))
		require.NoError(t, first.mirror(plainly))

		for _, add := range []func(*lab){
			func(r *lab) { r.Snapshot(tables(wanted), idRow(wanted, 2)) },
			func(r *lab) { r.Commit(ct.Truncate(wanted), idRow(wanted, 2)) },
			func(r *lab) { r.Commit(idRow(wanted, 2)) },
		} {
			rival := l.rival()
			add(rival)
			rival.expectError(rival.mirror(replacing), `belongs to sink "test"`, "--release public."+pair[0])
			l.expect("SELECT id FROM "+pair[0], "1")
		}
	}
}

func TestSinksShareADatabaseAndAParent(t *testing.T) {
	l := newLab(t, familySchema)
	rival, leaf, sibling := l.rival(), idTable("leaf"), idTable("sibling")
	l.Snapshot(tables(leaf), idRow(leaf, 1))
	rival.Snapshot(tables(sibling), idRow(sibling, 20))
	require.NoError(t, l.mirror(plainly))
	require.NoError(t, rival.mirror(plainly))
	l.expect("SELECT sum(id) FROM parent", "21")
}

func TestOfTwoSinksThatStartTogetherOneWins(t *testing.T) {
	for _, name := range []string{"parent", "leaf"} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, familySchema)
			rival, parent, wanted := l.rival(), idTable("parent"), idTable(name)
			blocker := l.db.Connect(t)
			_, err := blocker.Exec(t.Context(), "BEGIN; LOCK leaf IN SHARE MODE")
			require.NoError(t, err)
			first := l.Snapshot(tables(parent), idRow(parent, 1))
			l.startMirror(replacing)
			l.awaitBlocked(1)
			rival.Snapshot(tables(wanted), idRow(wanted, 2))
			ended := make(chan error, 1)
			go func() { ended <- rival.mirror(replacing) }()
			l.awaitBlocked(2)
			require.NoError(t, blocker.Close(t.Context()))
			l.expectError(<-ended, `belongs to sink "test"`)
			l.await(first)
			l.expect("TABLE parent", "1")
		})
	}
}

func (l *lab) awaitBlocked(sessions int) {
	l.Helper()
	l.eventually("the sink to block", func() bool {
		return l.db.Query(l, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == strconv.Itoa(sessions)
	})
}

func TestAPartitionAttachedLaterIsNotEmptied(t *testing.T) {
	l := newLab(t, "CREATE TABLE parent (id int) PARTITION BY LIST (id); CREATE TABLE other (id int)")
	rival, parent, other := l.rival(), idTable("parent"), idTable("other")
	rival.Snapshot(tables(other), idRow(other, 1))
	require.NoError(t, rival.mirror(plainly))
	first, ended := l.Snapshot(tables(parent)), make(chan error, 1)
	go func() { ended <- pgsink.Mirror(t.Context(), l.cfg, plainly) }()
	l.await(first)
	l.db.Exec(t, "ALTER TABLE parent ATTACH PARTITION other DEFAULT")
	l.Commit(ct.Truncate(parent))
	l.Close()
	l.expectError(<-ended, `belongs to sink "rival"`)
	l.expect("TABLE other", "1")
}

func TestOwnershipOutlastsPublicationButNotThePosition(t *testing.T) {
	l := newLab(t, itemsSchema)
	rival := l.rival()
	l.Snapshot(tables(items), insert(1))
	l.Add(unbottle.Transaction{Removes: []unbottle.TableName{items.TableName}})
	require.NoError(t, l.mirror(plainly))
	require.True(t, l.logged(`DROP TABLE \"public\".\"items\";`))
	rival.Snapshot(tables(items), insert(2))
	rival.expectError(rival.mirror(replacing), `belongs to sink "test"`)

	l.db.Exec(t, "DELETE FROM unbottle.positions WHERE name = 'test'")
	require.NoError(t, rival.mirror(replacing))
	l.expect(allItems, "2")
}

// asReleased leaves the target as the first release would have.
const asReleased = "DROP TABLE unbottle.sinks, unbottle.tables"

func TestRowsOfASinkWithoutClaimsAreNotDeleted(t *testing.T) {
	l := newLab(t, itemsSchema+journalSchema)
	rival := l.rival()
	l.Snapshot(tables(items), insert(1))
	rival.Snapshot(tables(journal))
	require.NoError(t, l.mirror(plainly))
	require.NoError(t, rival.mirror(plainly))
	l.db.Exec(t, asReleased)

	rival.Commit(ct.Truncate(items), insert(2))
	rival.expectError(rival.mirror(plainly), `may belong to a sink that has not listed its tables, ["test"]`)
	l.Commit(insert(3))
	require.NoError(t, l.mirror(plainly))
	rival.expectError(rival.mirror(plainly), `belongs to sink "test"`)
	l.expect(allItems, "1 3")
}

func TestARoleWithTheReleasedGrantsGoesOn(t *testing.T) {
	l := newLab(t, itemsSchema)
	rival := l.rival()
	require.NoError(t, rival.mirror(plainly))
	l.db.Exec(t, asReleased+"; GRANT USAGE ON SCHEMA unbottle TO "+l.useRole()+"; GRANT SELECT, INSERT, UPDATE ON unbottle.positions TO "+l.db.Name+"_sink; GRANT ALL ON items TO PUBLIC")
	l.Snapshot(tables(items), insert(1))
	require.NoError(t, l.mirror(plainly))
	require.True(t, l.logged("GRANT CREATE ON SCHEMA unbottle"))

	require.NoError(t, rival.mirror(plainly)) // makes the catalog, with the same grants
	l.Commit(insert(2))
	require.NoError(t, l.mirror(plainly))
	l.expect("SELECT table_name, sink FROM unbottle.tables", "items|test")

	l.db.Exec(t, "REVOKE ALL ON unbottle.tables FROM "+l.db.Name+"_sink")
	l.Commit(insert(3))
	err := l.mirror(plainly)
	l.expectError(err, "GRANT")
	l.db.Exec(t, err.Error()[strings.Index(err.Error(), "GRANT"):])
	require.NoError(t, l.mirror(plainly))
	l.expect(allItems, "1 2 3")
}

func TestAPartitionThatTheSourceDetachedKeepsItsRows(t *testing.T) {
	for name, options := range map[string]pgsink.MirrorOptions{"by hand": plainly, "evolve": evolving} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, familySchema)
			parent, leaf := idTable("parent"), idTable("leaf")
			l.startMirror(options)
			l.await(l.Snapshot(tables(parent), idRow(parent, 1), idRow(parent, 20)))
			l.Snapshot(tables(leaf), idRow(leaf, 1))
			last := l.Snapshot(tables(parent), idRow(parent, 20))
			if !options.Evolve {
				l.db.Exec(t, l.awaitDDL("one is a partition of the other"))
			}
			l.await(last)
			l.expect("SELECT (TABLE leaf), id FROM parent", "1|20")

			// The source attaches it again, and the target's administrator is first.
			l.db.Exec(t, "ALTER TABLE middle ATTACH PARTITION leaf DEFAULT")
			l.await(l.Add(unbottle.Transaction{Replaces: tables(parent), Removes: []unbottle.TableName{leaf.TableName}}, idRow(parent, 2)))
			l.expect("SELECT (TABLE leaf), id FROM parent", "2|2")
		})
	}
}
