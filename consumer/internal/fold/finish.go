package fold

import (
	"bytes"
	"encoding/binary"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/extsort"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// neverRead is added to the turn of a row that no chunk had, so that it comes last.
const neverRead = 1 << 62

// Finish emits the rows that were put aside, table by table, in the order in which
// they were read. A row that lacks a value, or is removed more often than it was
// there, is an *unbottle.DataLossError.
func (f *Fold) Finish() error {
	if err := f.noteEmitted(); err != nil {
		return err
	}
	f.contested, f.seen = nil, nil
	g := &group{fold: f, rows: extsort.New(f.config.MemoryBytes/4, f.config.SpillDir)}
	defer g.rows.Close()
	if err := f.aside.Each(g.add); err != nil {
		return err
	}
	if err := g.end(); err != nil {
		return err
	}
	f.Close()
	return g.rows.Each(func(b []byte) error {
		number, r := tableOf(b), wire.NewReader(b[tableBytes+8:])
		place := Place{Partition: int32(r.Long()), Offset: r.Long()}
		values := make([]unbottle.Value, len(f.tables[number].Columns))
		overlay(values, r.Rest())
		return f.emit(number, unbottle.NewRow(f.tables[number].Table, values), place)
	})
}

// noteEmitted cancels the rows that were put aside after their key had been emitted.
// Such a key has no change, so all its rows are equal.
func (f *Fold) noteEmitted() error {
	if !f.repeats {
		return nil
	}
	return f.emitted.each(func(key []byte) error {
		if !f.contested.has(hashOf(key)) {
			return nil
		}
		note := entry{cancels: true, mark: f.tables[tableOf(key)].since}
		f.scratch = note.appendTo(append(f.scratch[:0], key...))
		return f.aside.Add(f.scratch)
	})
}

// group folds the sorted entries, one key at a time.
type group struct {
	fold *Fold
	rows *extsort.Sorter

	key       []byte
	cancelled int64
	// The row of a keyed table is values, unless that is empty. It stands where
	// the key was first read, or else last changed.
	values []unbottle.Value
	stands entry
}

func (g *group) add(b []byte) error {
	key, rest := cutKey(b)
	if !bytes.Equal(key, g.key) {
		if err := g.end(); err != nil {
			return err
		}
		g.key, g.cancelled, g.values, g.stands = append(g.key[:0], key...), 0, g.values[:0], entry{}
	}
	t, e := &g.fold.tables[tableOf(key)], parseEntry(rest)
	switch {
	case e.mark < t.since:
	case e.cancels:
		g.cancelled++
		g.stands = e
	case t.keyless() && g.cancelled > 0:
		g.cancelled--
	case t.keyless():
		return g.rows.Add(append(g.beginRow(&e), key[keyHeaderBytes:]...))
	case g.cancelled > 0:
	case e.op == preload.Remove:
		g.values = g.values[:0]
	default:
		if len(g.values) == 0 {
			g.values = append(g.values, make([]unbottle.Value, len(t.Columns))...)
		}
		overlay(g.values, e.values)
		if g.stands.op != preload.Read {
			g.stands = e
		}
	}
	return nil
}

func (g *group) end() error {
	if len(g.values) > 0 {
		return g.rows.Add(appendValues(g.beginRow(&g.stands), g.values))
	}
	if g.cancelled > 0 {
		if t := &g.fold.tables[tableOf(g.key)]; t.keyless() {
			return g.fold.loss(g.stands.place, "this change removes a row that the snapshot of %s lacks", t.TableName)
		}
	}
	return nil
}

// beginRow encodes all of a row but its values, so that it sorts by table and turn.
func (g *group) beginRow(e *entry) []byte {
	turn := e.turn
	if e.op != preload.Read {
		turn += neverRead
	}
	b := binary.BigEndian.AppendUint64(append(g.fold.scratch[:0], g.key[:tableBytes]...), uint64(turn))
	return binary.AppendVarint(binary.AppendVarint(b, int64(e.place.Partition)), e.place.Offset)
}
