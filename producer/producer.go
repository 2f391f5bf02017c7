package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// ErrCannotResume means that the stream cannot go on from what was published
// without skipping commits: the slot or the marks were lost, or the source has
// another past. [Config.Reseed] is the remedy.
var ErrCannotResume = errors.New("the stream cannot resume")

func cannotResume(format string, args ...any) error {
	return retry.Permanentf("%w: %w. Run `unbottle produce --reseed` to copy the database again; "+
		"consumers then get a snapshot that replaces every table", ErrCannotResume, fmt.Errorf(format, args...))
}

// Producer publishes one database under one namespace.
type Producer struct {
	cfg    Config
	log    *slog.Logger
	policy pgcatalog.Policy
	framer *framer
	meter  meter

	// reseeding is set from a failure to resume until the new snapshot counts.
	reseeding bool
	// opened is set once an epoch has begun. From then on the namespace is not
	// taken back from another source, so two producers cannot fight over it.
	opened bool
}

// New checks the configuration. It does not connect.
func New(cfg Config) (*Producer, error) {
	cfg = cfg.withDefaults()
	policy, policyErr := cfg.policy()
	framer, framerErr := newFramer(cfg)
	registered, registryErr := regwriter.New(cfg.registry())
	if registryErr == nil {
		registered.Close()
	}
	if err := errors.Join(cfg.validate(), policyErr, framerErr, registryErr); err != nil {
		return nil, err
	}
	return &Producer{cfg: cfg, log: cfg.Logger, policy: policy, framer: framer}, nil
}

func (c Config) registry() registry.Config {
	return registry.Config{Address: c.Registry, ZooKeeper: c.ZooKeeper, Kafka: c.Kafka, Logger: c.Logger}
}

// Run publishes until ctx ends, and then returns its error. It waits while
// another producer has the namespace, and rides out lost connections, logging
// each. It returns early if a server cannot be reached in the first few seconds,
// or with an error that retrying cannot cure, which names the remedy.
//
// Do not call Run again before it has returned.
func (p *Producer) Run(ctx context.Context) error {
	defer p.meter.setPhase(PhaseStopped)
	defer p.framer.close()
	return retry.Loop(ctx, p.log, "producing", func(connected func()) error {
		p.meter.setPhase(PhaseStarting)
		standby := func() {
			connected()
			p.meter.setPhase(PhaseStandby)
			p.log.Info("another producer has this namespace; standing by")
		}
		err := pgdial.WithLock(ctx, "source", p.cfg.Source, pgsource.ProducerLock(p.cfg.Namespace), standby, func(ctx context.Context) error {
			err := p.runSession(ctx, connected)
			if errors.Is(err, ErrCannotResume) && p.cfg.Reseed && !p.reseeding {
				p.log.Warn("seeding the namespace again", "reason", err)
				p.reseeding = true
				err = p.runSession(ctx, connected)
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

// Stats returns the current figures. It may be called at any time, and never
// waits for a server.
func (p *Producer) Stats() Stats { return p.meter.read() }
