package producer

import (
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/startup"
	"github.com/unbottle/unbottle/producer/internal/topics"
)

// ErrCannotResume means that the stream cannot go on from what was published
// without skipping commits: the slot or the marks were lost, or the source has
// another past. [Config.Reseed] is the remedy.
var ErrCannotResume = startup.ErrCannotResume

// Producer publishes one database under one namespace.
type Producer struct {
	cfg    Config
	policy pgcatalog.Policy
	hiding hidden.Rules
	framer *topics.Framer
	meter  meter
	// hasPublished is set once the marks have been this source's own.
	hasPublished bool
	bulkRest     pgsource.BulkRest
}

// New checks the configuration. It does not connect.
func New(cfg Config) (*Producer, error) {
	cfg = cfg.withDefaults()
	policy, policyErr := cfg.policy()
	hiding, hidingErr := cfg.hiding()
	framer, framerErr := topics.NewFramer(cfg.SchemaRegistry, cfg.SchemaRegistryTLS, cfg.Layout == LayoutSingle)
	registered, registryErr := regwriter.New(cfg.registry())
	if registryErr == nil {
		registered.Close()
	}
	if err := errors.Join(cfg.validate(), policyErr, hidingErr, framerErr, registryErr); err != nil {
		return nil, err
	}
	return &Producer{cfg: cfg, policy: policy, hiding: hiding, framer: framer}, nil
}

// Run publishes until ctx ends, and then returns its error. It waits while
// another producer has the namespace, and rides out lost connections, logging
// each. It returns early if a server cannot be reached in the first few seconds,
// or with an error that retrying cannot cure, which names the remedy.
//
// Do not call Run again before it has returned.
func (p *Producer) Run(ctx context.Context) error {
	defer p.meter.setPhase(PhaseStopped)
	defer p.framer.Close()
	return retry.Loop(ctx, p.cfg.Logger, "producing", func(connected func()) error {
		p.meter.setPhase(PhaseStarting)
		standby := func() {
			connected()
			p.meter.setPhase(PhaseStandby)
			p.cfg.Logger.Info("another producer has this namespace; standing by")
		}
		err := pgdial.WithLock(ctx, "source", p.cfg.Source, pgsource.ProducerLock(p.cfg.Namespace), standby, func(ctx context.Context) error {
			err := p.runSession(ctx, connected, nil)
			// That holds only under this lock: a standby may have reseeded by the next.
			if startup.CuredByReseeding(err) && p.cfg.Reseed {
				err = p.runSession(ctx, connected, err)
			}
			if startup.CuredByReseeding(err) && p.cfg.DDL {
				err = fmt.Errorf("%w. Keep Config.DDL as well, or DDL is no longer carried", err)
			}
			return err
		})
		if ctx.Err() == nil {
			p.meter.setPhase(PhaseStarting)
			p.meter.update(func(s *Stats) { s.Retries++ })
		}
		return err
	})
}

// runSession runs one epoch. broken is why the last could not resume, if it could not.
func (p *Producer) runSession(ctx context.Context, connected func(), broken error) error {
	s := &session{cfg: p.cfg, policy: p.policy, hiding: p.hiding, meter: &p.meter, bulkRest: &p.bulkRest, log: p.cfg.Logger}
	defer s.close()
	if err := s.connect(ctx, p.framer); err != nil {
		return err
	}
	if err := s.openEpoch(ctx, p.framer, startup.Found{Broken: broken, HasPublished: p.hasPublished}); err != nil {
		return err
	}
	connected()
	return s.run(ctx, func() { p.hasPublished = true })
}

// Stats returns the current figures. It may be called at any time, and never
// waits for a server.
func (p *Producer) Stats() Stats { return p.meter.read() }
