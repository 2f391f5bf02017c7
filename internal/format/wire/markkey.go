package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/unbottle/unbottle"
)

// From keyedVersion on, what every mark has is Avro, in the record's key. The rest
// stays JSON in the value, since the first release passes over any other value as a
// stranger's, whereas it stops at a version that it does not know.

// kinds is the key's enum.
var kinds = []MarkKind{KindOpen, KindStream, KindSnapshot, KindChunk}

// A run's flags. Readers ignore others.
const (
	flagTruncates = 1 << iota
	flagSynthetic
)

const (
	maxTopicBytes = 249 // Kafka's limit
	minRunBytes   = 7
)

// markValue is a mark without the fields of its key, which these hide from encoding/json.
type markValue struct {
	*Mark
	Previous  struct{} `json:"previous,omitzero"`
	Epoch     struct{} `json:"epoch,omitzero"`
	Namespace struct{} `json:"namespace,omitzero"`
	Kind      struct{} `json:"kind,omitzero"`
	From      struct{} `json:"from,omitzero"`
	To        struct{} `json:"to,omitzero"`
	Time      struct{} `json:"time,omitzero"`
	Last      struct{} `json:"last,omitzero"`
	Runs      struct{} `json:"runs,omitzero"`
	StateAt   struct{} `json:"state_at,omitzero"`
	BaseAt    struct{} `json:"base_at,omitzero"`
}

// isBareValue reports whether a value is that of a mark at the offset whose key says
// all. Nearly every mark is one, and needs no JSON decoder.
func isBareValue(value []byte, offset int64) bool {
	bare := strconv.AppendInt(append(make([]byte, 0, 48), `{"version":4,"at":`...), offset, 10)
	return bytes.Equal(value, append(bare, '}'))
}

func appendLongs(dst []byte, longs ...int64) []byte {
	for _, long := range longs {
		dst = binary.AppendVarint(dst, long)
	}
	return dst
}

// key depends on no other mark, so that a reader can start anywhere. Differences may wrap around.
func (m *Mark) key() []byte {
	written := m.Time.UnixMicro()
	key := binary.BigEndian.AppendUint64(make([]byte, 0, 96+16*len(m.Runs)), uint64(m.Namespace))
	key = appendLongs(key, int64(slices.Index(kinds, m.Kind)), m.At-m.Previous, m.Epoch, m.StateAt, m.BaseAt,
		int64(m.To), int64(m.To-m.From), written, int64(m.To-m.Last.LSN), int64(m.Last.XID), written-m.Last.Time)
	if len(m.Runs) > 0 {
		key = appendLongs(key, int64(len(m.Runs)))
	}
	topic := ""
	for _, run := range m.Runs {
		shared := 0
		for shared < min(len(topic), len(run.Topic)) && topic[shared] == run.Topic[shared] {
			shared++
		}
		topic = run.Topic
		var flags int64
		if run.Truncates {
			flags |= flagTruncates
		}
		if run.Synthetic {
			flags |= flagSynthetic
		}
		key = AppendString(appendLongs(key, int64(shared)), topic[shared:])
		key = appendLongs(key, int64(run.Partition), run.First, run.Last-run.First+1, run.Bytes, flags)
	}
	return append(key, 0)
}

// readKey is the inverse of key. It needs At.
func (m *Mark) readKey(key []byte) error {
	r := NewReader(key)
	if id := r.Fixed(8); id != nil {
		m.Namespace = NamespaceID(binary.BigEndian.Uint64(id))
	}
	if kind := r.Long(); kind >= 0 && kind < int64(len(kinds)) {
		m.Kind = kinds[kind]
	} else {
		m.Kind = MarkKind(fmt.Sprint("number ", kind))
	}
	m.Previous, m.Epoch, m.StateAt, m.BaseAt = m.At-r.Long(), r.Long(), r.Long(), r.Long()
	m.To = unbottle.LSN(r.Long())
	m.From = m.To - unbottle.LSN(r.Long())
	written := r.Long()
	m.Time = time.UnixMicro(written).UTC()
	m.Last = Commit{LSN: m.To - unbottle.LSN(r.Long()), XID: readNarrow[uint32](&r), Time: written - r.Long()}
	m.Runs = readRuns(&r)
	if r.Err() != nil || len(r.Rest()) > 0 {
		return errors.New("the mark's key is missing or malformed")
	}
	return nil
}

func readRuns(r *Reader) (runs []Run) {
	topic := ""
	for count := r.Block(); count > 0; count = r.Block() {
		runs = slices.Grow(runs, min(int(count), len(r.Rest())/minRunBytes))
		for range count {
			shared, suffix := r.Long(), r.Bytes()
			if r.Err() != nil || shared < 0 || shared > int64(len(topic)) || int(shared)+len(suffix) > maxTopicBytes {
				r.Fail()
				return nil
			}
			topic = topic[:shared] + string(suffix)
			run := Run{Topic: topic, Partition: readNarrow[int32](r), First: r.Long(), Records: r.Long(), Bytes: r.Long()}
			flags := r.Long()
			run.Last, run.Truncates, run.Synthetic = run.First+run.Records-1, flags&flagTruncates != 0, flags&flagSynthetic != 0
			runs = append(runs, run)
		}
	}
	return runs
}

// readNarrow reads a long that must fit a smaller type.
func readNarrow[T int32 | uint32](r *Reader) T {
	long := r.Long()
	if int64(T(long)) != long {
		r.Fail()
	}
	return T(long)
}
