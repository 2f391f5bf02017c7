package producer

import (
	"context"
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// copy publishes those tables of the snapshot that need it, or all of them as
// replacements, and makes the live tables those of the snapshot's catalog, which
// must be the loaded one. It returns the boundary that the caller must send.
// It changes nothing if it fails with pgsource.ErrSnapshotOutrun.
func (s *surveyor) copy(ctx context.Context, snapshot *pgsource.Snapshot, requests requested, replaceAll bool) (boundary, error) {
	var tables []*pgcatalog.Table
	var names []unbottle.TableName
	var kept []wire.LiveTable
	replaced := map[unbottle.TableName]bool{}
	for _, t := range s.published {
		replaced[t.Name] = replaceAll || !s.live.holds(t) || s.live.isStale(t.Name) || requests.tables[t.Name]
		if replaced[t.Name] || requests.restate {
			tables, names = append(tables, t), append(names, t.Name)
		} else {
			kept = append(kept, s.live.byName[t.Name])
		}
	}
	// Topics come first, so that the tables are locked no longer than need be.
	copied, err := s.topics.assign(ctx, names, s.live.byName)
	if err != nil {
		return boundary{}, err
	}
	job := &copyJob{session: s.session, ctx: ctx, shapes: map[*pgcatalog.Table]*shape{}, rows: map[*shape]int64{}}
	job.stamp = wire.Stamp{Epoch: s.open.Epoch, CommitLSN: snapshot.LSN, CommitTime: time.Now().UnixMicro()}
	var estimate int64
	for i, t := range tables {
		var earlier wire.Storage
		if !replaced[t.Name] {
			earlier = s.live.byName[t.Name].Storage
		}
		copied[i].Storage, copied[i].FullIdentity = t.Storage(earlier), t.FullIdentity()
		table, err := s.types.Shape(ctx, s.source.Conn, t.Name, t.Columns, t.Key, t.FullIdentity())
		if err == nil {
			job.shapes[t], err = s.shapeOf(ctx, table, copied[i])
		}
		if err != nil {
			return boundary{}, err
		}
		estimate += t.EstimatedRows()
	}
	if err := snapshot.Lock(ctx, s.policy.Publication, tables); err != nil {
		return boundary{}, err
	}
	all := append(kept, copied...)
	if err := s.registrar.register(ctx, all, false); err != nil {
		return boundary{}, err
	}

	begun := time.Now()
	s.log.Info("copying tables", "tables", len(tables), "at", snapshot.LSN)
	s.meter.update(func(stats *Stats) { stats.CopiedRows, stats.EstimatedRows = 0, estimate })
	if err := snapshot.Copy(ctx, tables, s.cfg.CopyWorkers, job.newWriter); err != nil {
		return boundary{}, err
	}
	s.log.Info("copied tables", "tables", len(tables), "rows", job.stamp.Seq, "took", time.Since(begun).Round(time.Millisecond))

	content := &wire.Snapshot{Tables: []wire.CopiedTable{}}
	for _, t := range tables {
		sh := job.shapes[t]
		content.Tables = append(content.Tables,
			wire.CopiedTable{Table: t.Name, Topic: sh.topic, Prefix: sh.valuePrefix, Rows: job.rows[sh], Restated: !replaced[t.Name]})
	}
	for _, live := range s.live.list() {
		if _, stays := replaced[live.Table]; !stays {
			s.log.Info("a table is no longer published", "table", live.Table)
			content.Removed = append(content.Removed, live.Table)
		}
	}
	s.requests.served(requests)
	s.live.state.NextRequest, s.live.state.Everything = requests.next, s.complete
	s.live.replace(all)
	s.live.markStale(s.joining...)
	end := s.live.boundary(snapshot.LSN, wire.Commit{})
	end.kind, end.snapshot, end.alone = wire.KindSnapshot, content, true
	return end, nil
}

// copyJob takes a snapshot's rows from several connections at once.
type copyJob struct {
	*session
	ctx    context.Context
	shapes map[*pgcatalog.Table]*shape

	// mu makes seq rise on every partition, which ordinary consumers rely on.
	mu    sync.Mutex
	stamp wire.Stamp
	rows  map[*shape]int64
}

// tableWriter is one connection's pgsource.RowWriter for one table.
type tableWriter struct {
	*copyJob
	shape *shape
	block entries
	count int
}

func (j *copyJob) newWriter(t *pgcatalog.Table) pgsource.RowWriter {
	return &tableWriter{copyJob: j, shape: j.shapes[t]}
}

func (w *tableWriter) WriteRow(cells []pgtext.Cell) (err error) {
	if w.block, err = w.block.add(w.shape, &rowcodec.Change{Op: rowcodec.Read, After: cells}); err != nil {
		return err
	}
	if w.count++; len(w.block) >= pieceBytes || w.count >= pieceRecords {
		return w.Flush()
	}
	return nil
}

func (w *tableWriter) Flush() error {
	if w.count == 0 {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A snapshot's stamp is small, and takes the place of the entry's header.
	p := newPiece(w.count, len(w.block)+w.count*(maxStampBytes/2-entryHeader))
	for e := range w.block.all() {
		p.stamp(w.shape, e, &w.stamp)
		w.stamp.Seq++
	}
	w.rows[w.shape] += int64(w.count)
	w.meter.update(func(stats *Stats) { stats.CopiedRows = w.stamp.Seq })
	w.block, w.count, p.alone = w.block[:0], 0, true
	return w.out.send(w.ctx, p)
}
