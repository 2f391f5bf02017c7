package assemble

import (
	"bytes"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
)

// Commit is what the stamps of a transaction's records have in common, and a
// tally of the records against the stamps' counts.
type Commit struct {
	XID uint32
	// HasMessages is set if some are to be delivered.
	HasMessages bool

	origin int32 // of the first record to arrive, for errors
	offset int64
	time   int64 // microseconds since 1970
	total  int64
	tables []tally
	room   [4]tally       // for tables, which spares most transactions an allocation
	places map[string]int // in tables, of those past the first few

	joining map[string]bool // the tables whose records are counted, but not delivered
	visible bool            // some record is of another table
}

// Hides reports whether a table's records must be left out, because it is joining.
func (c *Commit) Hides(table string) bool { return c.joining[table] }

type tally struct {
	table     string
	got, want int64
}

// Time returns when the transaction committed.
func (c *Commit) Time() time.Time { return time.UnixMicro(c.time).UTC() }

// TimeOf is the same for a mark's commit.
func TimeOf(commit wire.Commit) time.Time { return time.UnixMicro(commit.Time).UTC() }

func (c *Commit) begin(first *runs.Record, subscription *subscription.Subscription, counts *lastCount) {
	stamp := &first.Stamp
	c.XID = stamp.XID
	c.origin, c.offset = first.Origin, first.Offset
	c.time = stamp.CommitTime
	c.total = stamp.Total
	c.tables = c.room[:0]
	if subscription.AllTables() {
		return
	}
	// The total is no help to a subset, so note the tables that must turn up.
	r := wire.NewReader(stamp.Counts)
	for n := r.Block(); n > 0; n = r.Block() {
		for range n {
			table := r.Bytes()
			r.Long()
			if subscription.Names(table) {
				c.tally(string(table), stamp.Counts, counts)
			}
		}
	}
}

func (c *Commit) count(record *runs.Record, counts *lastCount) error {
	stamp := &record.Stamp
	if stamp.XID != c.XID || stamp.Total != c.total || stamp.Seq >= stamp.Total {
		return &reorder.CountError{LSN: stamp.CommitLSN, Origin: record.Origin, Offset: record.Offset, Reason: "has a record whose stamp does not fit it"}
	}
	c.tally(record.Table, stamp.Counts, counts).got++
	c.visible = c.visible || !record.Hidden && !c.Hides(record.Table)
	c.HasMessages = c.HasMessages || !record.Hidden && record.Table == wire.MessagesLabel
	return nil
}

func (c *Commit) tally(table string, stamped wire.Counts, counts *lastCount) *tally {
	const few = 16
	if i, found := c.places[table]; found {
		return &c.tables[i]
	}
	for i := range min(len(c.tables), few) {
		if c.tables[i].table == table {
			return &c.tables[i]
		}
	}
	i := len(c.tables)
	if i == few {
		c.places = map[string]int{}
	}
	if i >= few {
		c.places[table] = i
	}
	c.tables = append(c.tables, tally{table: table, want: counts.of(table, stamped)})
	return &c.tables[i]
}

// lastCount spares parsing the counts of one transaction after another of the same shape.
type lastCount struct {
	table   string
	stamped wire.Counts
	records int64
}

func (l *lastCount) of(table string, stamped wire.Counts) int64 {
	if table != l.table || !bytes.Equal(stamped, l.stamped) {
		*l = lastCount{table, append(l.stamped[:0], stamped...), stamped.Of(table)}
	}
	return l.records
}

// check compares each table's records with its count, which for a shard is only
// an upper bound.
func (c *Commit) check(lsn unbottle.LSN, sharded bool) error {
	for _, t := range c.tables {
		if t.got > t.want || t.got < t.want && !sharded {
			reason := fmt.Sprintf("has %d of %d changes to %s", t.got, t.want, t.table)
			return &reorder.CountError{LSN: lsn, Origin: c.origin, Offset: c.offset, Reason: reason}
		}
	}
	return nil
}
