package pgsink_test

import (
	"testing"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

var toEU = pgsink.MirrorOptions{Evolve: true, MapSchemas: map[string]string{"public": "eu"}}

func TestAMappedTableIsPreloadedAndDeferred(t *testing.T) {
	l := newLab(t, "")
	b := l.withBackfills()
	const all = "SELECT string_agg(concat(id, v), ' ' ORDER BY id) FROM eu.items"
	l.startMirror(toEU)
	l.await(l.Snapshot(tables(items), insert(1)))
	l.db.Exec(l, "UPDATE eu.items SET v = 'drifted'")
	b.rows(b.begin(items, preload.Current), "1", "a")
	b.awaitRead(1)
	b.end()
	l.await(l.Commit(insert(2)))
	b.awaitRows(all, "1a 2")
	b.expectNoFallback()
	if !l.logged("loading a snapshot beside the stream") {
		t.Error("the snapshot was not deferred")
	}
	l.expect("SELECT schema_name, source FROM unbottle.tables; SELECT version FROM unbottle.positions", "eu|public.items\n2")
}

func TestTwoTablesForOneNameAreRefusedEvenAfterARestart(t *testing.T) {
	l := newLab(t, "")
	l.Snapshot(tables(items), insert(1))
	if err := l.mirror(toEU); err != nil {
		t.Fatal(err)
	}
	l.Snapshot(tables(ct.Table("eu.items", "id integer key", "v text")))
	l.expectError(l.mirror(toEU), "public.items and eu.items would both be eu.items")
	l.expect("SELECT count(*) FROM eu.items", "1")

	// The remedy changes the mapping, but not for a table that the sink has.
	options := toEU
	options.MapTables = map[unbottle.TableName]unbottle.TableName{{Schema: "eu", Name: "items"}: {Schema: "eu", Name: "other"}}
	if err := l.mirror(options); err != nil {
		t.Fatal(err)
	}
	l.expect("SELECT count(*) FROM eu.items; SELECT count(*) FROM eu.other", "1\n0")
	options.Evolve, options.DDL = false, true
	l.expectError(l.mirror(options), "takes neither")
}
