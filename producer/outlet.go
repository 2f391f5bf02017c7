package producer

// Where parts leave the stream's goroutine: each gets what its mark must say, and goes
// to the publisher. It touches Kafka only to store the schema of an altered table, and the
// source to sample its sequences.

import (
	"context"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/backfill"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// progressEvery is how often the state is repeated while backfills are open, which
// bounds the marks that a new producer must read.
const progressEvery = time.Minute

type outlet struct {
	session *session
	rules   *backfill.Backfills

	last       wire.Commit  // the last transaction that had changes
	to         unbottle.LSN // where the newest part ended
	advancedAt time.Time    // when the last part was sent that was not a chunk
	statedAt   time.Time
	sequences  sampler
}

// advance queues a part after which every commit before to has been handled.
func (o *outlet) advance(ctx context.Context, part *batch.Part, to unbottle.LSN) error {
	return o.advanceOver(ctx, part, to, nil)
}

// advanceOver is advance for a commit, which may have had DDL.
func (o *outlet) advanceOver(ctx context.Context, part *batch.Part, to unbottle.LSN, migration *wire.Migration) (err error) {
	s := o.session
	o.advancedAt = time.Now()
	o.repeatStateIfDue()
	s.tables.Audit(max(to, o.to))
	part.Alone = part.Alone || migration != nil
	s.tables.End(part, max(to, o.to), o.last)
	part.End.Migration = migration
	switch {
	case !s.tables.Told():
	case part.IsCommit() && (part.Backlog || o.advancedAt.Before(o.sequences.notBefore)):
		o.sequences.owed = true
	default:
		if part.End.Sequences, err = o.sequences.sample(ctx, s); err != nil {
			return err
		}
	}
	return o.send(ctx, part)
}

// repeatStateIfDue also lets the marks before the state be trimmed.
func (o *outlet) repeatStateIfDue() {
	s, age := o.session, o.advancedAt.Sub(o.statedAt)
	if s.tables.Busy() && age > progressEvery || s.cfg.Retention > 0 && age > min(s.cfg.Retention/4, time.Hour) {
		s.tables.RepeatState()
	}
}

// send queues a part that has its End.
func (o *outlet) send(ctx context.Context, part *batch.Part) error {
	if err := o.complete(ctx, part); err != nil {
		return err
	}
	return o.session.publisher.Send(ctx, part)
}

// drain returns a mark that covers every commit before to, once it counts.
func (o *outlet) drain(ctx context.Context, to unbottle.LSN) (*wire.Mark, error) {
	part := &batch.Part{}
	o.session.tables.End(part, max(to, o.to), o.last)
	if err := o.complete(ctx, part); err != nil {
		return nil, err
	}
	return o.session.sendAndWait(ctx, part)
}

// complete adds how far the slot may forget, and the schemas of the tables whose
// columns have changed, since a quiet table has no record to name them.
func (o *outlet) complete(ctx context.Context, part *batch.Part) error {
	o.to = part.End.To
	part.End.Confirm = o.rules.Unconfirmed(o.to)
	if part.End.State != nil {
		o.statedAt = time.Now()
	}
	if part.End.Kind == wire.KindChunk { // which consumers pass over
		return nil
	}
	for _, altered := range o.session.tables.TakeAltered() {
		encoder, err := o.session.storeSchemas(ctx, altered)
		if err != nil {
			return err
		}
		part.End.Altered = append(part.End.Altered, wire.AlteredTable{Table: altered.Table.Table, Prefix: encoder.ValuePrefix})
	}
	return nil
}
