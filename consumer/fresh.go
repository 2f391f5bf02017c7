package consumer

import (
	"context"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
)

// freshness is how far a consumer has come with FromFreshSnapshot. It outlives a
// loop, so that a sink that starts over does not have the source read again.
type freshness struct {
	request *marklog.Request
	seen    *wire.Mark // the last that the request has been shown
	reached bool       // the newest snapshot of all tables is fresh
}

// awaitFreshSnapshot asks for a snapshot of all tables, and returns once it is there.
func (c *Consumer) awaitFreshSnapshot(ctx context.Context) error {
	f := &c.fresh
	if f.reached {
		return nil
	}
	if f.request == nil {
		err := c.client.Retry(ctx, "asking for a snapshot", func() (err error) {
			conn := c.client.Conn()
			if f.seen, err = c.client.ReadHead(ctx, conn); err == nil {
				f.request, err = conn.AskForSnapshot(ctx, wire.RequestsTopic(c.config.Namespace))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	err := c.awaitMark(ctx, f.seen, "waiting for the producer to take a fresh snapshot", func(mark *wire.Mark) bool {
		f.seen = mark
		return f.request.ServedBy(mark)
	})
	f.reached = err == nil
	return err
}
