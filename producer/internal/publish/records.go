package publish

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

const (
	// Marks are kept for ever, so a busy stream puts more into each. A quiet one
	// stays within the burst, and never waits.
	marksPerSecond = 250
	marksInABurst  = 16
	// backlogTurns is how many marks a round may wait for in a backlog: 0.2 s.
	backlogTurns = 50
)

// writeRounds hands a draft to appendMarks once all its records are acknowledged.
func (p *Publisher) writeRounds(ctx context.Context) error {
	limiter := rate.NewLimiter(marksPerSecond, marksInABurst)
	draft := &batch.Draft{}
	var next *batch.Part
	for {
		if next == nil {
			select {
			case next = <-p.queue:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := p.letQueueFill(ctx, next, limiter); err != nil {
			return err
		}
		var round batch.Round
		round, next = p.gather(next)
		if err := p.write(ctx, round); err != nil {
			return err
		}
		for _, part := range round.Parts {
			draft.Add(part)
			p.room.Release(weight(part))
		}
		p.queuedBytes.Add(-int64(round.Bytes))
		if draft.Mark() == nil {
			continue
		}
		select {
		case p.drafts <- draft:
			draft = &batch.Draft{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// letQueueFill holds back a round that would be small. In a backlog, a broker's
// cost per request and partition would otherwise exceed that of decoding.
func (p *Publisher) letQueueFill(ctx context.Context, first *batch.Part, limiter *rate.Limiter) error {
	for turn := range backlogTurns {
		if first.Alone || first.Closes || p.queuedBytes.Load() >= batch.FullBytes || turn > 0 && !p.inBacklog.Load() {
			break
		}
		if err := limiter.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// gather begins a round, and fills it with the parts that are waiting. next is
// one that it took from the queue and that did not fit.
func (p *Publisher) gather(first *batch.Part) (round batch.Round, next *batch.Part) {
	for next = first; round.Add(next); {
		select {
		case next = <-p.queue:
		default:
			return round, nil
		}
	}
	return round, next
}

// write returns nil only if every record has an offset.
func (p *Publisher) write(ctx context.Context, round batch.Round) error {
	if round.Records == 0 {
		return nil
	}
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
	now := time.Now()
	for _, part := range round.Parts {
		for i := range part.Records {
			part.Records[i].Timestamp = now
			p.client.Produce(context.Background(), &part.Records[i], done) // closing the client abandons them
		}
	}
	err := p.client.AwaitAcks(ctx, p.cfg.Log)
	if errors.Is(err, kafkaio.ErrRequestTooLarge) {
		return fmt.Errorf("write to topic %s: %w, or leave its table out with Config.Exclude", largestTopic(round), err)
	}
	if err != nil {
		return err
	}
	once.Do(func() { p.cfg.OnWritten(round.Records, round.Bytes) })
	return failure
}

// largestTopic returns the topic of a round's largest record.
func largestTopic(round batch.Round) (topic string) {
	largest := 0
	for _, part := range round.Parts {
		for i := range part.Records {
			if record := &part.Records[i]; len(record.Value) > largest {
				largest, topic = len(record.Value), record.Topic
			}
		}
	}
	return topic
}
