package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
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
	// ddl is whether both halves have --ddl, and the target starts empty.
	ddl bool
}

// A half is the command at one end of a pipeline.
type half string

const (
	produce half = "produce"
	apply   half = "apply"
	relay   half = "relay"
)

func (t *trial) newPipeline(ctx context.Context, ddl bool) (pipeline, error) {
	schema := t.tables()
	if ddl {
		schema = nil
	}
	target, err := t.newTarget(ctx, schema)
	if err != nil {
		return pipeline{}, err
	}
	return pipeline{t, target.name, target, ddl}, nil
}

// applied holds once the target has a stage. Only a snapshot with DDL has to
// make the tables, and then the source's indexes and constraints are awaited too.
func (p pipeline) applied(stage int) condition {
	if !p.ddl || stage != afterSeed {
		return reached(p.target, stage)
	}
	var want string
	return func(ctx context.Context) (bool, error) {
		if want == "" {
			if err := p.source.QueryRow(ctx, "SELECT "+keys).Scan(&want); err != nil {
				return false, err
			}
		}
		if built, err := p.target.is(keys+" = $1", want)(ctx); !built {
			return false, err
		}
		return reached(p.target, stage)(ctx)
	}
}

// seededPipeline is stopped, with the seed in its target.
func (t *trial) seededPipeline(ctx context.Context, ddl bool) (pipeline, error) {
	p, err := t.newPipeline(ctx, ddl)
	if err != nil {
		return p, err
	}
	processes, err := p.launch("", produce, apply)
	if err == nil {
		err = await(ctx, p.applied(afterSeed), processes...)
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
			args = append(args, "--source", p.sourceURL(), "--brokers", p.lab.broker)
		case apply:
			args = append(args, "--target", p.target.url)
		case relay:
			args = append(args, "--format", "transactions", "--topic", p.relayTopic())
		}
		if p.ddl {
			args = append(args, "--ddl")
			if h == apply {
				args = append(args, "--allow-superuser")
			}
		}
		if p.lab.profile != "" && figure != "" {
			name := p.name + "." + string(h)
			if len(halves) > 1 {
				name += "-together"
			}
			if p.ddl {
				name += "-ddl"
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
	// A query that reads the slot can outlast its producer, and must not run into the next measurement.
	quiet := p.source.is("NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' AND pid <> pg_backend_pid())")
	after, err := p.lab.storedBytes(ctx, p.namespace)
	if err = errors.Join(err, await(ctx, quiet)); err != nil {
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
		err = p.measure(ctx, applyFigure, p.applied(stage), apply)
	}
	if err != nil {
		return err
	}
	return p.finish(ctx)
}

func (p pipeline) measureTogether(ctx context.Context, stage int) error {
	figure := togetherFigure
	if p.ddl {
		figure = ddlFigure
	}
	if err := p.measure(ctx, figure, p.applied(stage), produce, apply); err != nil {
		return err
	}
	if p.ddl && stage == afterSeed {
		// The other contenders, and the next round, start on a source without the event triggers.
		out, err := exec.CommandContext(ctx, p.lab.binary, "drop", "--yes", "--registry", p.lab.registry, "--namespace", p.namespace,
			"--source", p.source.url).CombinedOutput()
		if err != nil {
			return fmt.Errorf("unbottle drop: %w: %s", err, out)
		}
	}
	return p.finish(ctx)
}

// finish frees a round's disk. The topics go first, so that the broker removes
// their files during the check.
func (p pipeline) finish(ctx context.Context) error {
	if err := p.lab.deleteTopics(ctx, p.namespace+"."); err != nil {
		return err
	}
	return p.checkAndDrop(ctx, p.target)
}

func unbottleContender(name string, stage int, ddl bool, measure func(pipeline, context.Context, int) error) contender {
	return afresh(name, func(ctx context.Context, t *trial) (replay, error) {
		prepare := t.seededPipeline
		if stage == afterSeed {
			prepare = t.newPipeline
		}
		p, err := prepare(ctx, ddl)
		return func(ctx context.Context, _ int) error { return measure(p, ctx, stage) }, err
	})
}

var (
	inTurn           = unbottleContender("in-turn", afterBacklog, false, pipeline.measureInTurn)
	together         = unbottleContender("together", afterBacklog, false, pipeline.measureTogether)
	snapshotInTurn   = unbottleContender("in-turn", afterSeed, false, pipeline.measureInTurn)
	snapshotTogether = unbottleContender("together", afterSeed, false, pipeline.measureTogether)
	togetherWithDDL  = unbottleContender("ddl", afterBacklog, true, pipeline.measureTogether)
	snapshotWithDDL  = unbottleContender("ddl", afterSeed, true, pipeline.measureTogether)
)
