package consumer

import (
	"context"
	"errors"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/watermark"
)

// pendingSnapshot streams a snapshot's rows from Kafka each time they are asked for.
type pendingSnapshot struct {
	*stream
	copy   *wire.Mark
	tables []wire.CopiedTable // those that are due
	shapes []*unbottle.Table
	topics []string // theirs, once each
	runs   map[string][]wire.Run
	total  int64 // records in those runs
}

func (s *stream) deliverSnapshot(mark *wire.Mark) error {
	s.mark = mark
	next := s.pointAt(mark, mark.To)
	snapshot, err := s.planSnapshot(mark)
	if err != nil {
		return err
	}
	removes := s.subscription.filter(mark.Snapshot.Removed)
	if len(snapshot.tables)+len(removes) == 0 || s.tooEarly(mark.Time) {
		return s.idle(next)
	}
	s.progress.snapshotRows.Store(0)
	s.progress.locked(func() { s.progress.snapshot = snapshot })
	defer s.progress.locked(func() { s.progress.snapshot = nil })
	return s.hand(&delivery{
		txn:    unbottle.Transaction{LSN: mark.To, Time: mark.Time, Replaces: snapshot.shapes, Removes: removes},
		source: snapshot,
	}, next)
}

func (s *stream) planSnapshot(mark *wire.Mark) (*pendingSnapshot, error) {
	p := &pendingSnapshot{stream: s, copy: mark, runs: map[string][]wire.Run{}}
	base := s.start.base && mark == s.start.mark
	for _, table := range mark.Snapshot.Tables {
		if !s.subscription.has(table.Table) || table.Restated && !base {
			continue
		}
		shape, err := s.sources.schema(s.ctx, watermark.Partition{Topic: s.address.marks}, mark.At, table.Prefix)
		if err != nil {
			return nil, err
		}
		p.tables, p.shapes = append(p.tables, table), append(p.shapes, shape.decoder.Table())
		if _, ok := p.runs[table.Topic]; !ok {
			p.topics, p.runs[table.Topic] = append(p.topics, table.Topic), nil
		}
	}
	for _, run := range mark.Runs {
		if runs, ok := p.runs[run.Topic]; ok && s.subscription.shard.owns(run.Partition) {
			p.runs[run.Topic], p.total = append(runs, run), p.total+run.Records
		}
	}
	return p, nil
}

func (p *pendingSnapshot) each(emit func(unbottle.Change) bool) error {
	places := make(map[unbottle.TableName]int64, len(p.copy.Snapshot.Tables))
	for i, table := range p.copy.Snapshot.Tables {
		places[table.Table] = int64(i)
	}
	rows := make(map[*unbottle.Table]*int64, len(p.shapes))
	for _, shape := range p.shapes {
		rows[shape] = new(int64)
		// Its Seq is the same for every subscription, as idempotency keys need.
		if !emit(unbottle.Change{Table: shape, Op: unbottle.Truncate, Seq: -1 - places[shape.TableName]}) {
			return nil
		}
	}
	p.progress.snapshotRows.Store(0)
	for _, topic := range p.topics {
		err := p.merge(p.runs[topic], func(at *cursor) error { return p.emitRow(at, rows, emit) })
		if errors.Is(err, errBreak) {
			return nil
		}
		if err != nil && errors.Is(context.Cause(p.ctx), errDeposed) {
			return errDeposed
		}
		if err != nil {
			return err
		}
	}
	for i, table := range p.tables {
		if got := *rows[p.shapes[i]]; got > table.Rows || got < table.Rows && !p.subscription.shard.partial() {
			return loss(watermark.Partition{Topic: p.address.marks}, p.copy.At,
				"the snapshot of %s has %d of %d rows", table.Table, got, table.Rows)
		}
	}
	return nil
}

// emitRow emits a cursor's row, if it is of a table that rows counts.
func (p *pendingSnapshot) emitRow(at *cursor, rows map[*unbottle.Table]*int64, emit func(unbottle.Change) bool) error {
	offset := at.records[0].Offset
	from, err := p.sources.find(p.ctx, at.piece.Partition, offset, at.row.Prefix)
	if err != nil {
		return err
	}
	count := rows[from.decoder.Table()]
	if count == nil {
		return nil // another table of the single layout
	}
	decoded, err := from.decode(offset, at.row.Body)
	if err != nil {
		return err
	}
	if decoded.Op != rowcodec.Read {
		return loss(at.piece.Partition, offset, "a snapshot has a record with the operation %q", decoded.Op)
	}
	*count++
	if !emit(unbottle.Change{Table: from.decoder.Table(), Op: unbottle.Insert, After: decoded.After, Seq: at.row.Stamp.Seq}) {
		return errBreak
	}
	return nil
}
