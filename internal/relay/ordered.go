package relay

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/extsort"
)

var errStop = errors.New("the caller has stopped reading")

// orderedRows gives a snapshot's rows by table and Seq. A consumer's own order differs
// from one reading to the next, so a count of rows would not say where to resume.
type orderedRows struct {
	txn         *unbottle.Transaction
	sorter      *extsort.Sorter
	truncations []unbottle.Change
	tables      []*unbottle.Table
	filled      bool
	failure     error
}

func newOrderedRows(txn *unbottle.Transaction, memoryBytes int64, spillDir string) *orderedRows {
	const leastMemory = 4 << 20
	return &orderedRows{txn: txn, sorter: extsort.New(max(memoryBytes, leastMemory), spillDir), tables: make([]*unbottle.Table, len(txn.Replaces))}
}

func (o *orderedRows) changes() iter.Seq2[unbottle.Change, error] {
	return func(yield func(unbottle.Change, error) bool) {
		if !o.filled {
			o.filled, o.failure = true, o.fill()
		}
		err := o.failure
		if err == nil {
			for _, truncation := range o.truncations {
				if !yield(truncation, nil) {
					return
				}
			}
			err = o.sorter.Each(func(entry []byte) error {
				if !yield(o.decode(entry), nil) {
					return errStop
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, errStop) {
			yield(unbottle.Change{}, err)
		}
	}
}

// fill makes an entry of each row: its table's place, its Seq, and each value's kind, length and text.
func (o *orderedRows) fill() error {
	places := map[unbottle.TableName]uint32{}
	for i, table := range o.txn.Replaces {
		places[table.TableName] = uint32(i)
	}
	var entry []byte
	for change, err := range o.txn.Changes() {
		if err != nil {
			return err
		}
		if change.Op == unbottle.Truncate {
			o.truncations = append(o.truncations, change)
			continue
		}
		place := places[change.Table.TableName]
		o.tables[place] = change.Table
		entry = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(entry[:0], place), uint64(change.Seq))
		for _, value := range change.After.Values() {
			entry = append(binary.AppendUvarint(append(entry, byte(value.Kind)), uint64(len(value.Text))), value.Text...)
		}
		if err := o.sorter.Add(entry); err != nil {
			return err
		}
	}
	return nil
}

func (o *orderedRows) decode(entry []byte) unbottle.Change {
	table, text := o.tables[binary.BigEndian.Uint32(entry)], string(entry)
	values := make([]unbottle.Value, 0, len(table.Columns))
	for at := 12; at < len(entry); {
		length, width := binary.Uvarint(entry[at+1:])
		from := at + 1 + width
		values = append(values, unbottle.Value{Kind: unbottle.Kind(entry[at]), Text: text[from : from+int(length)]})
		at = from + int(length)
	}
	return unbottle.Change{Table: table, Op: unbottle.Insert, After: unbottle.NewRow(table, values), Seq: int64(binary.BigEndian.Uint64(entry[4:]))}
}
