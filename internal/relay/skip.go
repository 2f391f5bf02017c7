package relay

// Going on from a later snapshot where a format cannot go on.

import (
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
)

// ErrNeedsSnapshot ends the error of a Format that a later snapshot would get past.
var ErrNeedsSnapshot = errors.New("run `unbottle snapshot`, and start the relay with --resnapshot")

// skip asks the next term to begin with the newest snapshot, if the checkpoint is still at from.
type skip struct {
	from, past unbottle.Position
	cause      error
}

// startAt returns where a term begins, and the skip that it makes, if any.
func (r *Relay) startAt(from unbottle.Position) (unbottle.Position, *skip) {
	if r.skip == nil || r.skip.from != from {
		return from, nil
	}
	return unbottle.Position{}, r.skip
}

// stopAt returns what ends a term that cannot get to the position next.
func (r *Relay) stopAt(from, next unbottle.Position, err error) error {
	if !r.config.Reconciles {
		return err
	}
	if change, is := errors.AsType[*unbottle.SchemaChangeError](err); is { // the consumer has looked for a snapshot
		return retry.Permanentf("the commit at %s has a schema change to table %s (%s) whose rows are not in the stream: %w; "+
			"`produce --on-rewrite copy` sends such rows from then on", change.LSN, change.Table, change.Kind, ErrNeedsSnapshot)
	}
	if errors.Is(err, unbottle.ErrPositionMismatch) {
		err = fmt.Errorf("%w; for a relay, %w", err, ErrNeedsSnapshot)
	}
	if !r.config.Consumer.Resnapshot || !errors.Is(err, ErrNeedsSnapshot) {
		return err
	}
	r.skip = &skip{from, next, err}
	return retry.Againf("looking for a later snapshot, since %s", err.Error())
}

// Published implements [Output].
func (o *output) Published(ctx context.Context) (map[unbottle.TableName]bool, error) {
	marks := marklog.New(o.client, wire.MarksTopic(o.relay.config.Consumer.Namespace))
	mark, err := marks.At(ctx, position.Reveal(position.Opaque(o.txn.Position)).Mark)
	if err != nil {
		return nil, err
	}
	state, err := marks.State(ctx, mark)
	if err != nil {
		return nil, err
	}
	published := map[unbottle.TableName]bool{}
	for _, table := range state.WithTopics() {
		published[table.Table] = true
	}
	return published, nil
}
