package consumer

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/unbottle/unbottle/internal/format/position"
)

// standbyCheck is how often a standby makes sure that the namespace is still there.
const standbyCheck = 2 * time.Second

// followAsMember delivers whenever this member is the active one.
func (c *Consumer) followAsMember(ctx context.Context, deliver recipient) error {
	m := &member{
		config: &c.config, fetcher: c.client, progress: &c.progress, topic: c.client.Address.MarksTopic,
		terms: make(chan context.Context, 1), endTerm: func(error) {},
	}
	m.ctx, m.fail = context.WithCancelCause(ctx)
	joined := make(chan struct{})
	left := c.client.Go(func() { m.run(joined) })
	defer func() {
		m.fail(nil)
		<-left
	}()
	select {
	case <-joined:
	case <-left:
	}
	for m.ctx.Err() == nil {
		term, err := c.awaitTerm(m)
		if err == nil {
			err = c.serve(term, m, deliver)
		}
		if errors.Is(err, errBreak) || m.ctx.Err() == nil && (term == nil || term.Err() == nil) {
			return err
		}
	}
	return context.Cause(m.ctx)
}

// awaitTerm is the life of a standby.
func (c *Consumer) awaitTerm(m *member) (context.Context, error) {
	for announced := false; ; announced = true {
		select {
		case term := <-m.terms:
			return term, nil
		case <-m.ctx.Done():
			return nil, m.ctx.Err()
		case <-time.After(standbyCheck):
		}
		if !announced {
			c.config.Logger.Info("standing by until this member is made the active one", "group", c.config.Group)
		}
		// Nobody is ever assigned the partition of a namespace that is gone.
		conn := c.client.Conn()
		err := c.client.Retry(m.ctx, "checking the namespace", func() error {
			_, err := c.client.ReadHead(m.ctx, conn)
			return err
		})
		if c.config.Resnapshot && curedBySnapshot(err) {
			if _, anew := c.locateSnapshotAfter(m.ctx, position.Fields{Namespace: uint64(conn.Namespace), Mark: math.MaxInt64}); anew {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// serve is the life of the active member.
func (c *Consumer) serve(term context.Context, m *member, deliver recipient) error {
	from, err := m.takeOver(term, c.startPoint())
	if err != nil {
		return err
	}
	c.config.Logger.Info("this member is now the active one", "group", c.config.Group)
	return c.follow(term, from, deliver)
}
