package main

import (
	"context"
	"errors"
	"path/filepath"
	"regexp"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// partitionsPerTable is the default of `unbottle produce`.
const partitionsPerTable = 4

// A pipeline is a namespace and the target of the same name that mirrors it.
type pipeline struct {
	*trial
	namespace string
	target    *database
}

// A half is the command at one end of a pipeline.
type half string

const (
	produce half = "produce"
	apply   half = "apply"
	relay   half = "relay"
)

func (t *trial) newPipeline(ctx context.Context) (pipeline, error) {
	target, err := t.newTarget(ctx)
	if err != nil {
		return pipeline{}, err
	}
	return pipeline{t, target.name, target}, nil
}

// seededPipeline is stopped, with the seed in its target.
func (t *trial) seededPipeline(ctx context.Context) (pipeline, error) {
	p, err := t.newPipeline(ctx)
	if err != nil {
		return p, err
	}
	processes, err := p.launch("", produce, apply)
	if err == nil {
		err = await(ctx, reached(p.target, afterSeed), processes...)
	}
	if err == nil {
		err = stopAll(processes...)
	}
	if err == nil {
		err = p.target.exec(ctx, "VACUUM ANALYZE")
	}
	return p, err
}

var notInFileName = regexp.MustCompile(`[^\w.]+`)

// launch starts commands with their default settings. They are profiled, if that
// is asked for, unless they serve no figure.
func (p pipeline) launch(figure string, halves ...half) (processes []process, err error) {
	for _, h := range halves {
		args := []string{string(h), "--registry", p.lab.registry, "--namespace", p.namespace}
		switch h {
		case produce:
			args = append(args, "--source", p.source.url, "--brokers", p.lab.broker)
		case apply:
			args = append(args, "--target", p.target.url)
		case relay:
			args = append(args, "--format", "transactions", "--topic", p.relayTopic())
		}
		if p.lab.profile != "" && figure != "" {
			name := p.name + "." + string(h)
			if len(halves) > 1 {
				name += "-together"
			}
			args = append(args, "--cpu-profile", p.profilePath(name))
		}
		started, err := p.start("unbottle "+string(h), p.lab.binary, args...)
		if err != nil {
			return nil, err
		}
		processes = append(processes, started)
	}
	return processes, nil
}

func (t *trial) profilePath(name string) string {
	return filepath.Join(t.lab.profile, notInFileName.ReplaceAllString(name, "-")+".pprof")
}

// measure times commands from their launch until done holds.
func (p pipeline) measure(ctx context.Context, figure string, done condition, halves ...half) error {
	before, err := p.lab.storedBytes(ctx, p.namespace)
	if err = errors.Join(err, p.settle(ctx)); err != nil {
		return err
	}
	watch := p.stopwatch()
	processes, err := p.launch(figure, halves...)
	if err == nil {
		err = await(ctx, done, processes...)
	}
	if err != nil {
		return err
	}
	s, err := watch.read(processes...)
	if err = errors.Join(err, stopAll(processes...)); err != nil {
		return err
	}
	after, err := p.lab.storedBytes(ctx, p.namespace)
	if err != nil {
		return err
	}
	if halves[0] == produce {
		s[bytesPerRow] = float64(after-before) / float64(p.rows)
	}
	p.record(figure, s)
	return nil
}

// watchMarks returns a condition that holds once Kafka has the mark that
// completes a stage. The slot is told only some time later.
func (p pipeline) watchMarks(stage int) (published condition, stop func(), err error) {
	client, err := p.lab.kafkaClient(kgo.ConsumeTopics(wire.MarksTopic(p.namespace)))
	if err != nil {
		return nil, nil, err
	}
	return func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, pollEvery)
		defer cancel()
		// Errors are the timeout, or a topic that the producer has yet to make.
		for _, record := range client.PollFetches(ctx).Records() {
			mark, err := wire.ParseMark(record.Key, record.Value, record.Offset)
			if err != nil {
				return false, err
			}
			if mark == nil {
				continue
			}
			if stage == afterSeed && mark.Kind == wire.KindSnapshot || stage == afterBacklog && mark.To >= p.end {
				return true, nil
			}
		}
		return false, nil
	}, client.Close, nil
}

func (p pipeline) measureInTurn(ctx context.Context, stage int) error {
	published, stop, err := p.watchMarks(stage)
	if err != nil {
		return err
	}
	err = p.measure(ctx, produceFigure, published, produce)
	stop()
	if err == nil {
		err = p.measure(ctx, applyFigure, reached(p.target, stage), apply)
	}
	if err != nil {
		return err
	}
	return p.checkAndDrop(ctx, p.target)
}

func (p pipeline) measureTogether(ctx context.Context, stage int) error {
	if err := p.measure(ctx, togetherFigure, reached(p.target, stage), produce, apply); err != nil {
		return err
	}
	return p.checkAndDrop(ctx, p.target)
}

func unbottleContender(name string, stage int, measure func(pipeline, context.Context, int) error) contender {
	return afresh(name, func(ctx context.Context, t *trial) (replay, error) {
		prepare := t.seededPipeline
		if stage == afterSeed {
			prepare = t.newPipeline
		}
		p, err := prepare(ctx)
		return func(ctx context.Context, _ int) error { return measure(p, ctx, stage) }, err
	})
}

var (
	inTurn           = unbottleContender("in-turn", afterBacklog, pipeline.measureInTurn)
	together         = unbottleContender("together", afterBacklog, pipeline.measureTogether)
	snapshotInTurn   = unbottleContender("in-turn", afterSeed, pipeline.measureInTurn)
	snapshotTogether = unbottleContender("together", afterSeed, pipeline.measureTogether)
)
