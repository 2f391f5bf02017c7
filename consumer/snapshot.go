package consumer

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
)

func (s *stream) deliverSnapshot(ctx context.Context, snapshot *assemble.Snapshot, after assemble.Point) error {
	if s.config.ChangesOnly {
		return s.deliverRemovals(ctx, snapshot, after)
	}
	mark := snapshot.Mark
	var schemaChanges []unbottle.SchemaChange
	if s.config.SchemaChanges && snapshot.Schema != nil {
		var err error
		if schemaChanges, err = s.unpack(mark, snapshot.Schema); err != nil {
			return err
		}
	}
	if len(snapshot.Tables)+len(snapshot.Removes)+len(schemaChanges) == 0 {
		return s.deliverIdle(ctx, after)
	}
	changes := &snapshotChanges{
		ctx: ctx, config: s.config, client: s.client, reader: s.reader, snapshot: snapshot, sharded: s.subscription.Sharded(),
		progress: newSnapshotProgress(snapshot, s.config.Shard),
	}
	for _, table := range snapshot.Tables {
		schema, err := s.reader.FetchSchema(ctx, s.client.MarksPartition(), mark.At, table.Prefix)
		if err != nil {
			return err
		}
		changes.tables = append(changes.tables, schema.Decoder.Table())
	}
	s.progress.beginSnapshot(snapshot, changes.progress)
	defer s.progress.endSnapshot()
	return s.handOver(ctx, &delivery{
		txn:     unbottle.Transaction{LSN: mark.To, Time: mark.Time, Replaces: changes.tables, Removes: snapshot.Removes, SchemaChanges: schemaChanges},
		changes: changes,
	}, after)
}

// snapshotProgress counts the records that hold a snapshot's rows.
type snapshotProgress struct {
	inMark      int64 // in the mark's own runs
	read, total atomic.Int64
}

// newSnapshotProgress has only an estimate of the backfills' until their marks are read.
func newSnapshotProgress(snapshot *assemble.Snapshot, shard Shard) *snapshotProgress {
	var backfilled int64
	for _, table := range snapshot.Tables {
		if table.BegunAt != nil {
			backfilled += table.Rows
		}
	}
	p := &snapshotProgress{inMark: snapshot.Records}
	p.total.Store(p.inMark + backfilled/int64(max(1, shard.Count)))
	return p
}

// snapshotChanges streams a snapshot's rows from Kafka each time they are asked for.
type snapshotChanges struct {
	ctx      context.Context // the stream's, since the caller's iterator takes none
	config   *Config
	progress *snapshotProgress
	client   *fetch.Client
	reader   *fetch.Reader
	snapshot *assemble.Snapshot
	tables   []*unbottle.Table // one for each of snapshot.Tables
	sharded  bool
}

// rowCounts has the rows read so far of each table that is due.
type rowCounts map[*unbottle.Table]*int64

func (s *snapshotChanges) each(emit func(unbottle.Change) bool) error {
	mark := s.snapshot.Mark
	places := make(map[unbottle.TableName]int64, len(mark.Snapshot.Tables))
	for i, table := range mark.Snapshot.Tables {
		places[table.Table] = int64(i)
	}
	for _, table := range s.tables {
		// Its Seq is the same for every subscription, as idempotency keys need.
		if !emit(unbottle.Change{Table: table, Op: unbottle.Truncate, Seq: -1 - places[table.TableName]}) {
			return nil
		}
	}
	s.progress.read.Store(0)
	err := s.eachRowOfMark(emit)
	if err == nil {
		backfilled := &backfilledRows{config: s.config, reader: s.reader, mark: mark, emit: emit, progress: s.progress}
		err = backfilled.each(s.ctx, s.snapshot.Tables, s.tables)
	}
	switch {
	case errors.Is(err, errBreak):
		return nil
	case err != nil && errors.Is(context.Cause(s.ctx), errDeposed):
		return errDeposed
	}
	return err
}

// eachRowOfMark reads the tables whose rows are in the mark's own runs, as in version 1.
func (s *snapshotChanges) eachRowOfMark(emit func(unbottle.Change) bool) error {
	mark, counts := s.snapshot.Mark, rowCounts{}
	for i, table := range s.snapshot.Tables {
		if table.BegunAt == nil {
			counts[s.tables[i]] = new(int64)
		}
	}
	for _, topicRuns := range s.snapshot.Runs {
		err := s.reader.EachRow(s.ctx, mark, topicRuns, func(row *fetch.Row) error {
			s.progress.read.Add(1)
			return emitRow(row, counts, emit)
		})
		if err != nil {
			return err
		}
	}
	for i, table := range s.snapshot.Tables {
		if table.BegunAt != nil {
			continue
		}
		if got := *counts[s.tables[i]]; got > table.Rows || got < table.Rows && !s.sharded {
			return runs.Loss(s.client.MarksPartition(), mark.At, "the snapshot of %s has %d of %d rows", table.Table, got, table.Rows)
		}
	}
	return nil
}

func emitRow(row *fetch.Row, counts rowCounts, emit func(unbottle.Change) bool) error {
	table := row.Origin.Schema.Decoder.Table()
	count := counts[table]
	if count == nil {
		return nil // another table of the single layout
	}
	decoded, err := row.Origin.Decode(row.Offset, row.Body)
	if err != nil {
		return err
	}
	if decoded.Op != rowcodec.Read {
		return runs.Loss(row.Origin.Partition, row.Offset, "a snapshot has a record with the operation %q", decoded.Op)
	}
	*count++
	if !emit(unbottle.Change{Table: table, Op: unbottle.Insert, After: decoded.After, Seq: row.Seq}) {
		return errBreak
	}
	return nil
}
