// Package publish writes records to Kafka and then marks them. It touches the
// table topics and _marks, and nothing of Postgres.
//
// One goroutine writes a round and waits for Kafka to acknowledge all of it.
// Another appends that round's mark while the next is being written. So a failure
// never leaves a hole behind a mark, and no Kafka batch spans two marks.
package publish

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

const (
	// queueBytes bounds what waits for Kafka; the source is then not read.
	queueBytes     = 12 << 20
	recordOverhead = 200
)

// Config is what a Publisher needs.
type Config struct {
	Brokers []string
	Kafka   []kgo.Opt
	// BatchLimit gives a topic's max.message.bytes.
	BatchLimit func(topic string) int32
	Marks      *marklog.Writer
	Log        *slog.Logger

	// OnWritten hears of each round that Kafka has acknowledged, and OnMarked of
	// each mark that counts. Neither may wait.
	OnWritten func(records, bytes int)
	OnMarked  func(mark *wire.Mark, confirm unbottle.LSN, transactions int64)
}

// Publisher is safe for concurrent use. After an error it must not be used again.
type Publisher struct {
	cfg    Config
	client *kafkaio.Client

	queue       chan *batch.Part
	room        *semaphore.Weighted
	queuedBytes atomic.Int64
	inBacklog   atomic.Bool // the newest part is
	drafts      chan *batch.Draft
}

// Dial connects a Publisher. Nothing is written until Run.
func Dial(ctx context.Context, cfg Config) (*Publisher, error) {
	client, err := kafkaio.Dial(ctx, cfg.Brokers, cfg.Kafka, kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(4*batch.FullRecords), kgo.MaxBufferedBytes(0), kgo.ProducerBatchMaxBytesFn(cfg.BatchLimit))
	if err != nil {
		return nil, err
	}
	return &Publisher{
		cfg: cfg, client: client, room: semaphore.NewWeighted(queueBytes),
		queue: make(chan *batch.Part, batch.FullRecords), drafts: make(chan *batch.Draft),
	}, nil
}

// Close abandons what Kafka has not acknowledged.
func (p *Publisher) Close() { p.client.Close() }

// Run writes and marks what is sent, until ctx ends or something fails.
func (p *Publisher) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.writeRounds(ctx) })
	group.Go(func() error { return p.appendMarks(ctx) })
	return group.Wait()
}

// Send queues a part, waiting while too much is queued.
func (p *Publisher) Send(ctx context.Context, part *batch.Part) error {
	if err := p.room.Acquire(ctx, weight(part)); err != nil {
		return err
	}
	p.queuedBytes.Add(int64(len(part.Arena)))
	p.inBacklog.Store(part.Backlog)
	select {
	case p.queue <- part:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// QueuedBytes is how much Kafka has yet to acknowledge.
func (p *Publisher) QueuedBytes() int64 { return p.queuedBytes.Load() }

func weight(part *batch.Part) int64 {
	return int64(min(cap(part.Arena)+cap(part.Records)*recordOverhead+recordOverhead, queueBytes))
}
