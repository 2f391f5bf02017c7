package marklog

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// Range reads a stretch of the chain that has been written, checking that it has no gap.
type Range struct {
	log         *Log
	after, upTo int64
	last        *wire.Mark
	records     []*kgo.Record // parsed one at a time, since marks can be large
	next        int64
}

// Range reads the marks after one offset, up to and including another.
func (l *Log) Range(after, upTo int64) *Range {
	return &Range{log: l, after: after, upTo: upTo, next: after + 1}
}

// Next returns the next mark, or nil at the end. After an error it may be called
// again, and goes on from the same place.
func (r *Range) Next(ctx context.Context) (*wire.Mark, error) {
	for r.after < r.upTo {
		if len(r.records) == 0 {
			if err := r.read(ctx); err != nil {
				return nil, err
			}
			continue
		}
		mark, err := r.link(r.records[0])
		if err != nil {
			return nil, err
		}
		r.records = r.records[1:]
		if mark != nil {
			r.last, r.after = mark, mark.At
			if mark.At <= r.upTo {
				return mark, nil
			}
		}
	}
	return nil, nil
}

func (r *Range) read(ctx context.Context) error {
	records, next, err := r.log.client.Read(ctx, r.log.partition.Topic, r.next, time.Second)
	if err != nil {
		return err
	}
	if next > r.next {
		r.records, r.next = records, next
		return nil
	}
	_, end, err := r.log.client.Bounds(ctx, r.log.partition)
	switch {
	case err != nil:
		return err
	case end > next:
		return retry.Againf("topic %s gave no records at offset %d, though it reaches %d", r.log.partition.Topic, next, end)
	}
	return retry.Permanent(r.log.partition.Loss(r.upTo, "the mark is missing or damaged, and the log ends at offset %d", end))
}

func (r *Range) link(record *kgo.Record) (*wire.Mark, error) {
	mark, err := r.log.parse(record)
	switch {
	case mark == nil:
		return nil, err
	case r.last != nil:
		if err := mark.Follows(r.last); err != nil {
			return nil, retry.Permanent(r.log.partition.Loss(r.last.At+1, "%v", err))
		}
	case mark.Previous > r.after:
		return nil, retry.Permanent(r.log.partition.Loss(mark.Previous, "the mark is missing or damaged"))
	}
	return mark, nil
}
