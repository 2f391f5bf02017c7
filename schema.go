package unbottle

import (
	"fmt"
	"iter"
)

// SchemaChange is one DDL statement of the source. A namespace has them if it is
// produced with DDL, and a consumer gets them if it asks.
//
// A snapshot of all tables has the whole schema: the statements that make the tables
// before its rows, and those that make indexes and constraints after them. Its last
// SchemaChange has the Command "END OF SCHEMA" and no Statement.
type SchemaChange struct {
	// Seq places it before the changes that have this Seq or a higher one.
	Seq int64
	// Command is Postgres's tag, such as "ALTER TABLE". It is "TRUNCATE TABLE" for the
	// truncation of some of a table's partitions, and in a snapshot pg_dump's name for
	// the kind of object.
	Command string
	// Statement is the text of this one statement. It is empty for subscriptions and
	// user mappings, which may hold passwords, and if the source could not tell it.
	Statement string
	// Role ran it. It is empty in a snapshot.
	Role string
	// Effects say what it did to published tables, in order. Rows that it computed, as
	// CREATE TABLE AS does, come as changes after it or in a later snapshot.
	Effects []Effect
	// Replay is for package pgsink. docs/wire-format.md describes it.
	Replay []byte
}

// Effect is what a statement did to a published table. Its Kind says which of the
// other fields are set.
type Effect struct {
	Kind  EffectKind `json:"kind"`
	Table TableName  `json:"table"`
	// Other is a table's new name, or a partition.
	Other  TableName `json:"other,omitzero"`
	Column string    `json:"column,omitempty"`
	// Type is the source's name for a column's new type.
	Type string `json:"type,omitempty"`
	// From and To are the old and new name of a column or an enum's label.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Value is what the rows so far have in a new column, as Postgres prints it. It is
	// nil for NULL.
	Value *string `json:"value,omitempty"`
	// Bounds say which rows a partition has: those that meet them all.
	Bounds []PartitionBound `json:"bounds,omitempty"`
}

// PartitionBound is one level of partitioning.
type PartitionBound struct {
	// Columns are the partition key's. An expression has an empty name.
	Columns []string `json:"columns"`
	// Bound is as Postgres prints it, such as "FOR VALUES FROM (1) TO (2)" or "DEFAULT".
	Bound string `json:"bound"`
}

// EffectKind is a kind of [Effect]. Later releases may add more, so stop at one that
// you do not know.
type EffectKind string

const (
	// TableCreated means that Table is published from here on.
	TableCreated EffectKind = "table created"
	// TableDropped means that Table is gone, or is no longer published.
	TableDropped EffectKind = "table dropped"
	// TableRenamed means that Table goes on as Other, with its rows.
	TableRenamed EffectKind = "table renamed"
	// ColumnAdded means that each row of Table has Value in the new Column of Type.
	ColumnAdded EffectKind = "column added"
	// ColumnDropped means that Column is gone.
	ColumnDropped EffectKind = "column dropped"
	// ColumnRenamed means that the column From is now called To.
	ColumnRenamed EffectKind = "column renamed"
	// ColumnRetyped means that each value of Column has been cast to Type.
	ColumnRetyped EffectKind = "column retyped"
	// LabelRenamed means that an enum within Column has the label To in place of From.
	LabelRenamed EffectKind = "label renamed"
	// CompositeAltered means that a composite within Column has gained or lost an attribute.
	CompositeAltered EffectKind = "composite altered"
	// PartitionRemoved means that the rows within Bounds are gone from Table: its
	// partition Other was dropped, truncated or made unlogged.
	PartitionRemoved EffectKind = "partition removed"
	// PartitionDetached means that the rows within Bounds have moved from Table to Other.
	PartitionDetached EffectKind = "partition detached"
	// PartitionAttached means that all rows of Other have moved into Table.
	PartitionAttached EffectKind = "partition attached"
)

// Event is a [Change], a [SchemaChange] or a [Message]. Later releases may add types, which only
// a consumer that asks for them will get.
type Event interface{ isEvent() }

func (Change) isEvent()       {}
func (SchemaChange) isEvent() {}

// Events yields the transaction's changes, schema changes and messages together, in their
// original order. What is said of Changes holds for it too.
func (t *Transaction) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		rest, more := t.SchemaChanges, true
		err := t.records(func(event Event, seq int64) bool {
			for ; more && len(rest) > 0 && rest[0].Seq <= seq; rest = rest[1:] {
				more = yield(rest[0], nil)
			}
			more = more && yield(event, nil)
			return more
		})
		if err != nil && more {
			yield(nil, err)
			return
		}
		for ; more && len(rest) > 0; rest = rest[1:] {
			more = yield(rest[0], nil)
		}
	}
}

// Sequence is the last value that a sequence of the source has handed out.
type Sequence struct {
	Name  TableName `json:"name"`
	Value int64     `json:"value"`
}

// SchemaChangeError stops a consumer that has not asked for schema changes, before a
// transaction that changes the rows or names of its tables in a way that no change shows.
type SchemaChangeError struct {
	LSN   LSN
	XID   uint32
	Table TableName
	Kind  EffectKind
}

func (e *SchemaChangeError) Error() string {
	return fmt.Sprintf("the commit at %s (xid %d) has a schema change to %s (%s) that this consumer does not follow, so its rows would be wrong: "+
		"follow schema changes (consumer.Config.SchemaChanges), or run `unbottle snapshot` and start again from that snapshot "+
		"(consumer.Config.Resnapshot); a producer with Config.OnRewrite copy sends copies from then on instead", e.LSN, e.XID, e.Table, e.Kind)
}
