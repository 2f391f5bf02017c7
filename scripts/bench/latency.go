package main

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	pingsPerSecond = 200
	warmUpPings    = 2 * pingsPerSecond
	measuredPings  = 5 * pingsPerSecond

	// Both servers read the same clock.
	stampArrivals = "ALTER TABLE pings ADD applied timestamptz DEFAULT clock_timestamp()"
)

var builtInLatency = contender{"built-in", func(ctx context.Context, t *trial) (replay, error) {
	s, err := t.seededSubscription(ctx)
	if err == nil {
		err = s.target.exec(ctx, stampArrivals)
	}
	return func(ctx context.Context, _ int) error {
		if err := s.resume(ctx); err != nil {
			return err
		}
		return errors.Join(t.measureLatency(ctx, builtInFigure, s.target), s.pause(ctx))
	}, err
}}

var unbottleLatency = contender{"together", func(ctx context.Context, t *trial) (replay, error) {
	p, err := t.seededPipeline(ctx, false)
	if err == nil {
		err = p.target.exec(ctx, stampArrivals)
	}
	return func(ctx context.Context, _ int) error {
		processes, err := p.launch(togetherFigure, produce, apply)
		if err != nil {
			return err
		}
		return errors.Join(t.measureLatency(ctx, togetherFigure, p.target, processes...), stopAll(processes...))
	}, err
}}

func (t *trial) measureLatency(ctx context.Context, figure string, target *database, processes ...process) error {
	var last int
	// ping commits at a steady rate, and waits until the target has every ping so far.
	ping := func(count int) error {
		began := time.Now()
		for i := range count {
			if err := retry.Sleep(ctx, time.Until(began.Add(time.Duration(i)*time.Second/pingsPerSecond))); err != nil {
				return err
			}
			if err := t.source.QueryRow(ctx, "INSERT INTO pings (sent) VALUES (clock_timestamp()) RETURNING id").Scan(&last); err != nil {
				return err
			}
		}
		return await(ctx, target.is("count(*) = $1 FROM pings", last), processes...)
	}
	count := t.lab.scaled(measuredPings)
	if err := errors.Join(t.settle(ctx), ping(1), ping(t.lab.scaled(warmUpPings))); err != nil {
		return err
	}
	watch := t.stopwatch()
	before, err := watch.read(processes...)
	if err = errors.Join(err, ping(count)); err != nil {
		return err
	}
	s, err := watch.read(processes...)
	if err != nil {
		return err
	}
	var percentiles []float64
	err = target.QueryRow(ctx, `
		SELECT percentile_cont('{0.5, 0.99}'::float8[]) WITHIN GROUP (ORDER BY 1000 * extract(epoch FROM applied - sent))
		FROM pings WHERE id > $1`, last-count).Scan(&percentiles)
	if err != nil {
		return err
	}
	if len(processes) > 0 {
		s[ownCPU] -= before[ownCPU]
	}
	delete(s, seconds) // The load sets it.
	s[p50], s[p99] = percentiles[0], percentiles[1]
	t.record(figure, s)
	return nil
}
