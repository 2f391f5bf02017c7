package consumer

import (
	"context"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/pattern"
	"github.com/unbottle/unbottle/internal/retry"
)

// RequestSnapshot asks the producer for snapshots that replace some tables, which are named
// as in Config.Tables, or with none all the subscribed ones. Every consumer of those
// tables then gets them in its loop, not always in one snapshot.
//
// It returns once the request is in Kafka, and may be called inside the loop. It needs
// the Write permission on <namespace>._requests. To begin with a new snapshot that
// other consumers skip, use [FromFreshSnapshot].
func (c *Consumer) RequestSnapshot(ctx context.Context, tables ...string) error {
	choice, err := pattern.Parse(tables, nil)
	if err != nil {
		return err
	}
	return c.client.Retry(ctx, "asking for a snapshot", func() error {
		if c.client.Life().Err() != nil {
			return retry.Permanent(fetch.ErrClosed)
		}
		conn := c.client.Conn()
		head, err := c.client.ReadHead(ctx, conn)
		if err != nil {
			return err
		}
		state, err := conn.Marks.State(ctx, head)
		if err != nil {
			return err
		}
		var names []unbottle.TableName
		for _, live := range state.WithTopics() {
			if len(tables) > 0 || c.subscription.Has(live.Table) {
				names = append(names, live.Table)
			}
		}
		if names, err = choice.Among(c.config.Namespace, names); err != nil {
			return retry.Permanent(err)
		}
		_, err = conn.AskForSnapshot(ctx, wire.RequestsTopic(c.config.Namespace), names...)
		return err
	})
}
