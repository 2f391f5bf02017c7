package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/watermark"
)

// fetchWait only matters after a leader change. At other times a broker has
// what a mark names, and answers at once.
const fetchWait = 100 * time.Millisecond

// fetch is a request for records that runs while the stream delivers.
type fetch struct {
	answers []kafkaio.Fetched
	err     error
	done    <-chan struct{}
}

// fetchBytes is how much to ask for at a time. Sizes are uncompressed, so an
// answer often holds several times as much.
func (s *stream) fetchBytes() int64 { return min(s.config.MemoryBytes/4, kafkaio.FetchBytes) }

// startFetch asks for the earliest unread records, or returns nil if there are none.
func (s *stream) startFetch(ctx context.Context, tracker *watermark.Tracker, bytes int64) *fetch {
	needs := tracker.Needs(bytes)
	if len(needs) == 0 {
		return nil
	}
	wants := make([]kafkaio.Want, len(needs))
	for i, need := range needs {
		wants[i] = kafkaio.Want{Partition: kafkaio.Partition(need.Partition), Offset: need.Offset, Bytes: int32(need.Bytes)}
	}
	f := &fetch{}
	f.done = s.spawn(func() {
		f.err = s.persist(ctx, "reading records", func() (err error) {
			if f.answers, err = s.link.client.Fetch(ctx, wants, fetchWait); err != nil {
				return err
			}
			return checkAnswered(ctx, s.link.client, &f.answers[0])
		})
	})
	return f
}

// wait returns once the fetch, if there is one, has ended.
func (f *fetch) wait() {
	if f != nil {
		<-f.done
	}
}

// checkAnswered makes sure that a fetch gets somewhere. A broker gives its first
// partition a batch of any size, so only that one's silence means anything.
func checkAnswered(ctx context.Context, client *kafkaio.Client, first *kafkaio.Fetched) error {
	for range first.Batches() {
		return nil
	}
	_, end, err := client.Bounds(ctx, first.Partition)
	if err != nil {
		return err
	}
	if first.Offset >= end {
		return retry.Permanent(first.Partition.Loss(first.Offset, "a mark names this record, but the partition ends at offset %d", end))
	}
	return fmt.Errorf("topic %s, partition %d gave no records at offset %d, though it reaches %d",
		first.Partition.Topic, first.Partition.Number, first.Offset, end)
}

// piece is the part of a batch that lies in a run, from First to Last.
type piece struct {
	watermark.Stretch
	batch kafkaio.Batch
}

// eachPiece visits what the answers hold of the tracker's unread stretches, in
// each partition's order, and skips the rest undecompressed. visit must advance
// the tracker past the piece, or return false to leave the partition.
func eachPiece(answers []kafkaio.Fetched, tracker *watermark.Tracker, visit func(piece) (bool, error)) error {
partitions:
	for i := range answers {
		answer := &answers[i]
		for batch := range answer.Batches() {
			for passed := batch.First - 1; passed < batch.Last; {
				next, ok := tracker.Next(watermark.Partition(answer.Partition))
				if !ok {
					continue partitions
				}
				if next.First > batch.Last {
					break
				}
				if next.First <= passed {
					return missing(next.Partition, next.First)
				}
				next.Last = min(next.Last, batch.Last)
				if more, err := visit(piece{next, batch}); err != nil {
					return err
				} else if !more {
					continue partitions
				}
				passed = next.Last
			}
		}
	}
	return nil
}

func loss(p watermark.Partition, offset int64, format string, args ...any) error {
	return retry.Permanent(kafkaio.Partition(p).Loss(offset, format, args...))
}

func missing(p watermark.Partition, offset int64) error {
	return loss(p, offset, "a mark names this record, but it is not there (is the topic compacted?)")
}

// unpacked is room for one batch's records.
type unpacked []kgo.Record

// of decompresses a piece. Its records are overwritten by the next call, but
// not their keys and values. whole says that nothing else shares their memory.
func (u *unpacked) of(p piece) (records []kgo.Record, whole bool, err error) {
	clear(*u) // they would pin the last batch
	if *u, err = p.batch.AppendRecords((*u)[:0]); err != nil {
		return nil, false, err
	}
	records = *u
	for len(records) > 0 && records[0].Offset < p.First {
		records = records[1:]
	}
	count := int(p.Last - p.First + 1)
	for i := range count {
		if offset := p.First + int64(i); i == len(records) || records[i].Offset != offset {
			return nil, false, missing(p.Partition, offset)
		}
	}
	return records[:count], count == len(*u), nil
}

// parse checks that a record of the piece is what its mark says.
func (p piece) parse(raw *kgo.Record) (wire.Record, error) {
	record, err := wire.ParseRecord(raw.Value)
	if err != nil {
		return record, loss(p.Partition, raw.Offset, "%v", err)
	}
	stamp, mark := &record.Stamp, p.Mark
	inRange := mark.From <= stamp.CommitLSN && stamp.CommitLSN < mark.To
	if mark.Kind == wire.KindSnapshot {
		inRange = stamp.CommitLSN == mark.To && stamp.Total == 0
	}
	if stamp.Epoch != mark.Epoch || !inRange {
		return record, loss(p.Partition, raw.Offset, "the record is of epoch %d and the commit at %s, "+
			"but its mark is of epoch %d and covers %s to %s", stamp.Epoch, stamp.CommitLSN, mark.Epoch, mark.From, mark.To)
	}
	return record, nil
}
