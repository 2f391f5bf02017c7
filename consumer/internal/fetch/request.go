package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/watermark"
)

const (
	// fetchWait only matters after a leader change. At other times a broker has
	// what a mark names, and answers at once.
	fetchWait = 100 * time.Millisecond
	// framingBytes is the most that Kafka stores beside a record's key and value,
	// when each record has a batch of its own.
	framingBytes = 80
)

// Request is a fetch of records that runs while the caller delivers.
type Request struct {
	answers []kafkaio.Fetched
	err     error
	done    <-chan struct{}
}

// Part is as much of a run as one batch holds, still compressed.
type Part struct {
	runs.Span
	batch kafkaio.Batch
}

// Request asks for the earliest unread records, or returns nil if there are none.
func (r *Reader) Request(ctx context.Context, unread *runs.Queue) *Request {
	return r.request(ctx, unread, r.requestBytes())
}

// requestBytes is how much to ask for at a time. Sizes are uncompressed, so an
// answer often holds several times as much.
func (r *Reader) requestBytes() int64 { return min(r.client.config.MemoryBytes/4, kafkaio.FetchBytes) }

func (r *Reader) request(ctx context.Context, unread *runs.Queue, bytes int64) *Request {
	if unread.Oldest() == nil {
		return nil
	}
	wants := plan(unread, bytes)
	request := &Request{}
	request.done = r.client.Go(func() {
		request.err = r.client.Retry(ctx, "reading records", func() (err error) {
			request.answers, err = r.fetch(ctx, wants)
			if err != nil {
				return err
			}
			return checkAnswered(ctx, r.conn.kafka, &request.answers[0])
		})
	})
	return request
}

// fetch accepts a table's topic that was made anew, as it is when the table returns
// after a prune. Its records are checked against their marks like any others.
func (r *Reader) fetch(ctx context.Context, wants []kafkaio.Want) ([]kafkaio.Fetched, error) {
	for {
		answers, err := r.conn.kafka.Fetch(ctx, wants, fetchWait)
		gone, ok := errors.AsType[*kafkaio.TopicGoneError](err)
		if !ok || !gone.Recreated {
			return answers, err
		}
		// Unless the whole namespace was.
		if _, _, err := r.conn.kafka.Bounds(ctx, kafkaio.Partition{Topic: r.client.Address.MarksTopic}); err != nil {
			return nil, err
		}
		r.conn.kafka.Forget(gone.Partition.Topic)
	}
}

// plan lists the partitions that hold the earliest unread records, up to about
// that many bytes, the most needed first.
func plan(unread *runs.Queue, bytes int64) (wants []kafkaio.Want) {
	places := map[watermark.Partition]int{}
	for span := range unread.All {
		place, ok := places[span.Partition]
		if !ok {
			place = len(wants)
			places[span.Partition] = place
			wants = append(wants, kafkaio.Want{Partition: kafkaio.Partition(span.Partition), Offset: span.First})
		}
		records := min(bytes, span.Last-span.First+1) // so that the product cannot overflow
		size := min(bytes, records*(span.RecordBytes+framingBytes))
		wants[place].Bytes += int32(size)
		bytes -= size
		if bytes <= 0 {
			break
		}
	}
	return wants
}

// checkAnswered makes sure that a fetch gets somewhere. A broker gives its first
// partition a batch of any size, so only that one's silence means anything.
func checkAnswered(ctx context.Context, kafka *kafkaio.Client, first *kafkaio.Fetched) error {
	for range first.Batches() {
		return nil
	}
	_, end, err := kafka.Bounds(ctx, first.Partition)
	if err != nil {
		return err
	}
	if first.Offset >= end {
		return runs.Loss(watermark.Partition(first.Partition), first.Offset, "a mark names this record, but the partition ends at offset %d", end)
	}
	return retry.Againf("topic %s, partition %d gave no records at offset %d, though it reaches %d",
		first.Partition.Topic, first.Partition.Number, first.Offset, end)
}

// Wait returns once the request has ended, as it does with its context.
func (r *Request) Wait() { <-r.done }

// EachPart waits for the answer and visits what it holds of the unread runs, in
// each partition's order. The rest is skipped undecompressed.
//
// visit must advance unread past the part, or return false to leave its
// partition. A later call goes on with what was left.
func (r *Request) EachPart(unread *runs.Queue, visit func(Part) (bool, error)) error {
	r.Wait()
	if r.err != nil {
		return r.err
	}
	for i := range r.answers {
		if err := eachPart(&r.answers[i], unread, visit); err != nil {
			return err
		}
	}
	return nil
}

func eachPart(answer *kafkaio.Fetched, unread *runs.Queue, visit func(Part) (bool, error)) error {
	for batch := range answer.Batches() {
		for passed := batch.First - 1; passed < batch.Last; {
			span, ok := unread.Next(watermark.Partition(answer.Partition))
			if !ok {
				return nil
			}
			if span.First > batch.Last {
				break
			}
			if span.First <= passed {
				return missing(span.Partition, span.First)
			}
			span.Last = min(span.Last, batch.Last)
			if more, err := visit(Part{span, batch}); !more || err != nil {
				return err
			}
			passed = span.Last
		}
	}
	return nil
}

func missing(p watermark.Partition, offset int64) error {
	return runs.Loss(p, offset, "a mark names this record, but it is not there (is the topic compacted?)")
}
