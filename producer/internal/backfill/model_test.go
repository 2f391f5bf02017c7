package backfill_test

// A model of one Postgres table: row versions on pages, large values that updates
// leave out, commits that show late or reach the stream late, and rewrites.

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/backfill"
)

// values are a key, a small value and a large one. "" is absent.
type values [3]string

func (v *values) row() (row backfill.Row) {
	if v == nil {
		return nil
	}
	for _, text := range v {
		cell := pgtext.Cell{}
		if text != "" {
			cell = pgtext.Cell{Kind: unbottle.Present, Text: []byte(text)}
		}
		row = append(row, cell)
	}
	return row
}

func valuesOf(row backfill.Row) (v values) {
	for i, cell := range row {
		v[i] = string(cell.Text)
	}
	return v
}

type version struct {
	values
	page       int64
	made, gone *transaction
}

type change struct {
	before, after     *values
	insert, truncates bool
}

type transaction struct {
	xid     uint32
	changes []change // those that are published
	lsn     unbottle.LSN
	visible bool
	// content is the table's once it has committed.
	content map[values]int
}

type database struct {
	random  *rand.Rand
	keyless bool

	versions []*version
	pages    int64
	file     int

	published bool
	running   []*transaction
	wal       []*transaction // the commit at LSN n is wal[n]
	flushed   unbottle.LSN
	nextXID   uint32
	nextValue int
}

func newDatabase(random *rand.Rand, keyless bool) *database {
	db := &database{random: random, keyless: keyless, pages: 40, nextXID: math.MaxUint32 - 20}
	first := db.begin()
	for range 12 {
		db.insert(first)
	}
	db.commit(first)
	db.show(first)
	db.flush()
	return db
}

func (db *database) insertLSN() unbottle.LSN { return unbottle.LSN(len(db.wal)) }

func (db *database) flush() { db.flushed = db.insertLSN() }

func (db *database) begin() *transaction {
	db.nextXID++
	txn := &transaction{xid: db.nextXID}
	db.running = append(db.running, txn)
	return txn
}

func (db *database) commit(txn *transaction) {
	txn.lsn, txn.content = db.insertLSN(), map[values]int{}
	db.wal = append(db.wal, txn)
	for _, v := range db.versions {
		if v.made.content != nil && (v.gone == nil || v.gone.content == nil) {
			txn.content[v.values]++
		}
	}
}

// show makes a commit visible, and lets go of its locks.
func (db *database) show(txn *transaction) {
	txn.visible = true
	db.running = slices.DeleteFunc(db.running, func(t *transaction) bool { return t == txn })
}

// step takes a step of some transaction.
func (db *database) step() {
	if len(db.running) == 0 || len(db.running) < 3 && db.random.IntN(4) == 0 {
		db.begin()
	}
	switch txn := db.running[db.random.IntN(len(db.running))]; {
	case txn.content != nil:
		db.show(txn)
	case db.random.IntN(3) == 0:
		db.commit(txn)
	case db.random.IntN(4) == 0:
		db.insert(txn)
	default:
		db.modify(txn)
	}
}

func (db *database) value() string {
	db.nextValue++
	if db.keyless { // so that rows are often equal
		return fmt.Sprint(db.nextValue % 2)
	}
	return fmt.Sprint(db.nextValue)
}

// freeKey returns "" if the one that it tries is taken or locked.
func (db *database) freeKey(txn *transaction) string {
	if db.keyless {
		return db.value()
	}
	key := fmt.Sprint("k", db.random.IntN(20))
	if slices.ContainsFunc(db.versions, func(v *version) bool {
		return v.values[0] == key && (v.gone == nil || v.gone != txn && !v.gone.visible)
	}) {
		return ""
	}
	return key
}

func (db *database) put(txn *transaction, v values) {
	page := db.random.Int64N(db.pages + 1)
	db.pages = max(db.pages, page+1)
	db.versions = append(db.versions, &version{values: v, page: page, made: txn})
}

func (db *database) log(txn *transaction, c change) {
	if db.published {
		txn.changes = append(txn.changes, c)
	}
}

func (db *database) insert(txn *transaction) {
	if v := (values{db.freeKey(txn), db.value(), db.value()}); v[0] != "" {
		db.put(txn, v)
		db.log(txn, change{after: &v, insert: true})
	}
}

// modify deletes a row, or updates its key, its small value or its large one.
func (db *database) modify(txn *transaction) {
	unlocked := slices.DeleteFunc(slices.Clone(db.versions), func(v *version) bool { return v.gone != nil || v.made != txn && !v.made.visible })
	if len(unlocked) == 0 {
		return
	}
	old := unlocked[db.random.IntN(len(unlocked))]
	now, column := old.values, []int{-1, 0, 1, 1, 1, 2}[db.random.IntN(6)]
	c := change{before: &values{now[0]}}
	switch column {
	case 0:
		if now[0] = db.freeKey(txn); now[0] == "" {
			return
		}
	case 1, 2:
		now[column] = db.value()
		c.before = nil
	}
	old.gone = txn
	if column >= 0 {
		db.put(txn, now)
		c.after = &now
	}
	if db.keyless {
		c.before = &old.values
	} else if column != 2 {
		now[2] = ""
	}
	db.log(txn, c)
}

// rewrite is VACUUM FULL or TRUNCATE. The caller has seen to it that no one has a lock.
func (db *database) rewrite(truncate bool) {
	db.file++
	db.versions = slices.DeleteFunc(db.versions, func(v *version) bool { return truncate || v.gone != nil })
	db.pages = int64(len(db.versions)) * 3
	for _, v := range db.versions {
		v.page = db.random.Int64N(db.pages)
	}
	txn := db.begin()
	if truncate {
		db.log(txn, change{truncates: true})
	}
	db.commit(txn)
	db.show(txn)
}

// read takes a snapshot, and returns what it sees of a read's rows.
func (db *database) read(r *backfill.Read) (rows []values, view backfill.View) {
	seen := map[uint32]bool{}
	for _, txn := range db.wal {
		seen[txn.xid] = txn.visible
	}
	for _, v := range db.versions {
		wanted := r.Whole() || r.First <= v.page && v.page < r.End ||
			slices.ContainsFunc(r.Keys, func(key backfill.Row) bool { return string(key[0].Text) == v.values[0] })
		if wanted && v.made.visible && (v.gone == nil || !v.gone.visible) {
			rows = append(rows, v.values)
		}
	}
	return rows, backfill.View{WAL: db.insertLSN(), Sees: func(xid uint32) bool { return seen[xid] }, Files: fmt.Sprint(db.file), Pages: db.pages}
}

// fold is what readers make of the records.
type fold struct {
	keyless bool
	rows    map[string]values
	counts  map[values]int
}

func (f *fold) empty() { f.rows, f.counts = map[string]values{}, map[values]int{} }

func (f *fold) apply(c change) {
	if c.truncates {
		f.empty()
	}
	if c.before != nil {
		delete(f.rows, c.before[0])
		f.counts[*c.before]--
	}
	if c.after == nil {
		return
	}
	f.counts[*c.after]++
	row := *c.after
	if row[2] == "" {
		row[2] = f.rows[row[0]][2]
	}
	f.rows[row[0]] = row
}

func (f *fold) content() map[values]int {
	content := map[values]int{}
	if f.keyless {
		maps.Copy(content, f.counts)
		maps.DeleteFunc(content, func(_ values, count int) bool { return count == 0 })
		return content
	}
	for _, row := range f.rows {
		content[row]++
	}
	return content
}
