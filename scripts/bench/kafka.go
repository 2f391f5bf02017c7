package main

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// warmKafka sends enough small requests and large batches for the broker's JIT
// compiler to have compiled its produce and fetch paths.
func (l *lab) warmKafka(ctx context.Context) error {
	const topic = "warm-up"
	if _, err := l.kafka.CreateTopic(ctx, 4, 1, nil, topic); err != nil {
		return err
	}
	client, err := l.kafkaClient(kgo.DefaultProduceTopic(topic), kgo.ConsumeTopics(topic), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer client.Close()
	value := make([]byte, 200)
	for i := range min(l.scaled(10_000), 10_000) {
		records := make([]*kgo.Record, 1)
		if i%50 == 0 {
			records = make([]*kgo.Record, 2000)
		}
		for j := range records {
			records[j] = kgo.SliceRecord(value)
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		if err := consume(ctx, client, int64(len(records))); err != nil {
			return err
		}
	}
	return nil
}

// consume reads and drops a number of records.
func consume(ctx context.Context, client *kgo.Client, records int64) error {
	for records > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(*kgo.Record) { records-- })
	}
	return nil
}

// storedBytes is the size on the broker's disk of a namespace's topics.
func (l *lab) storedBytes(ctx context.Context, namespace string) (size int64, err error) {
	dirs, err := l.kafka.DescribeAllLogDirs(ctx, nil)
	dirs.Each(func(dir kadm.DescribedLogDir) {
		dir.Topics.Each(func(p kadm.DescribedLogDirPartition) {
			if strings.HasPrefix(p.Topic, namespace+".") {
				size += p.Size
			}
		})
	})
	return size, err
}

func (l *lab) endOffsets(ctx context.Context, topics []string) (ends kadm.ListedOffsets, total int64, err error) {
	if ends, err = l.kafka.ListEndOffsets(ctx, topics...); err != nil {
		return nil, 0, err
	}
	ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
	return ends, total, ends.Error()
}

func (l *lab) deleteTopics(ctx context.Context, prefix string) error {
	topics, err := l.kafka.ListTopics(ctx)
	names := slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.HasPrefix(name, prefix) })
	if err != nil || len(names) == 0 {
		return err
	}
	_, err = l.kafka.DeleteTopics(ctx, names...)
	return err
}
