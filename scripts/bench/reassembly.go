package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// reassembly compares the consumer library with a bare client, in this process.
var reassembly = contender{"reassembly", func(ctx context.Context, t *trial) (replay, error) {
	r := &reader{pipeline: pipeline{trial: t, namespace: t.lab.newName()}}
	err := r.publish(ctx, afterSeed)
	if err == nil {
		err = r.noteStart(ctx)
	}
	return r.replay, err
}}

// A reader reads a namespace's backlog, starting after its snapshot.
type reader struct {
	pipeline
	position unbottle.Position
	offsets  map[string]map[int32]kgo.Offset
}

func (r *reader) publish(ctx context.Context, stage int) error {
	published, stop, err := r.watchMarks(stage)
	if err != nil {
		return err
	}
	defer stop()
	processes, err := r.launch("", produce)
	if err != nil {
		return err
	}
	return errors.Join(await(ctx, published, processes...), stopAll(processes...))
}

// tableTopics names the topics of a prefix as both unbottle and Debezium do.
func (t *trial) tableTopics(ctx context.Context, prefix string) ([]string, error) {
	topics, err := t.source.tables(ctx)
	for i, table := range topics {
		topics[i] = prefix + ".public." + table
	}
	return topics, err
}

func (r *reader) noteStart(ctx context.Context) error {
	topics, err := r.tableTopics(ctx, r.namespace)
	if err != nil {
		return err
	}
	ends, _, err := r.lab.endOffsets(ctx, topics)
	if err != nil {
		return err
	}
	r.offsets = ends.KOffsets()
	return r.each(ctx, consumer.FromSnapshot(), func(snapshot *unbottle.Transaction) (bool, error) {
		r.position = snapshot.Position
		return true, nil
	})
}

func (r *reader) each(ctx context.Context, start consumer.Start, handle func(*unbottle.Transaction) (done bool, err error)) error {
	c, err := consumer.Open(ctx, consumer.Config{Registry: r.lab.registry, Namespace: r.namespace, Start: start})
	if err != nil {
		return err
	}
	defer c.Close()
	for txn, err := range c.Transactions(ctx) {
		if err != nil {
			return err
		}
		if done, err := handle(txn); done || err != nil {
			return err
		}
	}
	return errors.New("the consumer stopped early")
}

func (r *reader) replay(ctx context.Context, round int) error {
	if round == 0 {
		if err := r.publish(ctx, afterBacklog); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return errors.Join(
		r.timeHere(bareFigure, func() error { return r.readBare(ctx) }),
		r.timeHere(reassemblyFigure, func() error { return r.readWhole(ctx, false) }),
		r.timeHere(decodedFigure, func() error { return r.readWhole(ctx, true) }))
}

// timeHere measures work that runs in this process.
func (r *reader) timeHere(figure string, work func() error) error {
	if r.lab.profile != "" {
		file, err := os.Create(r.profilePath(r.name + "." + figure))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	runtime.GC()
	watch, before := r.stopwatch(), ownCPUSeconds()
	if err := work(); err != nil {
		return err
	}
	used := ownCPUSeconds() - before
	s, err := watch.read()
	if err == nil {
		s[ownCPU] = used
		r.record(figure, s)
	}
	return err
}

func ownCPUSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on a bad argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// readBare takes one record more than the backlog has: the row of the table finish.
func (r *reader) readBare(ctx context.Context) error {
	client, err := r.lab.kafkaClient(kgo.ConsumePartitions(r.offsets))
	if err != nil {
		return err
	}
	defer client.Close()
	return consume(ctx, client, int64(r.rows)+1)
}

func (r *reader) readWhole(ctx context.Context, decode bool) error {
	changes := 0
	return r.each(ctx, consumer.FromPosition(r.position), func(txn *unbottle.Transaction) (bool, error) {
		if txn.Position.LSN() >= r.end {
			if decode && changes != r.rows {
				return true, fmt.Errorf("the consumer yielded %d changes, not %d", changes, r.rows)
			}
			return true, nil
		}
		if decode {
			for _, err := range txn.Changes() {
				if err != nil {
					return true, err
				}
				changes++
			}
		}
		return false, nil
	})
}
