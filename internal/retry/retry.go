// Package retry decides what an error is worth, and tries again, aloud. There are
// three kinds:
//
//   - A permanent error ends the work at once: see [Transient].
//   - An [Outage] is ridden out for ever.
//   - Any other is unknown. It gets a few tries, and then becomes permanent.
//
// So code that makes an error which is meant to pass must mark it with [Again].
package retry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

// StartupGrace is how long a dependency may be unreachable at the start before
// that is taken for a wrong address and not for an outage.
const StartupGrace = 5 * time.Second

const (
	firstDelay = 50 * time.Millisecond
	maxDelay   = 3 * time.Second
)

const (
	maxUnknownFailures = 5
	// unknownDelay spreads those over some seconds, in case they are a short outage.
	unknownDelay = time.Second
	// forgetAfter keeps failures that lie far apart from adding up.
	forgetAfter = time.Hour
)

// Tries counts the unknown errors of something that is retried. The zero value is
// ready to use.
type Tries struct {
	failures int
	last     time.Time
}

// Count returns err, made permanent if it is one unknown error too many. Outages
// in between do not start the count anew, but a success does.
func (t *Tries) Count(err error) error {
	if err == nil || time.Since(t.last) > forgetAfter {
		t.failures = 0
	}
	if err == nil || !Transient(err) || Outage(err) {
		return err
	}
	t.failures++
	t.last = time.Now()
	if t.failures < maxUnknownFailures {
		return err
	}
	return Permanentf("%w; gave up after %d tries, as this is not known to be an outage: "+
		"look in the servers' logs, start again, and report it if it stays", err, t.failures)
}

// Loop calls attempt until it succeeds, fails for good, or ctx ends, and logs
// each failure. Until some attempt has called connected, it gives up once
// StartupGrace has passed.
func Loop(ctx context.Context, log *slog.Logger, what string, attempt func(connected func()) error) error {
	var tries Tries
	var everConnected bool
	begun, delay := time.Now(), firstDelay
	for {
		started := time.Now()
		err := tries.Count(attempt(func() { everConnected = true }))
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !Transient(err), !everConnected && time.Since(begun) > StartupGrace:
			return err
		case !Outage(err):
			delay = max(delay, unknownDelay)
		case time.Since(started) > 2*maxDelay:
			delay = firstDelay
		}
		log.Warn(what+" failed; trying again", "error", err)
		if err := Sleep(ctx, Jitter(delay)); err != nil {
			return err
		}
		delay = min(2*delay, maxDelay)
	}
}

// Forever is Loop for a dependency that is known to exist.
func Forever(ctx context.Context, log *slog.Logger, what string, attempt func() error) error {
	return Loop(ctx, log, what, func(connected func()) error {
		connected()
		return attempt()
	})
}

// Jitter spreads a delay over [d/2, 3d/2), so that rivals fall out of step.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d) }

// Sleep waits for d, or returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
