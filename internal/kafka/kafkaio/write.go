package kafkaio

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// After ackTimeout without acknowledgements, a standby may do better.
	ackTimeout   = 2 * time.Minute
	ackCheck     = 2 * time.Second
	ackWarnAfter = 10 * time.Second
)

// ErrOffsetUnknown means that a broker took a record for a repeat and did not
// say where the original is.
var ErrOffsetUnknown = retry.Againf("the broker did not report the record's offset")

// Append writes one record to partition 0 and returns its offset. After an
// error the record may still land until the client is closed.
func (c *Client) Append(ctx context.Context, topic string, key, value []byte) (int64, error) {
	bounded, cancel := c.withTimeout(ctx)
	defer cancel()
	record, done := &kgo.Record{Topic: topic, Key: key, Value: value}, make(chan error, 1)
	c.Produce(bounded, record, func(_ *kgo.Record, err error) { done <- err })
	var err error
	select {
	case err = <-done:
		if err == nil && record.Offset >= 0 {
			return record.Offset, nil
		}
		if err == nil {
			err = ErrOffsetUnknown
		}
	case <-bounded.Done():
		// franz-go does not give up on a batch whose outcome it does not know.
		if err = c.checkRequestSize(ctx); err == nil {
			err = fmt.Errorf("no answer from Kafka at %s: %w", c.seeds, bounded.Err())
		}
	}
	return -1, Classify(fmt.Errorf("append to %s: %w", topic, err))
}

// AwaitAcks flushes what was produced, and logs why if that takes long. It waits
// out a quota however long that takes.
func (c *Client) AwaitAcks(ctx context.Context, log *slog.Logger) error {
	begun := time.Now()
	deadline, warned := begun.Add(ackTimeout), begun
	for {
		bounded, cancel := context.WithTimeout(ctx, ackCheck)
		err := c.Flush(bounded)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if err := c.checkRequestSize(ctx); err != nil {
			return err
		}
		remedy := "check its brokers and in-sync replicas"
		if broker, found := c.pushback.hangingUp(); found {
			remedy = fmt.Sprintf("broker %d keeps hanging up: check its log and its socket.request.max.bytes", broker)
		}
		if c.pushback.throttled() > 0 {
			remedy = "a quota holds them back: raise this client's producer_byte_rate to go faster"
			deadline = time.Now().Add(ackTimeout)
		}
		if time.Now().After(deadline) {
			return retry.Againf("no acknowledgement of some records from Kafka at %s; %s", c.seeds, remedy)
		}
		if time.Since(warned) >= ackWarnAfter {
			log.Warn("Kafka has not acknowledged some records; "+remedy, "waited", time.Since(begun).Round(time.Second))
			warned = time.Now()
		}
	}
}
