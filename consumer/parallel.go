package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/describe"
	"github.com/unbottle/unbottle/consumer/internal/schedule"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	defaultWorkers = 8
	firstPause     = 50 * time.Millisecond
	longestPause   = 10 * time.Second
)

// ParallelOptions says how [Consumer.Parallel] runs its handler. No field is required.
type ParallelOptions struct {
	// Workers is how many calls of the handler may run at once. The default is 8.
	Workers int

	// Keys names what an event belongs to besides its own row, such as "order 17" for an order
	// and for each of its items. Transactions that share such a key run in commit order too.
	// A message that is given no key runs in order with the other such messages of its prefix.
	//
	// An old row has only its table's key, so list a table in Config.RequireOldRows to read
	// other columns of it. Keys is called one event at a time, and not for a transaction that
	// runs alone. An error fails the transaction, with no call of the handler and no retry.
	Keys func(event unbottle.Event) ([]string, error)

	// Retries is how often a transaction is tried again after the handler has returned an
	// error. The default is never. The pauses double from about 50 ms to about 10 s.
	Retries int

	// SetAside is given a transaction whose last try has failed, with that error. If it stores
	// the transaction somewhere and returns nil, that counts as handled, and later ones go on,
	// even those that share a key with it. If it fails or is nil, Parallel stops. It may be
	// called by several workers at once, and is never given a snapshot, a removal or a schema
	// change, since all that follows depends on those.
	SetAside func(ctx context.Context, txn *unbottle.Transaction, cause error) error
}

// Parallel calls handler for each transaction that Transactions would yield, several at once.
//
// Transactions that change the same row, or the same table without a key, or that share one of
// options.Keys, run one after another in commit order. These run alone, after all earlier ones
// and before any later one: snapshots, truncations, removals, schema changes, the first
// transaction after a table's columns or the stale tables have changed, and any that takes more
// than an eighth of Config.MemoryBytes. Those that wait take that budget once more.
//
// A transaction is handled once handler returns nil, and its changes can be read until then.
// Position, Wait and a group pass only what is handled with all before it. So a restart skips
// nothing, but repeats what was handled ahead of the position. Save c.Position(), never a
// transaction's own.
//
// Parallel always returns an error, and only once no handler runs. When ctx ends, or a member
// stops being its group's active one, the handlers' context ends. When a transaction fails for
// good or a handler panics, the earlier ones are finished and the later ones cancelled. Calling
// Parallel again goes on from the position.
func (c *Consumer) Parallel(ctx context.Context, options ParallelOptions, handler func(ctx context.Context, txn *unbottle.Transaction) error) error {
	switch {
	case handler == nil:
		return errors.New("the handler is nil: give Parallel a function to call")
	case options.Workers < 0 || options.Retries < 0:
		return fmt.Errorf("ParallelOptions.Workers is %d and Retries is %d: neither may be negative", options.Workers, options.Retries)
	}
	options.Workers = cmp.Or(options.Workers, defaultWorkers)
	var from unbottle.Position
	if c.config.Group == "" {
		from = c.Position()
	}
	return c.run(ctx, from, recipient{parallel: &parallel{options, handler, c.config.Logger}})
}

// parallel is the caller's side of Parallel.
type parallel struct {
	ParallelOptions
	handler func(context.Context, *unbottle.Transaction) error
	log     *slog.Logger
}

// handle tries a transaction until it is handled or set aside. Neither helps once *unreadable is set.
func (p *parallel) handle(ctx context.Context, txn *unbottle.Transaction, unreadable *error) error {
	for tries, pause := 0, firstPause; ; tries, pause = tries+1, min(2*pause, longestPause) {
		err := p.handler(ctx, txn)
		switch {
		case err == nil, *unreadable != nil, ctx.Err() != nil:
			return err
		case tries == p.Retries:
			return p.giveUp(ctx, txn, err)
		}
		p.log.Warn("the handler failed; trying again", "lsn", txn.LSN, "error", err)
		if err := retry.Sleep(ctx, retry.Jitter(pause)); err != nil {
			return err
		}
	}
}

func (p *parallel) giveUp(ctx context.Context, txn *unbottle.Transaction, cause error) error {
	if p.SetAside == nil || schedule.Structural(txn) {
		return cause
	}
	if err := p.SetAside(ctx, txn, cause); err != nil {
		return fmt.Errorf("%w; and it could not be set aside: %w", cause, err)
	}
	p.log.Warn("set a transaction aside", "lsn", txn.LSN, "xid", txn.XID, "error", cause)
	return nil
}

// guarded calls the caller's code, and passes on how that ended, even if it was by a panic or runtime.Goexit.
func guarded(call func() error, ended func(error)) {
	err := errors.New("the handler ended its goroutine")
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
		}
		ended(err)
	}()
	err = call()
}

// handlerError is a transaction's failure under Parallel. No snapshot cures it, whatever it wraps.
type handlerError struct {
	txn *unbottle.Transaction
	err error
}

func (e handlerError) Error() string {
	return "handle " + describe.Transaction(e.txn) + ": " + e.err.Error()
}

func (e handlerError) Unwrap() error { return e.err }
