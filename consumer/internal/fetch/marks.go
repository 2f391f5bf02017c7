package fetch

import (
	"context"
	"fmt"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/watermark"
)

// MarkPoll is how long a broker holds a request for marks when there are none.
// A new mark ends the wait at once.
const MarkPoll = 5 * time.Second

// MarksPartition returns where the marks are.
func (c *Client) MarksPartition() watermark.Partition {
	return watermark.Partition{Topic: c.Address.MarksTopic}
}

// ReadHead returns the newest mark of the namespace that conn belongs to.
func (c *Client) ReadHead(ctx context.Context, conn *Conn) (*wire.Mark, error) {
	head, err := conn.Marks.Head(ctx)
	switch {
	case err != nil:
		return nil, err
	case head.Mark == nil:
		return nil, retry.Permanent(c.Emptied(head))
	case head.Mark.Namespace != conn.Namespace:
		return nil, c.gone(fmt.Errorf("its id has changed from %s to %s", conn.Namespace, head.Mark.Namespace))
	}
	return head.Mark, nil
}

// Emptied is the error for a head with no mark.
func (c *Client) Emptied(head marklog.Head) error {
	return kafkaio.Partition(c.MarksPartition()).Loss(head.End, "the log of marks has been emptied")
}

// NoteHead notes a mark that may be newer than any seen so far.
func (c *Client) NoteHead(mark *wire.Mark) {
	c.headMu.Lock()
	defer c.headMu.Unlock()
	if c.head == nil || c.head.At < mark.At || c.head.Namespace != mark.Namespace {
		c.head = mark
	}
}

// LastHead returns the newest mark that was noted or that a MarkFeed has read.
func (c *Client) LastHead() *wire.Mark {
	c.headMu.Lock()
	defer c.headMu.Unlock()
	return c.head
}

// MarkFeed reads the chain of marks a little ahead of its caller.
type MarkFeed struct {
	batches chan []*wire.Mark
	queue   []*wire.Mark
	err     error // set before batches is closed
	done    <-chan struct{}
}

// FollowMarks reads the marks after the given one until ctx ends.
func (c *Client) FollowMarks(ctx context.Context, after *wire.Mark) *MarkFeed {
	f := &MarkFeed{batches: make(chan []*wire.Mark, 1)}
	f.done = c.Go(func() {
		defer close(f.batches)
		f.err = c.feedMarks(ctx, after, f.batches)
	})
	return f
}

func (c *Client) feedMarks(ctx context.Context, after *wire.Mark, batches chan<- []*wire.Mark) error {
	// A connection of its own, or the long poll would hold up the fetches of records.
	var conn *Conn
	err := c.Retry(ctx, "connecting to Kafka", func() (err error) {
		conn, err = c.dial(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer conn.close()
	follower := conn.Marks.Follow(after)
	for {
		var marks []*wire.Mark
		err := c.Retry(ctx, "reading marks", func() (err error) {
			marks, err = follower.Next(ctx, MarkPoll)
			return err
		})
		if err != nil {
			return err
		}
		if len(marks) == 0 {
			continue
		}
		c.NoteHead(marks[len(marks)-1])
		select {
		case batches <- marks:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Ready reports whether a mark has arrived.
func (f *MarkFeed) Ready() bool { return len(f.queue) > 0 || len(f.batches) > 0 }

// Next waits for the next mark, or for the error that ends the chain.
func (f *MarkFeed) Next() (*wire.Mark, error) {
	if len(f.queue) == 0 {
		batch, open := <-f.batches
		if !open {
			return nil, f.err
		}
		f.queue = batch
	}
	mark := f.queue[0]
	f.queue = f.queue[1:]
	return mark, nil
}

// Wait returns once the feed has ended, as it does with its context.
func (f *MarkFeed) Wait() { <-f.done }
