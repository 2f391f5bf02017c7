package fetch

import (
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/fold"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// Backfill is a table whose records count in the marks after an offset.
type Backfill struct {
	Table *unbottle.Table
	Topic string
	After int64
}

// EachMark visits the chain's marks after one offset, up to and including another.
func (r *Reader) EachMark(ctx context.Context, after, upTo int64, visit func(*wire.Mark) error) error {
	chain := r.conn.Marks.Range(after, upTo)
	for {
		var mark *wire.Mark
		err := r.client.Retry(ctx, "reading marks", func() (err error) {
			mark, err = chain.Next(ctx)
			return err
		})
		if mark == nil || err != nil {
			return err
		}
		if mark.Namespace != r.conn.Namespace {
			return r.client.gone(fmt.Errorf("its id has changed from %s to %s", r.conn.Namespace, mark.Namespace))
		}
		if err := visit(mark); err != nil {
			return err
		}
	}
}

// Backfills reads the steps of some backfills, each of a table of its own.
type Backfills struct {
	// OnChunk, if set, hears how many records each chunk mark had, once it has been read.
	OnChunk func(records int64)

	reader  *Reader
	list    []Backfill
	byName  map[unbottle.TableName]int
	topics  map[string]int64 // the lowest After of each
	origins []owner          // by the origin's number
}

// owner is the backfill that an origin's records belong to.
type owner struct {
	known, fits bool
	backfill    int // or -1
}

// Backfills prepares to read them. A step's Table is its place in the list.
func (r *Reader) Backfills(list []Backfill) *Backfills {
	b := &Backfills{reader: r, list: list, byName: map[unbottle.TableName]int{}, topics: map[string]int64{}}
	for i, backfill := range list {
		b.byName[backfill.Table.TableName] = i
		if after, ok := b.topics[backfill.Topic]; !ok || backfill.After < after {
			b.topics[backfill.Topic] = backfill.After
		}
	}
	return b
}

// Share returns what the backfills need of a mark, or nil if that is nothing.
func (b *Backfills) Share(mark *wire.Mark) *wire.Mark {
	if mark.Kind != wire.KindStream && mark.Kind != wire.KindChunk {
		return nil
	}
	share := &wire.Mark{At: mark.At, Epoch: mark.Epoch, Kind: mark.Kind, From: mark.From, To: mark.To}
	for _, run := range mark.Runs {
		if after, ok := b.topics[run.Topic]; ok && mark.At > after && (run.Truncates || b.owns(run)) {
			share.Runs = append(share.Runs, run)
		}
	}
	for _, chunk := range mark.Chunks {
		if i, ok := b.byName[chunk.Table]; ok && mark.At > b.list[i].After {
			share.Chunks = append(share.Chunks, wire.Chunk{Table: chunk.Table, Rows: chunk.Rows, Empties: chunk.Empties})
		}
	}
	// The chunks of a shared topic's other tables are not even fetched.
	if len(share.Chunks) == 0 && (len(share.Runs) == 0 || mark.Kind == wire.KindChunk) {
		return nil
	}
	return share
}

func (b *Backfills) owns(run wire.Run) bool {
	return b.reader.client.config.Subscription.Owns(run.Partition)
}

// Index returns the place in the list of a table that is in a share.
func (b *Backfills) Index(table unbottle.TableName) int { return b.byName[table] }

// EachStep visits the steps of the shares that eachShare gives it, mark by mark. A
// table's Empty comes first in its mark, and what that mark had before it is left
// out. visit may keep a step's Row, but not the step.
func (b *Backfills) EachStep(ctx context.Context, eachShare func(take func(*wire.Mark) error) error, visit func(*fold.Step) error) error {
	ctx, cancel := context.WithCancel(ctx)
	s := &steps{Backfills: b, ctx: ctx, visit: visit, rows: make([]int64, len(b.list))}
	w := &window{reader: b.reader, ctx: ctx, begin: s.begin, visit: s.record, end: s.end}
	defer w.wait()
	defer cancel()
	err := eachShare(func(share *wire.Mark) error {
		return w.add(share, slices.DeleteFunc(slices.Clone(share.Runs), func(run wire.Run) bool { return !b.owns(run) }))
	})
	if err != nil {
		return err
	}
	return w.flush()
}

// steps turns one mark's records into steps.
type steps struct {
	*Backfills
	ctx   context.Context
	visit func(*fold.Step) error

	mark      *wire.Mark
	truncated map[int]moment // each backfill's last truncation
	rows      []int64        // of each backfill's chunk
	step      fold.Step
}

// moment orders the changes of a mark.
type moment struct {
	lsn unbottle.LSN
	seq int64
}

func (m moment) before(n moment) bool { return m.lsn < n.lsn || m.lsn == n.lsn && m.seq < n.seq }

func (s *steps) begin(mark *wire.Mark) error {
	s.mark, s.truncated = mark, nil
	if err := s.findTruncations(); err != nil {
		return err
	}
	for _, chunk := range mark.Chunks {
		if i := s.byName[chunk.Table]; chunk.Empties && mark.At > s.list[i].After {
			if err := s.visit(&fold.Step{Table: i, Op: preload.Empty, Mark: mark.At}); err != nil {
				return err
			}
		}
	}
	return nil
}

// findTruncations reads ahead, since a truncation is on only one partition, and
// applies to all.
func (s *steps) findTruncations() error {
	if !slices.ContainsFunc(s.mark.Runs, func(run wire.Run) bool { return run.Truncates }) {
		return nil
	}
	s.truncated = map[int]moment{}
	truncating := slices.DeleteFunc(slices.Clone(s.mark.Runs), func(run wire.Run) bool { return !run.Truncates })
	return s.reader.EachRow(s.ctx, s.mark, truncating, func(row *Row) error {
		i, decoded, err := s.decode(row)
		if i < 0 || err != nil || decoded.Op != rowcodec.Truncate {
			return err
		}
		last, again := s.truncated[i]
		if at := (moment{row.LSN, row.Seq}); !at.before(last) {
			s.truncated[i] = at
		}
		if again {
			return nil
		}
		return s.visit(&fold.Step{Table: i, Op: preload.Empty, Mark: s.mark.At})
	})
}

func (s *steps) record(row *Row) error {
	i, decoded, err := s.decode(row)
	if i < 0 || err != nil {
		return err
	}
	if last, ok := s.truncated[i]; ok && !last.before(moment{row.LSN, row.Seq}) {
		return nil
	}
	switch op, inChunk := decoded.Op, s.mark.Kind == wire.KindChunk; {
	case inChunk && op == rowcodec.Read:
		s.rows[i]++
		return s.take(i, preload.Read, decoded.After, row)
	case inChunk, op == rowcodec.Read, op == rowcodec.Truncate:
		return runs.Loss(row.Origin.Partition, row.Offset, "its mark does not allow a record with the operation %q", op)
	case op == rowcodec.Delete:
		return s.take(i, preload.Remove, decoded.Before, row)
	case op == rowcodec.Update && !slices.ContainsFunc(s.list[i].Table.Columns, func(c unbottle.Column) bool { return c.Key }):
		if err := s.take(i, preload.Remove, decoded.Before, row); err != nil {
			return err
		}
	}
	return s.take(i, preload.Put, decoded.After, row)
}

func (s *steps) take(backfill int, op preload.Op, values unbottle.Row, row *Row) error {
	s.step = fold.Step{
		Table: backfill, Op: op, Row: unbottle.NewRow(s.list[backfill].Table, values.Values()),
		Mark: s.mark.At, Place: fold.Place{Partition: row.Origin.Partition.Number, Offset: row.Offset},
	}
	return s.visit(&s.step)
}

func (s *steps) end(mark *wire.Mark) error {
	if mark.Kind == wire.KindChunk && s.OnChunk != nil {
		for _, run := range mark.Runs {
			s.OnChunk(run.Records)
		}
	}
	sharded := s.reader.client.config.Subscription.Sharded()
	for _, chunk := range mark.Chunks {
		i := s.byName[chunk.Table]
		got := s.rows[i]
		s.rows[i] = 0
		if mark.At > s.list[i].After && (got > chunk.Rows || got < chunk.Rows && !sharded) {
			return runs.Loss(s.reader.client.MarksPartition(), mark.At, "the chunk of %s has %d of %d rows", chunk.Table, got, chunk.Rows)
		}
	}
	return nil
}

// decode returns a record's backfill and content, or -1 if it is not wanted.
func (s *steps) decode(row *Row) (backfill int, decoded rowcodec.Decoded, err error) {
	owner := s.ownerOf(row.Origin)
	if owner.backfill < 0 || s.mark.At <= s.list[owner.backfill].After {
		return -1, decoded, nil
	}
	if !owner.fits {
		return -1, decoded, runs.Loss(row.Origin.Partition, row.Offset, "the record does not have the columns of the snapshot of %s", row.Origin.Schema.name)
	}
	decoded, err = row.Origin.Decode(row.Offset, row.Body)
	return owner.backfill, decoded, err
}

func (b *Backfills) ownerOf(origin *Origin) owner {
	for int(origin.number) >= len(b.origins) {
		b.origins = append(b.origins, owner{})
	}
	found := &b.origins[origin.number]
	if !found.known {
		*found = owner{known: true, backfill: -1}
		table := origin.Schema.Decoder.Table()
		if i, ok := b.byName[table.TableName]; ok {
			found.backfill = i
			// The partitions of a table with no key may have keys of their own.
			keyless := !slices.ContainsFunc(b.list[i].Table.Columns, func(c unbottle.Column) bool { return c.Key })
			found.fits = slices.EqualFunc(table.Columns, b.list[i].Table.Columns, func(c, d unbottle.Column) bool {
				return c.Name == d.Name && (keyless || c.Key == d.Key)
			})
		}
	}
	return *found
}
