package transactions

import (
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/retry"
)

// topicBytes leaves a new topic room for an event that is larger than a part.
const topicBytes = 64 << 20

// topicNote keeps the topic's name, since another would lack the snapshot and any earlier parts.
const topicNote = "topic"

// Config says where the format writes.
type Config struct {
	Topic string
	// Topics gives a new topic its replicas and retention.
	Topics kafkaio.TopicOptions
	// PartBytes is the limit of a record, unless the topic's own is lower.
	PartBytes int
}

// Open is a [relay.OpenFormat].
func (c Config) Open(ctx context.Context, out relay.Output) (relay.Format, error) {
	earlier := string(out.Notes()[topicNote])
	if earlier != "" && earlier != c.Topic {
		return nil, retry.Permanentf("this relay writes topic %s: give --topic as before, or another --name", earlier)
	}
	spec := kafkaio.TopicSpec{Partitions: 1, Replicas: int16(c.Topics.Replicas), Retention: c.Topics.Retention, MaxBatchBytes: topicBytes}
	topic, err := out.Topic(ctx, c.Topic, spec)
	if err != nil {
		return nil, err
	}
	if earlier == "" {
		out.Note(topicNote, []byte(c.Topic))
	}
	// On a topic with more partitions, the others stay empty.
	return &format{c.Topic, out, NewEncoder(min(c.PartBytes, topic.BatchBytes()-kafkaio.BatchOverhead))}, nil
}

type format struct {
	topic   string
	out     relay.Output
	encoder *Encoder
}

func (f *format) Write(ctx context.Context, txn *unbottle.Transaction, resume string) error {
	return f.encoder.Encode(txn, resume, func(part Part) error {
		err := f.out.Emit(relay.Record{Topic: f.topic, Value: part.JSON})
		if errors.Is(err, relay.ErrTooLarge) {
			return retry.Permanent(fmt.Errorf("write %s at %s: %w", part.about, txn.LSN, err))
		}
		if err != nil || part.Cursor == "" {
			return err
		}
		return f.out.Progress(ctx, part.Cursor)
	})
}
