// Package backfill reads tables for a snapshot. It touches the source through one
// snapshot, and hands its records to the publisher.
package backfill

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// Config is what a backfill needs.
type Config struct {
	Epoch   int64
	Workers int
	// Send queues records for Kafka.
	Send func(context.Context, *batch.Part) error
	// OnProgress hears how many rows have been read, and the planner's guess at all.
	OnProgress func(rows, estimate int64)
	Log        *slog.Logger
}

// Copy publishes the rows of locked tables, and returns what the snapshot's mark
// must say of them. encoders has one for each copy.
func Copy(ctx context.Context, cfg Config, snapshot *pgsource.Snapshot, copies []tables.Copy, encoders []*encode.Table) ([]wire.CopiedTable, error) {
	begun := time.Now()
	shared := &stamper{cfg: cfg, stamp: wire.Stamp{Epoch: cfg.Epoch, CommitLSN: snapshot.LSN, CommitTime: begun.UnixMicro()}}
	copied := make([]wire.CopiedTable, len(copies))
	sources := make([]*pgcatalog.Table, len(copies))
	for i, c := range copies {
		copied[i] = wire.CopiedTable{Table: c.Table.Table, Topic: c.Table.Topic, Prefix: encoders[i].ValuePrefix, Restated: c.Restated}
		sources[i] = c.Source
		shared.estimate += c.Source.EstimatedRows()
	}
	cfg.Log.Info("copying tables", "tables", len(copies), "at", snapshot.LSN)
	cfg.OnProgress(0, shared.estimate)
	err := snapshot.Copy(ctx, sources, cfg.Workers, func(table int) pgsource.RowWriter {
		return &rowWriter{ctx: ctx, stamper: shared, rows: encode.NewRows(encoders[table]), copied: &copied[table]}
	})
	if err != nil {
		return nil, err
	}
	cfg.Log.Info("copied tables", "tables", len(copies), "rows", shared.stamp.Seq, "took", time.Since(begun).Round(time.Millisecond))
	return copied, nil
}

// stamper takes a snapshot's rows from several connections at once.
type stamper struct {
	cfg      Config
	estimate int64

	// mu makes seq rise on every partition, which ordinary consumers rely on.
	mu    sync.Mutex
	stamp wire.Stamp
}

func (s *stamper) send(ctx context.Context, rows *encode.Rows, copied *wire.CopiedTable) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	copied.Rows += int64(rows.Len())
	part := rows.Stamp(&s.stamp)
	s.cfg.OnProgress(s.stamp.Seq, s.estimate)
	return s.cfg.Send(ctx, part)
}

// rowWriter takes the rows that one connection reads of one table.
type rowWriter struct {
	ctx     context.Context
	stamper *stamper
	rows    *encode.Rows
	copied  *wire.CopiedTable
}

func (w *rowWriter) WriteRow(cells []pgtext.Cell) error {
	if err := w.rows.Add(cells); err != nil || !w.rows.Full() {
		return err
	}
	return w.Flush()
}

func (w *rowWriter) Flush() error {
	if w.rows.Len() == 0 {
		return nil
	}
	return w.stamper.send(w.ctx, w.rows, w.copied)
}
