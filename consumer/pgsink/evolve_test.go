package pgsink_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

var evolving = pgsink.MirrorOptions{Evolve: true}

const columnsOfT = `SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
	FROM pg_attribute WHERE attrelid = '"it''s".t'::regclass AND attnum > 0`

func tableT(columns ...string) *unbottle.Table { return ct.Table(`"it's".t`, columns...) }

func TestEvolveFollowsMigrations(t *testing.T) {
	l := newLab(t, "")
	l.startMirror(evolving)
	expect := func(txn *unbottle.Transaction, columns, want string) {
		t.Helper()
		l.await(txn)
		l.expect(`SELECT string_agg(concat_ws(' ', `+columns+`), '; ' ORDER BY concat(`+columns+`)) FROM "it's".t`, want)
	}
	const primaryKey = `SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'p' AND conrelid = '"it''s".t'::regclass`

	first := tableT("id integer key", "v character varying(2)")
	expect(l.Snapshot(tables(first, ct.Table(`"it's".bare`)), ct.Insert(first, ct.Row{"id": 1, "v": "a"})), "id, v", "1 a")
	l.expect(primaryKey, "PRIMARY KEY (id)")

	wider := tableT("id integer key", "v character varying(5)", "n numeric(4,1)")
	expect(l.Commit(ct.Insert(first, ct.Row{"id": 2, "v": "b"}), ct.Insert(wider, ct.Row{"id": 3, "v": "longe", "n": "1.5"})), "id, v, n", "1 a; 2 b; 3 longe 1.5")

	dropped := tableT("id integer key", "v character varying(5)")
	expect(l.Commit(ct.Insert(dropped, ct.Row{"id": 4})), "id, v", "1 a; 2 b; 3 longe; 4")
	expect(l.Commit(ct.Delete(wider, ct.Row{"id": 4})), "id, v, n", "1 a; 2 b; 3 longe")
	expect(l.Commit(ct.Update(wider, nil, ct.Row{"id": 1, "n": "2.5"}), ct.Insert(dropped, ct.Row{"id": 4}),
		ct.Update(tableT("id integer key", "v character varying(5)", "n boolean"), nil, ct.Row{"id": 4, "n": true})), "id, v, n", "1 a; 2 b; 3 longe; 4 t")

	retyped := tableT("id bigint key", "v date", "n numeric(4,1)")
	expect(l.Snapshot(tables(retyped), ct.Insert(retyped, ct.Row{"id": 1 << 40, "v": "2020-01-01"})), "id, v", "1099511627776 2020-01-01")

	renamed := tableT("code bigint key", "v date", "n numeric(4,1)")
	expect(l.Snapshot(tables(renamed), ct.Insert(renamed, ct.Row{"code": 1}), ct.Insert(renamed, ct.Row{"code": 2})), "code", "1; 2")
	l.expect(primaryKey, "PRIMARY KEY (code)")

	rekeyed := tableT("code bigint key", "v date key", "n numeric(4,1)")
	expect(l.Commit(ct.Insert(rekeyed, ct.Row{"code": 2, "v": "2020-01-02"})), "code, v", "1; 2; 2 2020-01-02")
	l.expect(columnsOfT, "id bigint, v date, n numeric(4,1), code bigint")
}

func TestEvolveLeavesAloneWhatFits(t *testing.T) {
	l := newLab(t, "CREATE TABLE items (id integer, v text, extra int)")
	l.db.Exec(t, fmt.Sprintf("CREATE SCHEMA unbottle AUTHORIZATION %s; GRANT ALL ON items TO %[1]s", l.useRole()))
	l.Snapshot(tables(items), insert(1))
	require.NoError(l, l.mirror(evolving))
	l.expect(allItems, "1")
	l.Commit(ct.Insert(ct.Table("items", "id integer key", "v text", "n integer"), ct.Row{"id": 2}))
	l.expectError(l.mirror(evolving), "ADD COLUMN", "must be owner")
}

func TestEvolveTrustsNoTypeName(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE DOMAIN known AS varchar(3)")
	table := tableT("a public.known", "b public.mood[]", "c nowhere.price", "d int); DROP TABLE items; --", "e bit(0)", "f bpchar", "g record", "h int /* */ -- ")
	table.Columns[2].OID, table.Columns[2].Modifier = 1700, 10<<16+2+4
	l.Snapshot(tables(table), ct.Insert(table, ct.Row{"b": "{glad}", "f": "long"}))
	require.NoError(l, l.mirror(evolving))
	l.expect(columnsOfT, `a known, b text, c numeric(10,2), d text, e "bit", f bpchar, g text, h integer`)
	l.expect("SELECT count(*) FROM items", "0")
	if !l.logged("lacks a type") {
		t.Error("no warning")
	}
}

func TestEvolveRollsBackWithItsTransaction(t *testing.T) {
	l := newLab(t, "")
	l.Snapshot(tables(items), append(bulky(0), ct.Fail(&unbottle.DataLossError{}))...)
	l.expectError(l.mirror(evolving), "data loss")
	l.expect("SELECT to_regclass('items')", "")
}
