package capture

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// version is that of the events that install.sql writes.
const version = 1

// Event is what the triggers say of one statement.
type Event struct {
	Version int    `json:"version"`
	Tag     string `json:"tag"`
	// Fault is why they could say no more.
	Fault string `json:"fault"`

	// String holds the statement: it is the client's, or if Nested a PG_CONTEXT. It is empty
	// if it is that of the transaction's last event. The statement is its DDL number Ordinal.
	String  string `json:"string"`
	Nested  bool   `json:"nested"`
	Ordinal int    `json:"ordinal"`
	// Bodies are those of the SQL functions that the context may mean.
	Bodies []string `json:"bodies"`
	// NotUTF8 is set if some of its text is lost, as from a SQL_ASCII database.
	NotUTF8 bool `json:"-"`

	Major    int               `json:"major"`
	Role     string            `json:"role"`
	Settings map[string]string `json:"settings"`
	// Roles are those that String may name.
	Roles []string `json:"roles"`
	// Types are the kinds of object that it concerns.
	Types   []string          `json:"types"`
	Objects []pgstored.Object `json:"objects"`
	// Snapshot is the one under which it read the catalog.
	Snapshot string `json:"snapshot"`
	// Drops are the objects that a DROP names, but for temporary ones. Dropped has every table that went.
	Drops   []Drop   `json:"drops"`
	Dropped []uint32 `json:"dropped"`
	// Create makes the table of a CREATE TABLE AS, empty.
	Create string `json:"create"`
	// StandIns are for the temporary tables and functions that String may name.
	StandIns []StandIn `json:"stand_ins"`

	// Relations are the tables that it touched. A partition comes after its root.
	Relations []*Relation `json:"relations"`
	Rewrites  []Rewrite   `json:"rewrites"`
	// Logged are the tables whose rows follow the event.
	Logged []uint32 `json:"logged"`
	// Unlisted are those that were out of the publication during the statement alone.
	Unlisted []uint32 `json:"unlisted"`
	Fills    []Fill   `json:"fills"`
	// Uses are the columns that are made of a type or table that it altered.
	Uses            []Use `json:"uses"`
	DropsAttributes bool  `json:"drops_attributes"`
}

// Drop is a dropped object.
type Drop struct {
	Type     string `json:"type"`
	Identity string `json:"identity"`
}

// StandIn has the statements that make and drop the likeness of a temporary object.
type StandIn struct {
	Name   string `json:"name"`
	Create string `json:"create"`
	Drop   string `json:"drop"`
}

// Relation is a table or partition after the statement.
type Relation struct {
	OID  uint32             `json:"oid"`
	Root uint32             `json:"root"`
	Name unbottle.TableName `json:"name"`
	// Touched is unset for a root that is there only for its partition's sake.
	Touched bool `json:"touched"`
	Created bool `json:"created"`
	// Fresh is set if Name is sure to be up to date.
	Fresh bool `json:"fresh"`
	// Leaf is set if it holds logged rows.
	Leaf bool `json:"leaf"`
	Full bool `json:"full"`
	// Published has its publications, and Listed those that lacked it before.
	Published []string                  `json:"published"`
	Listed    []string                  `json:"listed"`
	Bounds    []unbottle.PartitionBound `json:"bounds"`

	// The rest is set for a root.
	Extension bool     `json:"extension"`
	Key       []string `json:"key"`
	Leaves    int      `json:"leaves"`
	Columns   []Column `json:"columns"`
}

// Column is one of a table's, which may be dropped.
type Column struct {
	Number    int16  `json:"number"`
	Name      string `json:"name"`
	Type      uint32 `json:"type"`
	Modifier  int32  `json:"modifier"`
	TypeName  string `json:"type_name"`
	Generated string `json:"generated"`
	Dropped   bool   `json:"dropped"`
	// Fresh is set if the transaction has written it. Otherwise an old snapshot may have shown it.
	Fresh bool `json:"fresh"`
}

// Rewrite is a relation whose rows were written anew.
type Rewrite struct {
	OID    uint32 `json:"oid"`
	Reason int    `json:"rewrite"`
}

// The bits of a rewrite's reason that leave nothing to chance by themselves.
const (
	ForType         = 4
	ForAccessMethod = 8
)

// Fill is a [pgstored.Fill] of a relation with this root.
type Fill struct {
	pgstored.Fill
	Root uint32 `json:"root"`
}

// Use is a table's column.
type Use struct {
	Table  uint32 `json:"table"`
	Column string `json:"column"`
}

// Relation returns one of the event's, or nil.
func (e *Event) Relation(oid uint32) *Relation {
	if i := slices.IndexFunc(e.Relations, func(r *Relation) bool { return r.OID == oid }); i >= 0 {
		return e.Relations[i]
	}
	return nil
}

// Saw reports whether its snapshot had a transaction that has committed.
func (e *Event) Saw(xid uint32) bool {
	for i, text := range strings.FieldsFunc(e.Snapshot, func(r rune) bool { return r == ':' || r == ',' }) {
		full, _ := strconv.ParseUint(text, 10, 64) // Postgres has printed it
		if isNext := i == 1; isNext && int32(xid-uint32(full)) >= 0 || i > 1 && uint32(full) == xid {
			return false
		}
	}
	return true
}

// Row is a new row of the table of events: an event, or else some Rows of the table RowsOf.
type Row struct {
	Event  *Event
	RowsOf uint32
	Rows   []byte
}

// ParseRow reads an insert. Rows aliases its cells.
func ParseRow(cells []pgtext.Cell) (row Row, err error) {
	if len(cells) != 3 {
		return row, errors.New("the table of events has been altered")
	}
	if cells[1].Kind == unbottle.Present {
		oid, err := strconv.ParseUint(string(cells[1].Text), 10, 32)
		return Row{RowsOf: uint32(oid), Rows: cells[2].Text}, err
	}
	row.Event = &Event{NotUTF8: !utf8.Valid(cells[2].Text)}
	if err = json.Unmarshal(cells[2].Text, row.Event); row.Event.Version > version {
		err = fmt.Errorf("an event of version %d is %w", row.Event.Version, pgstored.ErrNewerFormat)
	}
	return row, err
}

var errRows = errors.New("a rewritten table's rows cannot be read")

// EachRow cuts up rows that are printed as Postgres prints records. It overwrites text, and
// lends the cells. A row with no columns has one NULL.
func EachRow(text []byte, visit func([]pgtext.Cell) error) error {
	var cells []pgtext.Cell
	for len(text) > 0 {
		cells = cells[:0]
		for separator := byte('('); len(text) > 0 && text[0] == separator; separator = ',' {
			var cell pgtext.Cell
			cell, text = cutField(text[1:])
			cells = append(cells, cell)
		}
		if len(cells) == 0 || len(text) == 0 || text[0] != ')' {
			return errRows
		}
		if err := visit(cells); err != nil {
			return err
		}
		text = text[1:]
	}
	return nil
}

func cutField(text []byte) (pgtext.Cell, []byte) {
	value, quoted, at := text[:0], false, 0
	for ; at < len(text) && (quoted || text[at] != ',' && text[at] != ')'); at++ {
		switch c := text[at]; {
		case quoted && (c == '"' || c == '\\') && at+1 < len(text) && text[at+1] == c:
			value, at = append(value, c), at+1
		case c == '"':
			quoted = !quoted
		default:
			value = append(value, c)
		}
	}
	if at == 0 {
		return pgtext.Cell{Kind: unbottle.Null}, text
	}
	return pgtext.Cell{Kind: unbottle.Present, Text: value}, text[at:]
}
