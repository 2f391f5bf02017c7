package producer

// Sampling the source's sequences, which the stream does not have. It touches only the source.

import (
	"context"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/sequences"
)

const (
	sampleEvery = time.Second
	// restPerSample keeps many sequences from taking over a twentieth of the stream's time.
	restPerSample = 20
)

type sampler struct {
	sent      map[unbottle.TableName]int64
	notBefore time.Time
	// owed is set if a commit has passed since the last sample.
	owed, warned bool
}

// repeat has the next sample send every value, since names may have changed hands.
func (p *sampler) repeat() { p.sent = nil }

// sample returns the values that have changed.
func (p *sampler) sample(ctx context.Context, s *session) ([]unbottle.Sequence, error) {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	begun := time.Now()
	used, unreadable, err := sequences.Sample(ctx, s.source.Conn)
	if unreadable > 0 && !p.warned {
		s.log.Warn("the values of some sequences are not carried, since the role may not read them", "sequences", unreadable,
			"sql", "GRANT pg_read_all_data TO "+pgdial.Quote(s.server.Role))
	}
	p.warned, p.owed, p.notBefore = unreadable > 0, false, begun.Add(max(sampleEvery, restPerSample*time.Since(begun)))
	if p.sent == nil {
		p.sent = map[unbottle.TableName]int64{}
	}
	return slices.DeleteFunc(used, func(now unbottle.Sequence) bool {
		was, known := p.sent[now.Name]
		p.sent[now.Name] = now.Value
		return known && was == now.Value
	}), err
}
