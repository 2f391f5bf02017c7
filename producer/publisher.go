package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

const (
	// A piece is full at this size, and so is a round of smaller pieces.
	pieceBytes   = 1 << 20
	pieceRecords = 16 << 10
	pieceRoom    = pieceBytes + pieceBytes/16
	// queueBytes bounds what waits for Kafka; the source is then not read.
	queueBytes     = 12 << 20
	recordOverhead = 200

	// backlogTurns is how many marks a round may wait for in a backlog: 0.2 s.
	backlogTurns = 50

	// After this long without acknowledgements a standby may do better.
	flushPatience = 2 * time.Minute
)

// piece is some records on their way to Kafka: a transaction, part of a large
// one or of a snapshot, or none.
type piece struct {
	records      []kgo.Record
	arena        []byte // their keys and values
	truncates    []int  // the records that are truncations
	transactions int64
	backlog      bool // its commit is old already, so a short wait costs nothing
	boundary
}

// boundary is what a mark would say that ended with a piece. Its kind is empty
// if the piece's transaction or snapshot goes on.
type boundary struct {
	kind     wire.MarkKind
	to       unbottle.LSN
	last     wire.Commit
	stale    []unbottle.TableName
	state    *wire.State // if it has changed
	snapshot *wire.Snapshot
	// alone keeps the piece from sharing a mark with other transactions.
	alone bool
	// counted, if set on a piece that is alone, gets its mark once that counts.
	counted chan *wire.Mark
}

func (p *piece) full() bool { return len(p.arena) >= pieceBytes || len(p.records) >= pieceRecords }

func (p *piece) weight() int64 {
	return int64(min(cap(p.arena)+cap(p.records)*recordOverhead+recordOverhead, queueBytes))
}

// publisher writes pieces in rounds, and marks each round once Kafka has
// acknowledged all of it, while the next round is being written. So a failure
// never leaves a hole behind a mark, and no Kafka batch spans two marks.
type publisher struct {
	*Producer
	client *kafkaio.Client
	writer *marklog.Writer
	// stream, once set, is told what it may forget.
	stream atomic.Pointer[pgsource.Stream]
	// restate asks for the state to be written again, so that older marks can go.
	restate atomic.Bool

	queue  chan *piece
	room   *semaphore.Weighted
	queued atomic.Int64 // bytes
	behind atomic.Bool  // the newest piece is part of a backlog
	drafts chan draft
}

// draft is a mark that is ready to be appended.
type draft struct {
	boundary
	runs         runs
	transactions int64
}

func newPublisher(ctx context.Context, p *Producer, writer *marklog.Writer, topics *topics) (*publisher, error) {
	client, err := kafkaio.Dial(ctx, p.cfg.Brokers, p.cfg.Kafka,
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(4*pieceRecords), kgo.MaxBufferedBytes(0), kgo.ProducerBatchMaxBytesFn(topics.batchLimit))
	return &publisher{
		Producer: p, client: client, writer: writer,
		queue: make(chan *piece, pieceRecords), room: semaphore.NewWeighted(queueBytes), drafts: make(chan draft),
	}, err
}

func (p *publisher) close() { p.client.Close() }

// send queues a piece, waiting while too much is queued.
func (p *publisher) send(ctx context.Context, piece *piece) error {
	if err := p.room.Acquire(ctx, piece.weight()); err != nil {
		return err
	}
	p.queued.Add(int64(len(piece.arena)))
	p.behind.Store(piece.backlog)
	select {
	case p.queue <- piece:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// produce writes rounds until ctx ends or one fails.
func (p *publisher) produce(ctx context.Context) error {
	var open draft
	var next *piece
	var marks pacer // they are kept for ever
	for {
		if next == nil {
			select {
			case next = <-p.queue:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := p.letQueueFill(ctx, next, &marks); err != nil {
			return err
		}
		var round []*piece
		round, next = p.gather(next)
		if err := p.write(ctx, round); err != nil {
			return err
		}
		for _, piece := range round {
			open.add(piece)
			p.room.Release(piece.weight())
			p.queued.Add(-int64(len(piece.arena)))
		}
		if open.kind == "" {
			continue
		}
		select {
		case p.drafts <- open:
			open = draft{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// letQueueFill holds back a round that would be small. In a backlog, a broker's
// cost per request and partition would otherwise exceed that of decoding.
func (p *publisher) letQueueFill(ctx context.Context, first *piece, marks *pacer) error {
	for turn := range backlogTurns {
		if first.alone || p.queued.Load() >= pieceBytes || turn > 0 && !p.behind.Load() {
			break
		}
		if err := marks.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// gather adds to a piece those that are waiting and may share its mark, and
// returns the first that may not, if it met one.
func (p *publisher) gather(first *piece) (round []*piece, next *piece) {
	// Parts of one snapshot go together, or each small table would cost a round.
	round, unfinished := append(round, first), first.kind == ""
	for bytes, records := len(first.arena), len(first.records); (unfinished || !first.alone) && bytes < pieceBytes && records < pieceRecords; {
		select {
		case next = <-p.queue:
		default:
			return round, nil
		}
		if unfinished && next.kind != "" || !unfinished && next.alone {
			return round, next
		}
		round, bytes, records = append(round, next), bytes+len(next.arena), records+len(next.records)
	}
	return round, nil
}

// write returns nil only if every record has an offset.
func (p *publisher) write(ctx context.Context, round []*piece) error {
	var once sync.Once
	var failure error
	done := func(record *kgo.Record, err error) {
		if err == nil && record.Offset < 0 {
			err = kafkaio.ErrOffsetUnknown
		}
		if err != nil {
			once.Do(func() { failure = kafkaio.Classify(fmt.Errorf("write to topic %s: %w", record.Topic, err)) })
		}
	}
	now, records, bytes := time.Now(), 0, 0
	for _, piece := range round {
		for i := range piece.records {
			piece.records[i].Timestamp = now
			p.client.Produce(context.Background(), &piece.records[i], done) // closing the client abandons them
		}
		records, bytes = records+len(piece.records), bytes+len(piece.arena)
	}
	if err := p.flush(ctx); err != nil {
		return err
	}
	once.Do(func() {
		p.meter.update(func(s *Stats) { s.Records, s.Bytes = s.Records+int64(records), s.Bytes+int64(bytes) })
	})
	return failure
}

func (p *publisher) flush(ctx context.Context) error {
	for begun := time.Now(); time.Since(begun) < flushPatience; {
		bounded, cancel := context.WithTimeout(ctx, kafkaio.Patience/2)
		err := p.client.Flush(bounded)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		p.log.Warn("Kafka has not acknowledged some records; check its brokers and in-sync replicas",
			"waited", time.Since(begun).Round(time.Second))
	}
	return errors.New("Kafka has not acknowledged some records") //nolint:staticcheck // a proper noun
}

func (d *draft) add(p *piece) {
	for i := range p.records {
		_, truncates := slices.BinarySearch(p.truncates, i)
		d.runs.add(&p.records[i], truncates)
	}
	earlier := d.state
	if d.boundary = p.boundary; d.state == nil {
		d.state = earlier
	}
	d.transactions += p.transactions
}

// mark appends drafts, one at a time, until ctx ends or one does not count.
func (p *publisher) mark(ctx context.Context) error {
	state := p.writer.Last().State
	for {
		var d draft
		select {
		case d = <-p.drafts:
		case <-ctx.Done():
			return ctx.Err()
		}
		if d.state != nil {
			state = d.state
		} else if p.restate.Swap(false) {
			d.state = state
		}
		mark := &wire.Mark{Kind: d.kind, To: d.to, Last: d.last, Runs: d.runs.list, Stale: d.stale, State: d.state, Snapshot: d.snapshot}
		if err := p.writer.Append(ctx, mark); err != nil {
			return err
		}
		if stream := p.stream.Load(); stream != nil {
			stream.Confirm(mark.To)
		}
		p.meter.update(func(s *Stats) {
			s.Published, s.Marks, s.Transactions = mark.To, s.Marks+1, s.Transactions+d.transactions
			if mark.Last != (wire.Commit{}) {
				s.LastCommit = time.UnixMicro(mark.Last.Time)
			}
		})
		if d.counted != nil {
			d.counted <- mark
		}
	}
}
