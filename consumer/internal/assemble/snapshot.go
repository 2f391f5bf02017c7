package assemble

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// Snapshot is the part of a snapshot mark that is due. Its rows do not go
// through the buffer: the caller streams them from Kafka.
type Snapshot struct {
	Mark    *wire.Mark
	Tables  []wire.CopiedTable
	Removes []unbottle.TableName
	// Schema is nil unless it is due.
	Schema wire.Packed
	// Runs has the mark's own runs to read, of each topic in the order of Tables.
	Runs [][]wire.Run
	// Records is the number of records in those runs.
	Records int64
}

func (a *Assembler) nextSnapshot() Ready {
	mark := a.snapshot
	a.snapshot = nil
	a.current = mark
	a.restarting = true
	if mark.Snapshot == nil {
		return a.idle(mark.To)
	}
	snapshot := a.planSnapshot(mark)
	if len(snapshot.Tables)+len(snapshot.Removes)+len(snapshot.Schema) == 0 || a.tooEarly(mark.Time) {
		return a.idle(mark.To)
	}
	return Ready{Action: DeliverSnapshot, Snapshot: snapshot, After: a.pointAt(mark, mark.To)}
}

func (a *Assembler) planSnapshot(mark *wire.Mark) *Snapshot {
	s := &Snapshot{Mark: mark, Removes: a.subscription.Filter(mark.Snapshot.Removed)}
	restatedAreDue := a.start.AllTables && mark == a.start.Mark
	if schema := mark.Snapshot.Schema; schema != nil && (!schema.Restated || restatedAreDue) {
		s.Schema = schema.Changes
	}
	places := map[string]int{} // in s.Runs, by topic, which tables may share
	for _, table := range mark.Snapshot.Tables {
		if !a.subscription.Has(table.Table) || table.Restated && !restatedAreDue {
			continue
		}
		s.Tables = append(s.Tables, table)
		if _, ok := places[table.Topic]; !ok {
			places[table.Topic] = len(s.Runs)
			s.Runs = append(s.Runs, nil)
		}
	}
	for _, run := range mark.Runs {
		if place, ok := places[run.Topic]; ok && a.subscription.Owns(run.Partition) {
			s.Runs[place] = append(s.Runs[place], run)
			s.Records += run.Records
		}
	}
	return s
}
