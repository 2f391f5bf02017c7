package demo

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer"
)

// pipeline is the producer and the consumers of both copies.
type pipeline struct {
	*stage
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	topics  []*topicConsumer
	// arrived gets the migration when the mirror reads it.
	arrived chan []unbottle.SchemaChange
}

// keep runs a part that must last until ctx ends.
func (p *pipeline) keep(part string, run func() error) {
	p.running.Go(func() { p.fail(fmt.Errorf("%s stopped: %w", part, run())) })
}

func (p *pipeline) start(ctx context.Context) error {
	access := p.Registry
	publisher, err := producer.New(producer.Config{
		Source: p.source, Brokers: p.Brokers, Namespace: p.namespace, DDL: true,
		Registry: access.Address, Kafka: access.Kafka, ZooKeeper: access.ZooKeeper, Logger: access.Logger,
	})
	if err != nil {
		return err
	}
	p.keep("the producer", func() error { return publisher.Run(ctx) })
	// A consumer would wait by itself, but with a warning.
	for publisher.Stats().Phase != producer.PhaseStreaming {
		if err := retry.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}

	transactions, err := consumer.Open(ctx, consumer.Config{
		Namespace: p.namespace, Registry: access.Address, Kafka: access.Kafka, ZooKeeper: access.ZooKeeper, Logger: access.Logger,
		SchemaChanges: true, Start: consumer.FromSchema(),
	})
	if err != nil {
		return err
	}
	p.arrived = make(chan []unbottle.SchemaChange, 1)
	p.keep("the mirror", func() error {
		defer transactions.Close()
		sink := pgsink.Config{Target: p.mirror, Name: p.namespace, Source: watchedSource{transactions, p.arrived}, Logger: access.Logger}
		return pgsink.Mirror(ctx, sink, pgsink.MirrorOptions{DDL: true, AllowSuperuser: true})
	})

	for _, table := range tableNames {
		topic, err := newTopicConsumer(p.stage, table)
		if err != nil {
			return err
		}
		p.topics = append(p.topics, topic)
		p.keep("the consumer of "+topic.topic, func() error { return topic.run(ctx) })
	}
	return nil
}

// catchUp returns once both copies have all that the source has committed.
func (p *pipeline) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	// Once the mirror has everything, so has Kafka.
	if err := p.awaitMirror(ctx); err != nil {
		return fmt.Errorf("wait for unbottle's copy to catch up: %w", err)
	}
	for _, topic := range p.topics {
		if err := topic.awaitEnd(ctx); err != nil {
			return fmt.Errorf("wait for the consumer of %s to catch up: %w", topic.topic, err)
		}
	}
	return nil
}

func (p *pipeline) awaitMirror(ctx context.Context) error {
	source, err := pgdial.Connect(ctx, "source", p.source)
	if err != nil {
		return err
	}
	defer pgdial.Close(source)
	target, err := pgdial.Connect(ctx, "target", p.mirror)
	if err != nil {
		return err
	}
	defer pgdial.Close(target)
	var text string
	if err := source.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&text); err != nil {
		return err
	}
	lsn, err := unbottle.ParseLSN(text)
	if err == nil {
		_, err = sinkstate.Wait(ctx, target, p.namespace, lsn)
	}
	return err
}

// trade runs the shop, its migration and the auditor side by side.
func (p *pipeline) trade(ctx context.Context) (*Result, error) {
	var result Result
	var committed atomic.Int64
	closing := time.Now().Add(p.Duration)
	group, ctx := errgroup.WithContext(ctx)
	for range clerks {
		group.Go(func() error { return serve(ctx, p.source, closing, &committed) })
	}
	group.Go(func() error { return p.migrate(ctx) })
	group.Go(func() error {
		audits, err := audit(ctx, closing, p.naive, p.mirror)
		if err == nil {
			result.Naive.Audit, result.Unbottle.Audit = audits[0], audits[1]
		}
		return err
	})
	err := group.Wait()
	result.Transactions = committed.Load()
	return &result, err
}
