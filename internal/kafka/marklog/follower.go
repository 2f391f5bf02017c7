package marklog

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// Follower reads the chain forwards, checking that it has no gap.
type Follower struct {
	log  *Log
	last *wire.Mark
	next int64
}

// Follow reads the marks after one that counts.
func (l *Log) Follow(after *wire.Mark) *Follower { return &Follower{l, after, after.At + 1} }

// Next returns the next marks, or none if none came within wait. After an
// error it may be called again, and goes on from the same place.
func (f *Follower) Next(ctx context.Context, wait time.Duration) ([]*wire.Mark, error) {
	records, next, err := f.log.client.Read(ctx, f.log.partition.Topic, f.next, wait)
	if err != nil {
		return nil, err
	}
	var marks []*wire.Mark
	for _, record := range records {
		mark, err := f.link(record)
		if err != nil && len(marks) > 0 {
			f.next = record.Offset // hand over what is sound first
			return marks, nil
		}
		if err != nil {
			return nil, err
		}
		if mark != nil {
			marks, f.last = append(marks, mark), mark
		}
	}
	f.next = next
	return marks, nil
}

func (f *Follower) link(record *kgo.Record) (*wire.Mark, error) {
	mark, err := f.log.parse(record)
	if mark == nil {
		return nil, err
	}
	if err := mark.Follows(f.last); err != nil {
		return nil, retry.Permanent(f.log.partition.Loss(f.last.At+1, "%v", err))
	}
	return mark, nil
}
