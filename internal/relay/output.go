package relay

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/retry"
)

// ErrTooLarge means that a record is over its topic's max.message.bytes.
var ErrTooLarge = errors.New("the record is too large")

// output is the [Output] of one term.
type output struct {
	relay  *Relay
	client *kafkaio.Client
	queue  *queue
	// close commits what is sealed, and disconnects.
	close func() error

	saved      *state.State
	checkpoint state.Checkpoint // the last that was sealed
	txn        *unbottle.Transaction
	unsealed   batch

	topics map[string]kafkaio.Topic
	limits sync.Map // of their batches, for the client's goroutines
}

func (o *output) batchLimit(topic string) int32 {
	stored, _ := o.limits.Load(topic)
	if limit, ok := stored.(int); ok {
		return int32(limit)
	}
	return kafkaio.DefaultBatchBytes
}

func (o *output) Topic(ctx context.Context, name string, spec kafkaio.TopicSpec) (kafkaio.Topic, error) {
	if topic, ok := o.topics[name]; ok {
		return topic, nil
	}
	find := o.claim
	if _, claimed := o.saved.Topics[name]; claimed {
		find = o.reopen
	}
	topic, err := find(ctx, name, spec)
	if err != nil {
		return topic, err
	}
	for _, warning := range topic.Warnings() {
		o.relay.log.Warn(warning)
	}
	o.topics[name] = topic
	o.limits.Store(name, topic.BatchBytes())
	return topic, nil
}

// claim commits its claim before the topic's first record, which may be aborted and yet takes an offset.
func (o *output) claim(ctx context.Context, name string, spec kafkaio.TopicSpec) (kafkaio.Topic, error) {
	topic, err := o.client.EnsureTopic(ctx, name, spec)
	if err != nil {
		return topic, err
	}
	used, err := o.hasHadRecords(ctx, topic)
	if err != nil {
		return topic, err
	}
	if used {
		return topic, retry.Permanentf("topic %s has had records that relay %s did not write: choose another topic, "+
			"or give the --name of the relay that wrote them", name, o.relay.config.Name)
	}
	if err := o.queue.add(ctx, batch{records: []*kgo.Record{state.Claim{}.Record(o.relay.topic, name)}, checkpoint: o.checkpoint}); err != nil {
		return topic, err
	}
	return topic, o.queue.drain(ctx)
}

// reopen also refuses a topic that was deleted and made again, as a reader's mere subscribing may do.
func (o *output) reopen(ctx context.Context, name string, spec kafkaio.TopicSpec) (kafkaio.Topic, error) {
	var topic kafkaio.Topic
	intact, err := o.client.Exists(ctx, name)
	if err == nil && intact {
		topic, err = o.client.EnsureTopic(ctx, name, spec)
	}
	if err == nil && intact && o.saved.Topics[name].Written {
		intact, err = o.hasHadRecords(ctx, topic)
	}
	if err == nil && !intact {
		err = retry.Permanentf("topic %s was deleted, with what relay %s wrote to it: "+
			"start the relay over with `unbottle drop --relay %[2]s`", name, o.relay.config.Name)
	}
	return topic, err
}

func (o *output) hasHadRecords(ctx context.Context, topic kafkaio.Topic) (bool, error) {
	for number := range topic.Partitions {
		if _, end, err := o.client.Bounds(ctx, kafkaio.Partition{Topic: topic.Name, Number: number}); err != nil || end > 0 {
			return end > 0, err
		}
	}
	return false, nil
}

func (o *output) Emit(record Record) error {
	size := len(record.Key) + len(record.Value)
	if limit := int(o.batchLimit(record.Topic)); size+kafkaio.BatchOverhead > limit {
		return retry.Permanent(fmt.Errorf("%w: it has %d bytes, and topic %s takes %d: raise its max.message.bytes to %d or more",
			ErrTooLarge, size, record.Topic, limit, size+kafkaio.BatchOverhead))
	}
	if claim := o.saved.Topics[record.Topic]; !claim.Written {
		claim.Written = true
		o.saved.Topics[record.Topic] = claim
		o.hold(claim.Record(o.relay.topic, record.Topic))
	}
	o.hold(&kgo.Record{Topic: record.Topic, Partition: record.Partition, Key: record.Key, Value: record.Value})
	return nil
}

func (o *output) hold(record *kgo.Record) {
	o.unsealed.records = append(o.unsealed.records, record)
	o.unsealed.memory += cap(record.Key) + cap(record.Value) + recordOverhead
}

func (o *output) Note(key string, value []byte) {
	if o.saved.Notes[key] = value; value == nil {
		delete(o.saved.Notes, key)
	}
	o.hold(state.NoteRecord(o.relay.topic, key, value))
}

func (o *output) Notes() map[string][]byte { return o.saved.Notes }

func (o *output) Progress(ctx context.Context, cursor string) error {
	at := o.checkpoint
	at.Partial = &state.Partial{Of: o.txn.Position, Cursor: cursor}
	return o.seal(ctx, at, false)
}

// seal lets what has been emitted commit, with a checkpoint.
func (o *output) seal(ctx context.Context, at state.Checkpoint, endsTransaction bool) error {
	o.checkpoint, o.unsealed.checkpoint, o.unsealed.since = at, at, o.txn.Time
	if endsTransaction {
		o.unsealed.transactions = 1
	}
	err := o.queue.add(ctx, o.unsealed)
	clear(o.unsealed.records)
	o.unsealed = batch{records: o.unsealed.records[:0]}
	return err
}

func (o *output) ReadBack(ctx context.Context, topic string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		bounds, err := o.settle(ctx, topic)
		if err != nil {
			yield(Record{}, err)
			return
		}
		for number, b := range bounds {
			for record, err := range o.client.Committed(ctx, kafkaio.Partition{Topic: topic, Number: int32(number)}, b[0], b[1], true) {
				if err != nil {
					yield(Record{}, err)
					return
				}
				if !yield(Record{topic, record.Partition, record.Key, record.Value}, nil) {
					return
				}
			}
		}
	}
}

// settle commits all that is sealed, and returns where a topic's partitions then start and end.
func (o *output) settle(ctx context.Context, topic string) ([][2]int64, error) {
	for _, record := range o.unsealed.records {
		if record.Topic == topic {
			return nil, retry.Permanentf("topic %s was read back before the progress of its records was told: report this as a bug", topic)
		}
	}
	if err := o.queue.drain(ctx); err != nil {
		return nil, err
	}
	bounds := make([][2]int64, o.topics[topic].Partitions)
	for number := range bounds {
		start, end, err := o.client.Bounds(ctx, kafkaio.Partition{Topic: topic, Number: int32(number)})
		if err != nil {
			return nil, err
		}
		bounds[number] = [2]int64{start, end}
	}
	return bounds, nil
}
