package backfill

// The keys whose rows must be read again, and how rows are packed to be compared.

import (
	"encoding/binary"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// maxWhole bounds the keys that a table remembers as read.
const maxWhole = 4096

// Shelf keeps bytes outside memory, and returns the way to get them back.
type Shelf func([]byte) (fetch func() ([]byte, error), err error)

// keyQueue is first in, first out.
type keyQueue struct {
	closed []batch
	open   batch
	inOpen map[string]bool
	length int
	// whole has some keys whose records have all their values, so that a row which is
	// updated all the time is read only once.
	whole map[string]bool
}

// batch is some keys, which commits from since on have queued.
type batch struct {
	since unbottle.LSN
	keys  []string
	fetch func() ([]byte, error) // set while the keys are on the shelf
}

func (q *keyQueue) empty() bool { return q.length == 0 }

func (q *keyQueue) backlogged() bool { return len(q.closed) > 0 }

// since returns the first commit that has a key in the queue, which is not empty.
func (q *keyQueue) since() unbottle.LSN {
	if q.backlogged() {
		return q.closed[0].since
	}
	return q.open.since
}

func (q *keyQueue) add(key string, commit unbottle.LSN, batchKeys int, shelf Shelf) error {
	delete(q.whole, key)
	if q.inOpen[key] {
		return nil
	}
	if len(q.open.keys) == 0 {
		q.open.since = commit
		q.inOpen = map[string]bool{}
	}
	q.open.keys = append(q.open.keys, key)
	q.inOpen[key] = true
	q.length++
	if len(q.open.keys) < batchKeys {
		return nil
	}
	var keys []byte
	for _, key := range q.open.keys {
		keys = appendCell(keys, pgtext.Cell{Kind: unbottle.Present, Text: []byte(key)})
	}
	fetch, err := shelf(keys)
	q.closeOpen(batch{since: q.open.since, fetch: fetch})
	return err
}

func (q *keyQueue) closeOpen(as batch) {
	q.closed = append(q.closed, as)
	q.open, q.inOpen = batch{}, nil
}

// take removes up to that many of the oldest keys.
func (q *keyQueue) take(most int) (batch, error) {
	if !q.backlogged() {
		q.closeOpen(q.open)
	}
	first := &q.closed[0]
	if first.fetch != nil {
		keys, err := first.fetch()
		if err != nil {
			return batch{}, err
		}
		for _, key := range unpack(string(keys)) {
			first.keys = append(first.keys, string(key.Text))
		}
		first.fetch = nil
	}
	count := min(most, len(first.keys))
	q.length -= count
	taken := batch{since: first.since, keys: first.keys[:count]}
	if first.keys = first.keys[count:]; len(first.keys) == 0 {
		q.closed = slices.Delete(q.closed, 0, 1)
	}
	return taken, nil
}

func (q *keyQueue) putBack(taken batch) {
	q.closed = slices.Insert(q.closed, 0, taken)
	q.length += len(taken.keys)
}

func (q *keyQueue) noteWhole(key string) {
	if q.whole == nil || len(q.whole) >= maxWhole {
		q.whole = map[string]bool{}
	}
	q.whole[key] = true
}

// pack returns a text that only a row of the same values has.
func pack(row Row) string {
	packed := make([]byte, 0, 64)
	for _, cell := range row {
		packed = appendCell(packed, cell)
	}
	return string(packed)
}

func packKey(row Row, key []int) string {
	packed := make([]byte, 0, 64)
	for _, place := range key {
		packed = appendCell(packed, row[place])
	}
	return string(packed)
}

// appendCell writes the text after its length plus one, and a zero for NULL.
func appendCell(packed []byte, cell pgtext.Cell) []byte {
	if cell.Kind != unbottle.Present {
		return append(packed, 0)
	}
	return append(binary.AppendUvarint(packed, uint64(len(cell.Text))+1), cell.Text...)
}

func unpack(packed string) Row {
	row := Row{}
	for rest := []byte(packed); len(rest) > 0; {
		size, n := binary.Uvarint(rest)
		cell := pgtext.Cell{Kind: unbottle.Null}
		if size > 0 {
			cell = pgtext.Cell{Kind: unbottle.Present, Text: rest[n : n+int(size)-1]}
		}
		row, rest = append(row, cell), rest[n+len(cell.Text):]
	}
	return row
}
