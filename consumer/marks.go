package consumer

import (
	"context"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// markPoll is how long a broker holds a request for marks when there are none.
// A new mark ends the wait at once.
const markPoll = 5 * time.Second

// markFeed reads the chain a little ahead of the stream.
type markFeed struct {
	batches chan []*wire.Mark
	queue   []*wire.Mark
	err     error // set before batches is closed
	done    <-chan struct{}
}

func (c *Consumer) followMarks(ctx context.Context, after *wire.Mark) *markFeed {
	f := &markFeed{batches: make(chan []*wire.Mark, 1)}
	f.done = c.spawn(func() {
		defer close(f.batches)
		f.err = c.feedMarks(ctx, after, f.batches)
	})
	return f
}

func (c *Consumer) feedMarks(ctx context.Context, after *wire.Mark, batches chan<- []*wire.Mark) error {
	// A link of its own, or the long poll would hold up the fetches of records.
	var l *link
	err := c.persist(ctx, "connecting to Kafka", func() (err error) {
		l, err = c.dial(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer l.close()
	for follower := l.log.Follow(after); ; {
		var marks []*wire.Mark
		err := c.persist(ctx, "reading marks", func() (err error) {
			marks, err = follower.Next(ctx, markPoll)
			return err
		})
		if err != nil {
			return err
		}
		if len(marks) == 0 {
			continue
		}
		c.progress.sawMark(marks[len(marks)-1])
		select {
		case batches <- marks:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next returns the next mark, or the error that ended the chain. Unless it is
// told to wait, it may return neither.
func (f *markFeed) next(wait bool) (*wire.Mark, error) {
	if len(f.queue) == 0 {
		if !wait && len(f.batches) == 0 {
			return nil, nil
		}
		var open bool
		if f.queue, open = <-f.batches; !open {
			return nil, f.err
		}
	}
	mark := f.queue[0]
	f.queue = f.queue[1:]
	return mark, nil
}
