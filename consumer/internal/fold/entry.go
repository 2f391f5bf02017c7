package fold

import (
	"encoding/binary"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// A key is a table's number, a length, and the values that tell its rows apart: all
// of them if it has no key columns. No key is the start of another.
const (
	tableBytes     = 4
	keyHeaderBytes = tableBytes + 4
)

func (t *table) appendKey(dst []byte, number int, values []unbottle.Value) []byte {
	dst = append(binary.BigEndian.AppendUint32(dst, uint32(number)), 0, 0, 0, 0)
	if t.keyless() {
		dst = appendValues(dst, values)
	}
	for _, column := range t.keyColumns {
		dst = appendValue(dst, values[column])
	}
	binary.BigEndian.PutUint32(dst[tableBytes:], uint32(len(dst)-keyHeaderBytes))
	return dst
}

func cutKey(b []byte) (key, rest []byte) {
	length := keyHeaderBytes + int(binary.BigEndian.Uint32(b[tableBytes:]))
	return b[:length], b[length:]
}

func tableOf(key []byte) int { return int(binary.BigEndian.Uint32(key)) }

func appendValue(dst []byte, value unbottle.Value) []byte {
	return wire.AppendString(append(dst, byte(value.Kind)), value.Text)
}

func appendValues(dst []byte, values []unbottle.Value) []byte {
	for _, value := range values {
		dst = appendValue(dst, value)
	}
	return dst
}

// overlay sets those of the values that are not absent in what appendValues wrote.
func overlay(values []unbottle.Value, encoded []byte) {
	text, r := string(encoded), wire.NewReader(encoded)
	for i := range values {
		kind, length := unbottle.Kind(r.Fixed(1)[0]), len(r.Bytes())
		if end := len(text) - len(r.Rest()); kind != unbottle.Absent {
			values[i] = unbottle.Value{Kind: kind, Text: text[end-length : end]}
		}
	}
}

// entry is a step that has been put aside. Encoded after their keys, a key's entries
// sort by whether they cancel, and then in the order of the log.
type entry struct {
	// cancels is set for the removal of a keyless row, and for the note that a key's
	// row has been emitted.
	cancels bool
	op      preload.Op
	place   Place
	mark    int64
	// turn is how many steps the fold had taken before.
	turn   int64
	values []byte
}

func (e *entry) appendTo(dst []byte) []byte {
	rank := byte(1)
	if e.cancels {
		rank = 0
	}
	dst = binary.BigEndian.AppendUint64(append(dst, rank), uint64(e.place.Offset))
	for _, n := range [...]int64{int64(e.place.Partition), int64(e.op), e.mark, e.turn} {
		dst = binary.AppendVarint(dst, n)
	}
	return dst
}

func parseEntry(b []byte) entry {
	r := wire.NewReader(b[9:])
	return entry{
		cancels: b[0] == 0, place: Place{Offset: int64(binary.BigEndian.Uint64(b[1:])), Partition: int32(r.Long())},
		op: preload.Op(r.Long()), mark: r.Long(), turn: r.Long(), values: r.Rest(),
	}
}
