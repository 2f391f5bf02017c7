package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// sessionTimeout is the least that brokers allow by default.
	sessionTimeout = 6 * time.Second
	// leaveTimeout bounds the last commit and the farewell, so that a relay stops without Kafka.
	leaveTimeout = 3 * time.Second
	standbyCheck = time.Second
)

var errDeposed = retry.Againf("another relay has become the active one")

// candidate is a member of the relay's group. The one partition of the state's topic goes
// to one member, and stays there when others join.
type candidate struct {
	group   string
	elected chan struct{}
	once    sync.Once
	end     context.CancelCauseFunc
}

func (c *candidate) assigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	if len(added) > 0 {
		c.once.Do(func() { close(c.elected) })
	}
}

func (c *candidate) revoked(_ context.Context, _ *kgo.Client, removed map[string][]int32) {
	if len(removed) > 0 {
		c.end(errDeposed)
	}
}

// OnGroupManageError implements [kgo.HookGroupManageError].
func (c *candidate) OnGroupManageError(err error) {
	err = fmt.Errorf("take part in group %s: %w", c.group, err)
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		err = retry.Permanentf("%w; set group.min.session.timeout.ms to %d or less on the brokers", err, sessionTimeout.Milliseconds())
	}
	c.end(kafkaio.Classify(err))
}

// awaitTerm is the life of a standby. It returns a context that lasts while this relay is the
// active one, or none if there is an error or another has reached Until.
func (r *Relay) awaitTerm(ctx context.Context, connected func()) (_ context.Context, leave func(), err error) {
	term, end := context.WithCancelCause(ctx)
	lasting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	c := &candidate{group: r.topic, elected: make(chan struct{}), end: end}
	client, err := kafkaio.Dial(ctx, r.brokers, r.config.Consumer.Kafka,
		kgo.WithContext(lasting), kgo.WithHooks(c), kgo.ConsumerGroup(r.topic), kgo.ConsumeTopics(r.topic),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(sessionTimeout/12), kgo.RebalanceTimeout(sessionTimeout),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(c.assigned), kgo.OnPartitionsRevoked(c.revoked), kgo.OnPartitionsLost(c.revoked))
	if err != nil {
		end(nil)
		abandon()
		return nil, nil, err
	}
	client.PauseFetchTopics(r.topic)
	connected()
	leave = func() {
		defer abandon()
		defer time.AfterFunc(leaveTimeout, abandon).Stop()
		end(nil)
		client.Close()
	}
	for waited := time.Duration(0); err == nil; waited += standbyCheck {
		select {
		case <-c.elected:
			return term, leave, nil
		case <-term.Done():
			err = context.Cause(term)
			continue
		case <-time.After(standbyCheck):
		}
		if waited == sessionTimeout {
			r.log.Info("standing by until this relay is made the active one", "relay", r.config.Name)
		}
		var at state.Checkpoint
		if at, err = state.Last(term, client, r.topic); err == nil {
			err = r.checkFormat(at)
		}
		if err != nil || reached(at, r.config.Until) {
			break
		}
		r.update(func(s *Stats) { s.Standby = true })
	}
	leave()
	return nil, nil, err
}

func (r *Relay) checkFormat(at state.Checkpoint) error {
	if at.Format == "" || at.Format == r.config.Format {
		return nil
	}
	return retry.Permanentf("relay %s writes the format %q, not %q: give this one another --name", r.config.Name, at.Format, r.config.Format)
}
