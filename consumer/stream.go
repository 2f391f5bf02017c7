package consumer

import (
	"context"
	"errors"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
)

// stream is the loop that feeds an assembler from Kafka and hands the caller what
// comes out. It runs in the goroutine of the caller's loop. Beside it, one
// goroutine follows the marks and another makes the next request for records.
type stream struct {
	config       *Config
	subscription *subscription.Subscription
	client       *fetch.Client
	progress     *progress
	deliver      func(*unbottle.Transaction) bool
	pool         *pool // takes the place of deliver under Parallel

	marks     *fetch.MarkFeed
	reader    *fetch.Reader
	request   *fetch.Request // in flight or partly read, if any
	assembler *assemble.Assembler
	gaps      gapWatch
	hold      *hold // nil unless it waits for stale tables
}

// stream delivers from start on, and returns only with an error. reached is the
// last mark whose delivery has begun.
func (c *Consumer) stream(ctx context.Context, start assemble.Start, deliver recipient) (reached *wire.Mark, err error) {
	return c.streamTo(ctx, start, &c.progress, c.newHold(start), deliver)
}

func (c *Consumer) streamTo(ctx context.Context, start assemble.Start, progress *progress, hold *hold, deliver recipient) (reached *wire.Mark, err error) {
	handling := ctx
	ctx, cancel := context.WithCancel(ctx)
	marks := c.client.FollowMarks(ctx, start.Mark)
	defer marks.Wait()
	defer cancel()
	if err := c.learnTopics(ctx, start.Mark); err != nil {
		return start.Mark, err
	}
	s := &stream{
		config: &c.config, subscription: c.subscription, client: c.client, progress: progress, deliver: deliver.loop, hold: hold,
		marks: marks, reader: c.client.NewReader(),
		assembler: assemble.New(start, c.subscription, reorder.Config{MemoryBytes: c.config.MemoryBytes, SpillDir: c.config.SpillDir}),
	}
	progress.beginStream(start.Mark)
	defer func() {
		cancel()
		if s.request != nil {
			s.request.Wait()
		}
		s.assembler.Close()
		progress.publish(assemble.Report{})
	}()
	if deliver.parallel != nil {
		s.pool = c.newPool(handling, deliver.parallel, cancel)
		defer func() { err = s.pool.close(err) }()
	}
	for err = s.watchGaps(ctx, start); err == nil; {
		err = s.step(ctx)
	}
	return s.assembler.Current(), err
}

// learnTopics finds the topics that the subscribed tables had at a mark. Should
// its state have been trimmed, those that Open found must do.
func (c *Consumer) learnTopics(ctx context.Context, mark *wire.Mark) error {
	if c.subscription.AllTables() {
		return nil
	}
	return c.client.Retry(ctx, "reading the list of tables", func() error {
		state, err := c.client.Conn().Marks.State(ctx, mark)
		if err == nil {
			c.subscription.Learn(state)
		} else if !errors.Is(err, unbottle.ErrPositionExpired) {
			return err
		}
		return nil
	})
}

// step delivers one thing, or else waits for what the assembler lacks.
func (s *stream) step(ctx context.Context) error {
	for s.assembler.WantsMarks() && s.marks.Ready() {
		s.takeMark()
	}
	if s.request == nil {
		s.request = s.reader.Request(ctx, s.assembler.Unread())
	}
	ready, err := s.assembler.Next()
	if err != nil {
		return explainCount(s.reader, err)
	}
	s.progress.publish(s.assembler.Report())
	if err := s.reportGaps(ctx, ready.After.Mark); err != nil {
		if ready.Transaction != nil {
			ready.Transaction.Close()
		}
		return err
	}
	switch ready.Action {
	case assemble.AwaitMark:
		s.takeMark()
	case assemble.FetchRecords:
		return s.takeRecords(ctx)
	case assemble.DeliverTransaction:
		return s.deliverTransaction(ctx, ready.Transaction, ready.After)
	case assemble.DeliverMigration:
		return s.deliverMigration(ctx, nil, ready.After)
	case assemble.DeliverSnapshot:
		return s.deliverSnapshot(ctx, ready.Snapshot, ready.After)
	case assemble.DeliverIdle:
		return s.deliverIdle(ctx, ready.After)
	}
	return nil
}

// takeMark waits for the next mark, and gives it to the assembler.
func (s *stream) takeMark() {
	if mark, err := s.marks.Next(); err != nil {
		s.assembler.EndMarks(err)
	} else {
		s.assembler.AddMark(mark)
	}
}

// takeRecords waits for the request, and gives the assembler what it has room
// for. The rest stays compressed until its turn, or is fetched again together
// with what the oldest mark still lacks.
func (s *stream) takeRecords(ctx context.Context) error {
	partlyRead := false
	err := s.request.EachPart(s.assembler.Unread(), func(part fetch.Part) (bool, error) {
		if !s.assembler.HasRoomFor(part.Mark) {
			partlyRead = true
			return false, nil
		}
		if err := s.reader.EachRecord(ctx, part, s.assembler.AddRecord); err != nil {
			return false, err
		}
		s.assembler.Advance(part.Partition, part.Last)
		return true, nil
	})
	if err != nil || !partlyRead || s.assembler.NeedsRecords() {
		s.request = nil
	}
	return s.assembler.Postpone(explainCount(s.reader, err))
}

// explainCount turns a wrong count into the loss that it is, and keeps other errors.
func explainCount(reader *fetch.Reader, err error) error {
	if count, ok := errors.AsType[*reorder.CountError](err); ok {
		return runs.Loss(reader.Origin(count.Origin).Partition, count.Offset, "%v", count)
	}
	return err
}
