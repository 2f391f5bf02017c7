// Package pgsource gets rows out of Postgres: by logical replication and by
// COPY, both as the same cells. It knows no Kafka.
package pgsource

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// MessageKind is the tag of a pgoutput message.
type MessageKind byte

// The kinds that matter. Others (origins, types) have only their Kind set.
const (
	Keepalive MessageKind = 'k'
	Begin     MessageKind = 'B'
	Commit    MessageKind = 'C'
	Describe  MessageKind = 'R'
	Insert    MessageKind = 'I'
	Update    MessageKind = 'U'
	Delete    MessageKind = 'D'
	Truncate  MessageKind = 'T'
	Logical   MessageKind = 'M'
)

// Message is one message of the stream. Only the fields of its kind mean
// anything, and all but Relation are overwritten by the next message.
type Message struct {
	Kind MessageKind
	// At is where a change is in the WAL.
	At unbottle.LSN
	// Commit is set by Begin, and so is Backlog if the commit is no longer fresh.
	Commit  CommitRecord
	Backlog bool
	// End is set by Commit and Keepalive: all commits before it have been sent,
	// unless a keepalive comes in the middle of a transaction.
	End unbottle.LSN
	// Relation is set by Describe.
	Relation *Relation
	// OID is the relation of an Insert, Update or Delete, and Old and New its
	// rows, or nil. With KeyOnly, Old's other columns only look like NULL.
	OID      uint32
	Old, New []pgtext.Cell
	KeyOnly  bool
	// OIDs is set by Truncate.
	OIDs []uint32
	// These are set by Logical, which is a call of pg_logical_emit_message.
	Transactional bool
	Prefix        string
	Content       []byte

	cells [2][]pgtext.Cell
}

// CommitRecord identifies a transaction.
type CommitRecord struct {
	LSN  unbottle.LSN
	XID  uint32
	Time int64 // microseconds since 1970
}

// Relation is a table or partition as it was when the changes that follow were made.
type Relation struct {
	OID          uint32
	Name         unbottle.TableName
	FullIdentity bool
	Columns      []pgcatalog.Column
	Key          []string // nil with FullIdentity
}

// postgresEpoch is 2000-01-01 in microseconds since 1970.
const postgresEpoch = 946_684_800_000_000

// parse reads a message of pgoutput's protocol version 1, in text form.
func (m *Message) parse(data []byte) error {
	r := reader{rest: data}
	switch m.Kind = MessageKind(r.byte()); m.Kind {
	case Begin:
		m.Commit.LSN, m.Commit.Time, m.Commit.XID = unbottle.LSN(r.uint64()), int64(r.uint64())+postgresEpoch, r.uint32()
	case Commit:
		r.take(1 + 8) // flags, commit LSN
		m.End = unbottle.LSN(r.uint64())
		r.take(8) // time
	case Describe:
		m.Relation = r.relation()
	case Insert, Update, Delete:
		m.parseRows(&r)
	case Truncate:
		count := r.uint32()
		r.byte() // options
		for m.OIDs = m.OIDs[:0]; count > 0 && !r.failed; count-- {
			m.OIDs = append(m.OIDs, r.uint32())
		}
	case Logical:
		m.Transactional = r.byte()&1 != 0
		r.take(8) // its LSN
		m.Prefix = r.string()
		m.Content = r.take(int(int32(r.uint32())))
	case 'O', 'Y':
		return nil
	default:
		r.failed = true
	}
	if r.failed || len(r.rest) > 0 {
		return fmt.Errorf("the source sent a pgoutput message of kind %q and %d bytes that cannot be read", byte(m.Kind), len(data))
	}
	return nil
}

func (m *Message) parseRows(r *reader) {
	m.OID, m.Old, m.New, m.KeyOnly = r.uint32(), nil, nil, false
	tag := r.byte()
	if m.Kind != Insert && (tag == 'K' || tag == 'O') {
		m.cells[0] = r.row(m.cells[0])
		m.Old, m.KeyOnly = m.cells[0], tag == 'K'
		if m.Kind == Delete {
			return
		}
		tag = r.byte()
	}
	r.failed = r.failed || tag != 'N' || m.Kind == Delete
	m.cells[1] = r.row(m.cells[1])
	m.New = m.cells[1]
}

// reader reads big-endian fields, and zeros once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.rest, r.failed = nil, true
		return make([]byte, 8)
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte     { return r.take(1)[0] }
func (r *reader) uint16() uint16 { return binary.BigEndian.Uint16(r.take(2)) }
func (r *reader) uint32() uint32 { return binary.BigEndian.Uint32(r.take(4)) }
func (r *reader) uint64() uint64 { return binary.BigEndian.Uint64(r.take(8)) }

func (r *reader) string() string {
	text := string(r.take(bytes.IndexByte(r.rest, 0)))
	r.take(1)
	return text
}

func (r *reader) relation() *Relation {
	rel := &Relation{OID: r.uint32(), Name: unbottle.TableName{Schema: r.string(), Name: r.string()}, FullIdentity: r.byte() == 'f'}
	for count := r.uint16(); count > 0 && !r.failed; count-- {
		isKey := r.byte()&1 != 0
		column := pgcatalog.Column{Name: r.string(), Type: pgcatalog.TypeRef{OID: r.uint32(), Modifier: int32(r.uint32())}}
		if rel.Columns = append(rel.Columns, column); isKey && !rel.FullIdentity {
			rel.Key = append(rel.Key, column.Name)
		}
	}
	return rel
}

// row reuses cells, and never returns nil.
func (r *reader) row(cells []pgtext.Cell) []pgtext.Cell {
	if cells == nil {
		cells = []pgtext.Cell{}
	}
	cells = cells[:0]
	for count := r.uint16(); count > 0 && !r.failed; count-- {
		var cell pgtext.Cell
		switch r.byte() {
		case 't':
			cell.Kind, cell.Text = unbottle.Present, r.take(int(int32(r.uint32())))
		case 'n':
			cell.Kind = unbottle.Null
		case 'u':
			cell.Kind = unbottle.Absent
		default:
			r.failed = true
		}
		cells = append(cells, cell)
	}
	return cells
}
