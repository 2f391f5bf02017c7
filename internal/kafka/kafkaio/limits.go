package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// defaultRequestBytes is Kafka's default socket.request.max.bytes.
	defaultRequestBytes = 100 << 20
	// maxHangUps in a row are no accident.
	maxHangUps = 3
	// maxQuotaWaits bounds how often one request is sent again for a quota's sake.
	maxQuotaWaits = 100
)

// ErrRequestTooLarge means that a broker hangs up on what is being written.
var ErrRequestTooLarge = errors.New("the request is over the broker's socket.request.max.bytes")

// pushback notes the brokers' limits that franz-go meets and rides out in silence.
type pushback struct {
	mu             sync.Mutex
	throttledUntil time.Time
	// hangUps counts, by broker, the writes in a row that ended with the connection.
	hangUps map[int32]int
}

func (p *pushback) OnBrokerThrottle(_ kgo.BrokerMetadata, interval time.Duration, _ bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(interval); until.After(p.throttledUntil) {
		p.throttledUntil = until
	}
}

func (p *pushback) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, outcome kgo.BrokerE2E) {
	if key != kmsg.Produce.Int16() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	network, ok := errors.AsType[net.Error](outcome.Err())
	if outcome.Err() == nil || ok && network.Timeout() {
		delete(p.hangUps, broker.NodeID)
	} else {
		p.hangUps[broker.NodeID]++
	}
}

// throttled returns how long a quota still holds requests back.
func (p *pushback) throttled() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(time.Until(p.throttledUntil), 0)
}

// hangingUp returns a broker that keeps hanging up on writes.
func (p *pushback) hangingUp() (broker int32, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for broker, count := range p.hangUps {
		if count >= maxHangUps {
			return broker, true
		}
	}
	return 0, false
}

// withTimeout bounds one request. The wait that a quota asks for does not count.
func (c *Client) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, Timeout+c.pushback.throttled())
}

// withinQuota repeats a request that a quota on creating and deleting partitions refuses.
func (c *Client) withinQuota(ctx context.Context, request func(context.Context) error) error {
	for waits := 0; ; waits++ {
		bounded, cancel := c.withTimeout(ctx)
		err := request(bounded)
		cancel()
		if !errors.Is(err, kerr.ThrottlingQuotaExceeded) {
			return err
		}
		if waits == maxQuotaWaits {
			return fmt.Errorf("%w; raise this client's controller_mutation_rate", err)
		}
		if err := retry.Sleep(ctx, retry.Jitter(50*time.Millisecond)+c.pushback.throttled()); err != nil {
			return err
		}
	}
}

// RequestLimit returns a broker's socket.request.max.bytes, if this principal may
// see it, and otherwise Kafka's default.
func (c *Client) RequestLimit(ctx context.Context, broker int32) (limit int, known bool) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	described, _ := kadm.NewClient(c.Client).DescribeBrokerConfigs(ctx, broker) // empty after an error
	for _, resource := range described {
		for _, config := range resource.Configs {
			if limit, err := strconv.Atoi(config.MaybeValue()); err == nil && config.Key == "socket.request.max.bytes" {
				return limit, true
			}
		}
	}
	return defaultRequestBytes, false
}

// checkRequestSize explains records that are never acknowledged. A broker answers an
// oversized request only by hanging up, and franz-go then sends it again for ever.
// The size cannot be refused beforehand, since compression may make it fit.
func (c *Client) checkRequestSize(ctx context.Context) error {
	broker, found := c.pushback.hangingUp()
	if !found {
		return nil
	}
	bytes := int(c.BufferedProduceBytes()) + BatchOverhead
	if limit, _ := c.RequestLimit(ctx, broker); bytes > limit {
		return retry.Permanentf("broker %d of %s hangs up on %d bytes of records, so %w of %d: set that to %d or more and restart the brokers",
			broker, c.seeds, bytes, ErrRequestTooLarge, limit, bytes+DefaultBatchBytes)
	}
	return nil
}
