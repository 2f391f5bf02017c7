package assemble

import (
	"fmt"
	"slices"
	"strings"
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
	tables []tally  // sorted by table
	room   [4]tally // for tables, which spares most transactions an allocation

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

func (c *Commit) begin(first *runs.Record, subscription *subscription.Subscription) {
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
				c.tally(string(table), stamp.Counts)
			}
		}
	}
}

func (c *Commit) count(record *runs.Record) error {
	stamp := &record.Stamp
	if stamp.XID != c.XID || stamp.Total != c.total || stamp.Seq >= stamp.Total {
		return &reorder.CountError{LSN: stamp.CommitLSN, Origin: record.Origin, Offset: record.Offset, Reason: "has a record whose stamp does not fit it"}
	}
	c.tally(record.Table, stamp.Counts).got++
	c.visible = c.visible || !record.Hidden && !c.Hides(record.Table)
	c.HasMessages = c.HasMessages || !record.Hidden && record.Table == wire.MessagesLabel
	return nil
}

func (c *Commit) tally(table string, stamped wire.Counts) *tally {
	i, ok := slices.BinarySearchFunc(c.tables, table, func(t tally, table string) int { return strings.Compare(t.table, table) })
	if !ok {
		c.tables = slices.Insert(c.tables, i, tally{table: table, want: stamped.Of(table)})
	}
	return &c.tables[i]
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
