// Package demo shows what whole transactions are for. It runs a shop on throwaway
// servers, copies it both topic by topic and with unbottle, and counts how often a
// reader of each copy sees a state that the shop never had. Midway, the shop is migrated.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/unbottle/unbottle/internal/postgres/verify"
	"github.com/unbottle/unbottle/registry"
)

// catchUpLimit is how long a copy may take to reach the source.
const catchUpLimit = 40 * time.Second

// Options says where and for how long to run.
type Options struct {
	// Brokers are used instead of the embedded broker. The registry is then in them
	// too, unless Registry.Address says otherwise.
	Brokers []string
	// Registry also holds Kafka's options and the logger, which must be set.
	Registry registry.Config
	// Duration is how long the shop is open.
	Duration time.Duration
	// Out is told of each step.
	Out io.Writer
}

// Result is what one run measured.
type Result struct {
	Transactions    int64
	Naive, Unbottle Outcome
}

// Outcome is how one copy fared.
type Outcome struct {
	Audit
	// Verified compares it with the source, once it has caught up.
	Verified *verify.Report
}

// Err says how unbottle fell short of its promise, if it did.
func (r *Result) Err() error {
	switch {
	case r.Unbottle.Inconsistent > 0:
		return fmt.Errorf("%d reads of unbottle's copy were inconsistent, which is a bug: please report it", r.Unbottle.Inconsistent)
	case !r.Unbottle.Verified.Equal:
		return fmt.Errorf("unbottle's copy differs from the source, which is a bug: please report it\n%s", r.Unbottle.Verified.Text())
	case r.Unbottle.States < 2:
		return errors.New("unbottle's copy did not change while it was being read, so this run proves nothing: give a longer --duration")
	}
	return nil
}

// Run removes whatever it has made before it returns, also if ctx ends.
func Run(ctx context.Context, o Options) (result *Result, err error) {
	s := &stage{Options: o}
	defer func() { err = errors.Join(err, s.clear()) }()
	if err := s.build(ctx); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	p := &pipeline{stage: s, fail: cancel}
	defer p.running.Wait()
	defer cancel(nil)
	if result, err = p.perform(ctx); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

func (p *pipeline) perform(ctx context.Context) (result *Result, err error) {
	p.say("Publishing the shop, and copying it twice from the same Kafka topics:\n" +
		"  - by a consumer per topic, which writes rows as they come\n" +
		"  - by unbottle, which starts from an empty database and writes whole transactions in commit order")
	if err := p.start(ctx); err != nil {
		return nil, err
	}
	if err := p.catchUp(ctx); err != nil {
		return nil, err
	}

	p.say("Taking orders for %s, while one query checks both copies over and over...", p.Duration)
	if result, err = p.trade(ctx); err != nil {
		return nil, err
	}

	p.say("Verifying both copies against the source...")
	if err := p.catchUp(ctx); err != nil {
		return nil, err
	}
	for target, outcome := range map[string]*Outcome{p.naive: &result.Naive, p.mirror: &result.Unbottle} {
		outcome.Verified, err = verify.Run(ctx, verify.Options{Source: p.source, Target: target, Logger: p.Registry.Logger})
		if err != nil {
			return nil, err
		}
	}
	return result, nil
}
