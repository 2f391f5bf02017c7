// Package fold turns the records of backfills into their tables' rows.
//
// The caller gives a [Fold] all the changes, then all the chunks' rows, and then
// calls Finish. The changes are put aside, and their keys go into a Bloom filter. A
// chunk's row that is not in the filter is final, and is emitted at once. The others
// are put aside too, and at the end all that is sorted by key and folded.
//
// A page may be written twice, so a row whose key may have been emitted is also put
// aside. A list of the emitted keys settles those at the end.
//
// A Fold has no network, clock or goroutine, and uses the disk past its budget.
package fold

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/extsort"
	"github.com/unbottle/unbottle/watermark"
)

// Place is where a record is in its topic.
type Place struct {
	Partition int32
	Offset    int64
}

// Step is what a record does to a table, as [preload.Op] describes. An Empty forgets
// the steps of earlier marks, and must come before any Read that it forgets.
type Step struct {
	Table int // in Config.Tables
	Op    preload.Op
	Row   unbottle.Row
	Mark  int64
	Place Place
}

// Config describes the backfills of one topic.
type Config struct {
	Topic  string
	Tables []*unbottle.Table
	// Changes and Reads are about how many steps will come of each sort.
	Changes, Reads int64
	// MemoryBytes bounds the filters, and half as much again is used for sorting.
	MemoryBytes int64
	SpillDir    string
	// Emit takes each row, with the place of one of its records. No other row has that
	// place, and it depends only on the steps of the row's own key.
	Emit func(table int, row unbottle.Row, place Place) error
}

// Fold is the state of one topic's backfills. It is not safe for concurrent use.
type Fold struct {
	config Config
	tables []table
	turn   int64

	aside     *extsort.Sorter
	contested filter // the keys whose rows are put aside
	seen      filter // the keys that have been read
	emitted   keyLog
	repeats   bool // some row was put aside for being in seen

	scratch []byte
}

type table struct {
	*unbottle.Table
	keyColumns []int
	since      int64 // the first mark that counts
}

func (t *table) keyless() bool { return len(t.keyColumns) == 0 }

// New returns an empty Fold, which the caller closes.
func New(config Config) *Fold {
	memory := config.MemoryBytes
	f := &Fold{
		config: config, tables: make([]table, len(config.Tables)),
		aside:     extsort.New(memory/4, config.SpillDir),
		contested: newFilter(config.Changes+config.Reads/64, memory/4),
		seen:      newFilter(config.Reads, memory*3/4),
		emitted:   keyLog{blockBytes: int(memory / 16), dir: config.SpillDir},
	}
	for i, t := range config.Tables {
		f.tables[i].Table = t
		for number, column := range t.Columns {
			if column.Key {
				f.tables[i].keyColumns = append(f.tables[i].keyColumns, number)
			}
		}
	}
	return f
}

// Close gives back the disk space, as a Finish that succeeds has done.
func (f *Fold) Close() {
	f.aside.Close()
	f.emitted.close()
}

// Add takes a step. No Put or Remove may follow a Read.
func (f *Fold) Add(step *Step) error {
	t := &f.tables[step.Table]
	if step.Op == preload.Empty {
		t.since = max(t.since, step.Mark)
		return nil
	}
	if step.Mark < t.since {
		return nil
	}
	f.turn++
	values := step.Row.Values()
	key := t.appendKey(f.scratch[:0], step.Table, values)
	f.scratch = key
	switch hash := hashOf(key); {
	case step.Op == preload.Put && t.keyless(): // it leaves the chunks' rows as they are
	case step.Op != preload.Read:
		f.contested.add(hash)
	case f.contested.has(hash):
	case t.keyless():
		return f.emit(step.Table, step.Row, step.Place)
	case f.seen.add(hash):
		f.contested.add(hash)
		f.repeats = true
	default:
		if err := f.emitted.add(key); err != nil {
			return err
		}
		return f.emit(step.Table, step.Row, step.Place)
	}
	e := entry{cancels: t.keyless() && step.Op == preload.Remove, op: step.Op, place: step.Place, mark: step.Mark, turn: f.turn}
	f.scratch = e.appendTo(key)
	if !t.keyless() && step.Op != preload.Remove {
		f.scratch = appendValues(f.scratch, values)
	}
	return f.aside.Add(f.scratch)
}

func (f *Fold) emit(table int, row unbottle.Row, place Place) error {
	if i := slices.IndexFunc(row.Values(), func(v unbottle.Value) bool { return v.Kind == unbottle.Absent }); i >= 0 {
		t := f.tables[table]
		return f.loss(place, "no record of the snapshot of %s has this row's column %q", t.TableName, t.Columns[i].Name)
	}
	return f.config.Emit(table, row, place)
}

func (f *Fold) loss(place Place, format string, args ...any) error {
	return runs.Loss(watermark.Partition{Topic: f.config.Topic, Number: place.Partition}, place.Offset, format, args...)
}
