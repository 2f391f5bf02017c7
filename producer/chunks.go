package producer

// Carrying out the reads that package backfill asks for: the readers fetch the rows,
// and they are encoded and sent here. It touches no server itself.

import (
	"cmp"
	"context"
	"crypto/cipher"
	"fmt"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/spool"
	"github.com/unbottle/unbottle/producer/internal/backfill"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/readers"
)

const (
	// queuedBytes is how much may wait for Kafka ahead of a commit, because of chunks.
	queuedBytes = 3 << 20
	// seqBits is room for more rows than an epoch writes with each of its marks.
	seqBits = 20
)

type chunks struct {
	session *session
	out     *outlet
	rules   *backfill.Backfills
	readers *readers.Pool

	tables map[unbottle.TableName]openTable
	jobs   map[*backfill.Read]*job
	shelf  *spool.File // for queued keys
	seal   cipher.AEAD // for the same, which may be hidden

	rows encode.Rows
	// seq rises from epoch to epoch too, or ordinary readers would take rows for repeats.
	seq               int64
	advanced          bool // a mark of this epoch has reached a read's position
	copied, estimated int64
}

type openTable struct {
	encoder *encode.Table
	columns int
}

// job is a read, and what the rules have been told of it.
type job struct {
	*readers.Job
	started, fetched bool
}

func newChunks(s *session, from *wire.Mark, wake func()) *chunks {
	c := &chunks{
		session: s, readers: readers.New(s.source, s.cfg.CopyBytesPerSecond, wake), seq: s.open.Epoch << seqBits,
		tables: map[unbottle.TableName]openTable{}, jobs: map[*backfill.Read]*job{},
	}
	limits := backfill.Limits{Readers: s.cfg.CopyWorkers, ChunkBytes: readers.HeldBytes / 2, WaitingBytes: 16 << 20, WindowBytes: 16 << 20, BatchKeys: 4096}
	if rate := s.cfg.CopyBytesPerSecond; rate > 0 { // so that the rate holds for each second
		limits.ChunkBytes = min(limits.ChunkBytes, rate/int64(2*limits.Readers))
	}
	c.rules = backfill.New(limits, c.shelve)
	c.out = &outlet{session: s, rules: c.rules, last: from.Last, to: from.To, advancedAt: time.Now(), statedAt: time.Now()}
	return c
}

func (c *chunks) close() {
	for _, job := range c.jobs {
		job.Cancel()
	}
	c.readers.Close()
	c.clearShelf()
}

func (c *chunks) shelve(keys []byte) (fetch func() ([]byte, error), err error) {
	if c.shelf == nil {
		if c.seal, err = newSeal(); err != nil {
			return nil, err
		}
		if c.shelf, err = spool.Create(c.session.cfg.SpillDir); err != nil {
			return nil, err
		}
	}
	file, seal, from := c.shelf, c.seal, c.shelf.Size()
	err = file.Append(seal.Seal(nil, nil, keys, nil))
	to := file.Size()
	return func() ([]byte, error) {
		sealed, err := file.Reader(from, to).Next()
		if err != nil {
			return nil, err
		}
		return seal.Open(nil, nil, sealed, nil)
	}, err
}

func (c *chunks) clearShelf() {
	if c.shelf != nil {
		c.shelf.Close()
		c.shelf = nil
	}
}

func (c *chunks) open(source *pgcatalog.Table, encoder *encode.Table, progress wire.Progress) {
	if len(c.tables) == 0 {
		c.copied, c.estimated = 0, 0
	}
	c.tables[source.Name] = openTable{encoder, len(source.Columns)}
	table := backfill.Table{Name: source.Name, ByPages: source.Root.PagesReadable, Leaves: len(source.Leaves), Progress: progress}
	for _, name := range source.Key {
		table.Key = append(table.Key, slices.Index(source.ColumnNames(), name))
	}
	c.rules.Open(table)
	c.copied += progress.Rows
	c.estimated += progress.EstimatedRows
	c.session.meter.copied(c.copied, c.estimated)
}

// forgetClosed follows package tables, which may close a backfill at any look.
func (c *chunks) forgetClosed() {
	for _, name := range c.session.tables.TakeClosed() {
		c.rules.Close(name)
		if delete(c.tables, name); len(c.tables) == 0 {
			c.clearShelf()
		}
	}
}

// start starts the reads that there is room for, and cancels those that were dropped.
func (c *chunks) start(ctx context.Context, _ unbottle.LSN) error {
	for read, job := range c.jobs {
		if read.Dropped() {
			job.Cancel()
			delete(c.jobs, read)
		}
	}
	for {
		read, err := c.rules.Next(time.Now(), c.session.tables.Rank)
		if read == nil {
			return err
		}
		if read.Empties {
			if err := c.send(ctx, wire.Chunk{Table: read.Table, Empties: true, Progress: c.rules.Progress(read.Table)}); err != nil {
				return err
			}
		}
		_, table := c.session.tables.Backfill(read.Table)
		c.jobs[read] = &job{Job: c.readers.Start(ctx, pgsource.Chunk{Table: table.Source, Keys: read.Keys, First: read.First, End: read.End})}
	}
}

// report tells the rules what has become of the reads.
func (c *chunks) report() error {
	for read, job := range c.jobs {
		outcome := job.Outcome() // first, since a read is locked before it ends
		if locked := job.Locked(); locked != nil && !job.started {
			job.started = true
			c.rules.Started(read, backfill.View{WAL: locked.WAL, Sees: locked.Snapshot.Sees, Files: locked.Files, Pages: locked.Pages}, time.Now())
		}
		switch {
		case outcome == nil || job.fetched || read.Dropped():
		case outcome.Err == nil:
			job.fetched = true
			c.rules.Fetched(read, outcome.Bytes)
		default:
			obstacle := readers.Obstacle(outcome.Err)
			// A snapshot that is only for new consumers must not stop a sound stream.
			if obstacle == "" && !c.session.tables.OnlyRestated(read.Table) {
				return outcome.Err
			}
			c.session.log.Info("a read of a table will be made again", "table", read.Table, "reason", outcome.Err)
			c.rules.Failed(read, cmp.Or(obstacle, outcome.Err.Error()), time.Now())
		}
	}
	return nil
}

// place sends the rows that the stream has caught up with, while Kafka keeps up.
func (c *chunks) place(ctx context.Context, reached unbottle.LSN) error {
	if err := c.report(); err != nil {
		return err
	}
	if err := c.passLeftovers(ctx, reached); err != nil {
		return err
	}
	c.session.chunksWait.Store(true) // before the queue is measured, or its emptying could be missed
	room := queuedBytes - c.session.publisher.QueuedBytes()
	for placed := true; placed; {
		placed = false
		for _, read := range c.rules.Placeable(reached) {
			job := c.jobs[read]
			if job.Empty() && !job.fetched {
				continue
			}
			if room <= 0 {
				return nil
			}
			piece := job.Take()
			if err := c.placePiece(ctx, read, piece); err != nil {
				return err
			}
			room -= int64(len(piece))
			placed = true
		}
	}
	c.session.chunksWait.Store(false)
	return nil
}

// passLeftovers moves the marks past every position at which an earlier epoch may have
// left records, before this one's first chunk.
func (c *chunks) passLeftovers(ctx context.Context, reached unbottle.LSN) error {
	if c.advanced || len(c.rules.Placeable(reached)) == 0 {
		return nil
	}
	if c.advanced = true; c.out.to == reached {
		return nil
	}
	if err := c.session.catalog.Refresh(ctx); err != nil {
		return err
	}
	c.forgetClosed()
	return c.out.advance(ctx, &batch.Part{}, reached)
}

// placePiece sends some of a read's rows, and finishes it after its last.
func (c *chunks) placePiece(ctx context.Context, read *backfill.Read, piece []byte) error {
	table, job := c.tables[read.Table], c.jobs[read]
	err := pgsource.EachRow(piece, table.columns, func(row []pgtext.Cell) error {
		if row = read.Place(row); row == nil {
			return nil
		}
		return c.rows.Add(table.encoder, row)
	})
	if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	if job.fetched && job.Empty() {
		job.Cancel()
		delete(c.jobs, read)
		unfinished := c.rules.Progress(read.Table)
		for _, row := range c.rules.Finish(read, time.Now()) {
			if c.rows.Full() {
				if err := c.send(ctx, wire.Chunk{Table: read.Table, Progress: unfinished}); err != nil {
					return err
				}
			}
			if err := c.rows.Add(table.encoder, row); err != nil {
				return fmt.Errorf("take a snapshot: %w", err)
			}
		}
	}
	return c.send(ctx, wire.Chunk{Table: read.Table, Progress: c.rules.Progress(read.Table)})
}

// send sends the rows that have been encoded. They are as true where the last part
// ended as they are now, since no record lies between.
func (c *chunks) send(ctx context.Context, chunk wire.Chunk) error {
	stamp := wire.Stamp{Epoch: c.session.open.Epoch, CommitLSN: c.out.to, CommitTime: time.Now().UnixMicro(), Seq: c.seq}
	part := c.rows.Stamp(&stamp)
	c.seq = stamp.Seq
	chunk.Rows = int64(len(part.Records))
	c.copied += chunk.Rows
	c.session.meter.copied(c.copied, c.estimated)
	c.session.tables.EndChunk(part, chunk, c.out.to, c.out.last)
	return c.out.send(ctx, part)
}
