package histories

// The other readers of a namespace that carries DDL.

import (
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

type others struct {
	// aware follows schema changes, and unaware has not asked for them.
	aware, unaware follower
	stops          []func()
}

func (o *others) stopOthers() {
	for i := range o.stops {
		stop(&o.stops[i])
	}
}

func (r *run) startOthers(ctx context.Context) error {
	r.stops = append(r.stops,
		r.background("the consumer that follows DDL", func(ctx context.Context) error { return r.follow(ctx, &r.aware, true) }),
		r.background("the consumer that does not follow DDL", func(ctx context.Context) error {
			err := r.follow(ctx, &r.unaware, false)
			if _, told := errors.AsType[*unbottle.SchemaChangeError](err); told && !r.history.copies {
				r.unaware.giveUp()
				<-ctx.Done()
			}
			return err
		}))
	if r.history.copies {
		return r.startSecond(ctx, "the mirror of rows alone", false)
	}
	return nil
}

func (r *run) follow(ctx context.Context, f *follower, ddl bool) error {
	c, err := r.open(ctx, ddl, false)
	if err != nil {
		return err
	}
	defer c.Close()
	for txn, err := range c.Follow(ctx, unbottle.Position{}) {
		if err == nil {
			err = f.take(txn)
		}
		if err != nil {
			return err
		}
		if len(txn.Stale) > 0 && ddl {
			r.witness.note(func(seen *sightings) { seen.stale = fmt.Sprint(txn.Stale) })
		}
	}
	return nil
}

func (r *run) startSecond(ctx context.Context, what string, ddl bool) error {
	target, url := r.second()
	if err := emptyWith(ctx, target, emptyTarget); err != nil {
		return err
	}
	r.stops = append(r.stops, r.background(what, func(ctx context.Context) error {
		c, err := r.open(ctx, ddl, true)
		if err != nil {
			return err
		}
		defer c.Close()
		return pgsink.Mirror(ctx, pgsink.Config{Target: url, Name: sinkName, Source: c, Logger: r.config.Logger.With("sink", what)}, mirrorOptions(ddl))
	}))
	return nil
}

// checkOthers is called once the mirror has caught up.
func (r *run) checkOthers(alive context.Context) error {
	ctx := context.WithoutCancel(alive)
	source, err := r.oracle.readSource(ctx)
	if err != nil {
		return err
	}
	for what, f := range map[string]*follower{"that follows DDL": &r.aware, "that does not follow DDL": &r.unaware} {
		if err := poll(alive, "the consumer "+what, func(context.Context) (bool, error) { return f.hasReached(r.reached), nil }); err != nil {
			return err
		}
		if text := f.difference(source); text != "" {
			return &failure{consumerWrong, "for the one " + what + ", " + text}
		}
	}
	if !r.history.copies {
		return nil
	}
	target, _ := r.second()
	if err := await(alive, target, r.reached); err != nil {
		return err
	}
	mirror, err := readState(ctx, target, mirroredTables)
	if text := difference(source, mirror); err == nil && text != "" {
		return &failure{wrongRows, "for the mirror of rows alone, " + text}
	}
	return err
}

// checkAtTheEnd compares the schemas. No running reader takes a restating snapshot, so a new mirror does.
func (r *run) checkAtTheEnd(alive context.Context) error {
	ctx := context.WithoutCancel(alive)
	if err := r.oracle.checkSchema(ctx, r.targetURL); err != nil || !r.requests.restated {
		return err
	}
	r.stopOthers()
	r.outcome.script = append(r.outcome.script, "-- a new mirror starts")
	if err := r.startSecond(ctx, "the new mirror", true); err != nil {
		return err
	}
	target, url := r.second()
	if err := await(alive, target, r.reached); err != nil {
		return err
	}
	mirror, err := readState(ctx, target, allTables)
	if err != nil {
		return err
	}
	if text := anyDifference(r.oracle.states[len(r.oracle.states)-1], mirror); text != "" {
		return &failure{wrongRows, text}
	}
	return r.oracle.checkSchema(ctx, url)
}
