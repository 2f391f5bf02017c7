package pgsink

// The steps of a pipeline that concern tables and not rows. Each needs the session
// to itself, so it waits for the write that is under way.

import (
	"context"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

// describeEvery is how often a busy mirror asks where its stream comes from.
const describeEvery = time.Second

func (p *pipeline) enrol(ctx context.Context) *stop {
	if !p.describedAt.IsZero() {
		return nil
	}
	p.stream = describeStream(ctx, p.origin)
	p.describedAt = time.Now()
	p.warnOfNoDDL(mirror.Stream{SchemaChanges: p.session.HasApplied()})
	return stopAt(nil, mirror.Outcome{}, p.target.Enrol(ctx, p.stream))
}

func (p *pipeline) bind(ctx context.Context, tables []*unbottle.Table, replacing bool) *stop {
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	if replacing { // a new table may be one that the source mirrors from the target
		if stopped := p.retrace(ctx); stopped != nil {
			return stopped
		}
	}
	outcome, err := p.target.Bind(ctx, p.latest, tables, replacing)
	return stopAt(p.latest, outcome, err)
}

func (p *pipeline) addColumns(ctx context.Context, tables []*unbottle.Table) *stop {
	if len(tables) == 0 || p.schema.session != nil {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	p.pending.midway = true // so that even idle progress is committed
	outcome, err := p.target.AddColumns(ctx, tables)
	return stopAt(p.latest, outcome, err)
}

// retrace tells the target if the stream's rows have begun to come another way.
func (p *pipeline) retrace(ctx context.Context) *stop {
	before := p.stream
	p.stream = describeStream(ctx, p.origin)
	p.describedAt = time.Now()
	p.warnOfNoDDL(before)
	if p.stream.SameOrigin(before) {
		return nil
	}
	if stopped := p.wait(); stopped != nil {
		return stopped
	}
	return stopAt(p.latest, mirror.Outcome{}, p.target.Trace(ctx, p.stream))
}

func (p *pipeline) retire(ctx context.Context, tables []unbottle.TableName) *stop {
	if len(tables) == 0 {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	if stopped := p.undefer(ctx, tables); stopped != nil {
		return stopped
	}
	outcome, err := p.target.Retire(ctx, tables)
	return stopAt(p.latest, outcome, err)
}

func (p *pipeline) noteJoining(ctx context.Context, txn *unbottle.Transaction) *stop {
	if !p.joining.Outdated(txn) {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	var err error
	p.joining, err = p.session.NoteJoining(ctx, txn)
	return stopAt(txn, mirror.Outcome{}, err)
}

// warnOfNoDDL does not stop the mirror, since a producer may be about to carry it. The
// snapshot with which it then does has the schema checked.
func (p *pipeline) warnOfNoDDL(before mirror.Stream) {
	if p.schema.session != nil && p.stream.Namespace != "" && before.SchemaChanges && !p.stream.SchemaChanges {
		p.log.Warn("the stream has no schema changes to follow: run the producer with producer.Config.DDL")
	}
}
