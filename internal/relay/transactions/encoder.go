// Package transactions is the format that has one JSON record for each source transaction.
// docs/relay.md and docs/transactions.schema.json describe it. It does no I/O.
package transactions

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// framingBytes is the most that a part needs besides its head, tables and events.
	framingBytes = len(`,"part":9223372036854775807,"last":false,"tables":[],"events":[]}`)
	timeLayout   = "2006-01-02T15:04:05.000000Z"
)

// Part is one record. Its JSON has no line break, and is the caller's to keep.
type Part struct {
	JSON []byte
	// Cursor resumes after it. It is empty for the last.
	Cursor string
	about  string // its last event, for errors
}

// Encoder cuts transactions into parts. It is not safe for concurrent use.
type Encoder struct {
	limit  int
	shapes map[*unbottle.Table]*shape

	// These belong to the transaction at hand.
	id    string
	emit  func(Part) error
	head  []byte
	done  cursor // follows the last event
	skip  cursor
	table string // of the last event

	// These belong to its open part.
	events, tables []byte
	listed         []*shape

	event []byte
}

// cursor counts what has been written of a transaction.
type cursor struct {
	parts, events int64
	last          eventID
}

// eventID is what follows the transaction's id in an event's.
type eventID struct {
	series string // empty for changes and messages
	number int64
}

func (id eventID) appendTo(b []byte) []byte {
	return strconv.AppendInt(append(b, id.series...), id.number, 10)
}

func (c cursor) String() string {
	return fmt.Sprintf("%d %d %d %q", c.parts, c.events, c.last.number, c.last.series)
}

// NewEncoder makes parts of at most that many bytes. An event that is larger gets a part of its own.
func NewEncoder(limit int) *Encoder {
	return &Encoder{limit: limit, shapes: map[*unbottle.Table]*shape{}}
}

// Encode emits a transaction's parts, or those after an earlier part's Cursor. An Idle one has none.
func (e *Encoder) Encode(txn *unbottle.Transaction, resume string, emit func(Part) error) error {
	if txn.Idle {
		return nil
	}
	e.emit, e.skip = emit, cursor{}
	if resume != "" {
		if _, err := fmt.Sscanf(resume, "%d %d %d %q", &e.skip.parts, &e.skip.events, &e.skip.last.number, &e.skip.last.series); err != nil {
			return retry.Permanentf("the relay's checkpoint has the cursor %q, which this release cannot read: upgrade it", resume)
		}
	}
	e.id = strings.TrimSuffix(txn.IdempotencyKey(unbottle.Change{}), ".0")
	e.head, e.done = appendHead(e.head[:0], e.id, txn), cursor{parts: e.skip.parts}
	e.events, e.tables, e.listed = e.events[:0], e.tables[:0], e.listed[:0]
	if err := e.addAll(txn); err != nil {
		return err
	}
	if e.done.events < e.skip.events {
		return errOtherEvents
	}
	return e.flush(true)
}

var errOtherEvents = retry.Permanentf("a transaction that is written in part now has other events: " +
	"run the relay with its earlier --tables and --messages until it has got past this one")

func appendHead(b []byte, id string, txn *unbottle.Transaction) []byte {
	b = append(append(append(b, `{"version":1,"id":"`...), id...), `","snapshot":`...)
	b = append(strconv.AppendBool(b, txn.XID == 0), `,"xid":`...)
	b = append(strconv.AppendUint(b, uint64(txn.XID), 10), `,"lsn":"`...)
	b = append(append(b, txn.LSN.String()...), `","time":"`...)
	b = append(txn.Time.UTC().AppendFormat(b, timeLayout), `","position":"`...)
	b = append(append(b, txn.Position.String()...), `","stale":`...)
	return appendNames(append(appendNames(b, txn.Stale), `,"joining":`...), txn.Joining)
}

func (e *Encoder) addAll(txn *unbottle.Transaction) error {
	var statements int64
	for event, err := range txn.Events() {
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case unbottle.Change:
			s := e.shapeOf(event.Table)
			err = e.add(event.Op.String(), eventID{"", event.Seq}, s, func(b []byte) []byte { return s.appendChange(b, event) })
		case unbottle.Message:
			err = e.add("message", eventID{"", event.Seq}, nil, func(b []byte) []byte { return appendMessage(b, event) })
		case unbottle.SchemaChange:
			statements++
			err = e.add("schema", eventID{"s", statements}, nil, func(b []byte) []byte { return appendSchemaChange(b, event) })
		default:
			err = retry.Permanentf("the format transactions has no event for a %T: report this as a bug", event)
		}
		if err != nil {
			return err
		}
	}
	for i, name := range txn.Removes {
		if err := e.add("remove", eventID{"r", int64(i + 1)}, nil, func(b []byte) []byte { return appendField(b, "table", name.String()) }); err != nil {
			return err
		}
	}
	return nil
}

// add puts an event into the open part, or into a new one if that is full. s may be nil.
func (e *Encoder) add(op string, id eventID, s *shape, appendFields func([]byte) []byte) error {
	if e.done.events < e.skip.events {
		if e.done.events++; e.done.events == e.skip.events && id != e.skip.last {
			return errOtherEvents
		}
		return nil
	}
	e.event = append(append(append(append(append(e.event[:0], `{"op":"`...), op...), `","id":"`...), e.id...), '.')
	e.event = appendFields(append(id.appendTo(e.event), '"'))
	place, growth := -1, len(e.event)+len(`,"shape":2147483647},`)
	if s != nil {
		if place = slices.IndexFunc(e.listed, s.equal); place < 0 {
			growth += len(s.json) + 1
		}
	}
	if len(e.events) > 0 && len(e.head)+len(e.tables)+len(e.events)+framingBytes+growth > e.limit {
		if err := e.flush(false); err != nil {
			return err
		}
		place = -1
	}
	e.table = ""
	if len(e.event) > e.limit { // it is alone in its part, and too large to copy or keep
		e.events, e.event = e.event, nil
	} else {
		e.events = append(separate(e.events), e.event...)
	}
	if s != nil {
		if e.table = s.name; place < 0 {
			place, e.listed, e.tables = len(e.listed), append(e.listed, s), append(separate(e.tables), s.json...)
		}
		e.events = strconv.AppendInt(append(e.events, `,"shape":`...), int64(place), 10)
	}
	e.events = append(e.events, '}')
	e.done.events, e.done.last = e.done.events+1, id
	return nil
}

func separate(list []byte) []byte {
	if len(list) == 0 {
		return list
	}
	return append(list, ',')
}

func (e *Encoder) flush(last bool) error {
	e.done.parts++
	b := make([]byte, 0, len(e.head)+len(e.tables)+len(e.events)+framingBytes)
	b = strconv.AppendInt(append(append(b, e.head...), `,"part":`...), e.done.parts, 10)
	b = strconv.AppendBool(append(b, `,"last":`...), last)
	b = append(append(b, `,"tables":[`...), e.tables...)
	b = append(append(append(b, `],"events":[`...), e.events...), "]}"...)
	part := Part{JSON: b, about: cmp.Or(e.table, "a message or a statement")}
	if !last {
		part.Cursor = e.done.String()
	}
	if len(e.events) > e.limit {
		e.events = nil
	}
	e.events, e.tables, e.listed = e.events[:0], e.tables[:0], e.listed[:0]
	return e.emit(part)
}
