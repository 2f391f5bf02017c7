package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

const (
	// slotPatience bounds the wait for the source's open transactions, for which the
	// sink is stalled.
	slotPatience = 10 * time.Second
	// producerGrace is long enough for a running producer to connect again.
	producerGrace = 2 * time.Second
)

var errNoSink = errors.New("no sink feeds the target")

// unaligned is why a target that is being fed cannot be read at the source's point.
type unaligned struct{ error }

func unalignedf(format string, args ...any) error { return unaligned{fmt.Errorf(format, args...)} }

// openAligned opens both sides at one point of the stream, or returns errNoSink or
// an unaligned error if they must be read as they are.
func (c *comparison) openAligned(ctx context.Context) error {
	sink, err := c.chooseSink(ctx)
	if err != nil {
		return err
	}
	source, err := pgsource.Connect(ctx, c.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := awaitProducer(ctx, source); err != nil {
		return err
	}

	c.Logger.Info("pausing the sink at one point of the stream", "sink", sink, "wait", c.Wait)
	bounded, cancel := context.WithTimeout(ctx, c.Wait)
	defer cancel()
	err = c.attempt(func() error { return c.hold(bounded, source, sink) })
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case bounded.Err() != nil:
		return unalignedf("sink %q did not catch up with the source in %s: see `unbottle status`, or raise --wait", sink, c.Wait)
	case errors.Is(err, sinkstate.ErrOvershot), errors.Is(err, sinkstate.ErrNotRunning):
		return unaligned{err}
	}
	return err
}

func (c *comparison) hold(ctx context.Context, source *pgsource.Source, sink string) error {
	var lsn unbottle.LSN
	pick := func() (unbottle.LSN, error) {
		snapshot, err := source.TakeSnapshot(ctx, slotPatience)
		if pgdial.Code(err) == "55P03" {
			return 0, unalignedf("a transaction on the source's server stayed open for over %s: try again once it has ended", slotPatience)
		} else if err != nil {
			return 0, unalignedf("that takes a temporary replication slot: %w", err)
		}
		lsn = snapshot.LSN
		return lsn, c.openSource(ctx, snapshot.Conn)
	}
	err := sinkstate.Hold(ctx, c.Target, sink, pick, func() error { return c.openTarget(ctx) })
	if err == nil {
		c.report.Sink, c.report.LSN = sink, lsn
	}
	return err
}

func (c *comparison) chooseSink(ctx context.Context) (string, error) {
	sinks, err := sinkstate.List(ctx, c.Target)
	if _, refused := errors.AsType[*pgconn.ConnectError](err); !refused && pgdial.Code(err) == "42501" {
		return "", unalignedf("%w; grant the target's role USAGE on the schema unbottle and SELECT on that table", err)
	} else if err != nil {
		return "", err
	}
	var names, running []string
	for _, sink := range sinks {
		if names = append(names, sink.Name); sink.Running {
			running = append(running, sink.Name)
		}
	}
	switch {
	case c.Sink != "" && !slices.Contains(names, c.Sink):
		return "", fmt.Errorf("the target has no sink %q: leave out --sink, or give one of %q%s", c.Sink, names, suggest.Near(c.Sink, names))
	case c.Sink != "":
		return c.Sink, nil
	case len(running) == 0:
		return "", errNoSink
	case len(running) > 1:
		return "", unalignedf("the target has several running sinks: give --sink with the one of %q that follows this source", running)
	}
	return running[0], nil
}

// awaitProducer spares the wait for a sink to which nothing will come.
func awaitProducer(ctx context.Context, source *pgsource.Source) error {
	for begun := time.Now(); time.Since(begun) < producerGrace; {
		var streaming bool
		err := source.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_replication_slots
			WHERE active AND NOT temporary AND database = current_database() AND starts_with(slot_name, 'unbottle_'))`).Scan(&streaming)
		if err != nil {
			return fmt.Errorf("list the source's replication slots: %w", err)
		}
		if streaming {
			return nil
		}
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return unalignedf("no producer is streaming from the source: start `unbottle produce`, or wait for its snapshot to end")
}
