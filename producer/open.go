package producer

// Opening an epoch. It reads Kafka, the source and the registry, lets package
// startup decide, and only then writes: the control topics, the open mark and
// the registry.

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/publish"
	"github.com/unbottle/unbottle/producer/internal/requests"
	"github.com/unbottle/unbottle/producer/internal/startup"
	"github.com/unbottle/unbottle/producer/internal/tables"
	"github.com/unbottle/unbottle/producer/internal/topics"
)

// openEpoch fences earlier producers. known is what this process adds to what
// the servers hold.
func (s *session) openEpoch(ctx context.Context, framer *topics.Framer, known startup.Found) error {
	head, found, err := s.readNamespace(ctx, known)
	if err != nil {
		return err
	}
	source := wire.Source(s.server.Source)
	s.plan, err = startup.Decide(startup.Asked{
		Namespace: s.cfg.Namespace, Source: source, Publication: s.policy.Publication, OwnsPublication: s.policy.OwnsPublication,
		SingleTopic: s.cfg.Layout == LayoutSingle, DDL: s.cfg.DDL, MayReseed: s.cfg.Reseed,
		HashKeyID: s.hiding.KeyID(),
	}, found)
	if err != nil {
		return err
	}
	if s.plan.Action == startup.Reseed {
		s.log.Warn("reseeding the namespace", "reason", s.plan.Reason)
	}
	if err := s.checkReady(ctx, framer); err != nil {
		return err
	}
	hidden, err := s.recallHidden(ctx)
	if err != nil {
		return err
	}

	if err := s.topics.EnsureControl(ctx); err != nil {
		return err
	}
	state := *s.plan.State
	if s.requests, err = requests.Open(ctx, s.kafka, s.cfg.Namespace, state.NextRequest, head.Mark == nil); err != nil {
		return err
	}
	state.NextRequest = s.requests.Take().Next
	s.noteMessages(&state)
	writer, err := s.marks.Open(ctx, head, wire.NamespaceID(rand.Uint64()|1), &state)
	if err != nil {
		return err
	}
	s.open = writer.Last()
	s.log.Info("opened an epoch", "epoch", s.open.Epoch, "published", s.open.To)
	s.meter.opened(s.open)
	if err := s.announceEpoch(ctx); err != nil {
		return err
	}

	s.tables = tables.New(s.open, tables.Options{
		Selection: s.policy.Selection, Patterns: wire.Patterns{Tables: s.cfg.Tables, Exclude: s.cfg.Exclude},
		Role: s.server.Role, IgnoreRewrites: s.cfg.OnRewrite == RewriteWarn, DDL: s.cfg.DDL, CopyRewrites: s.cfg.OnRewrite == RewriteCopy,
		Hidden: hidden,
	})
	s.catalog = catalogwatch.New(s.source.Conn, s.server, s.policy, s.tables, s.log)
	if s.cfg.DDL {
		s.catalog.CheckTriggers = s.checkTriggers
	}
	s.publisher, err = publish.Dial(ctx, publish.Config{
		Brokers: s.cfg.Brokers, Kafka: s.cfg.Kafka, BatchLimit: s.topics.BatchLimit, Marks: writer, Log: s.log,
		OnWritten: s.meter.written, OnMarked: s.onMarked,
	})
	return err
}

// readNamespace returns the end of the marks, and the facts for a plan.
func (s *session) readNamespace(ctx context.Context, found startup.Found) (head marklog.Head, _ startup.Found, err error) {
	exists, err := s.kafka.Exists(ctx, wire.MarksTopic(s.cfg.Namespace))
	if exists {
		head, err = s.marks.Head(ctx)
	}
	if err == nil {
		err = s.marks.CheckWritable(ctx, head.Mark) // before any plan, which might be to reseed
	}
	if err == nil && head.Mark != nil {
		found.State, err = s.marks.StateWithProgress(ctx, head.Mark)
	}
	if errors.As(err, &found.Damage) {
		head.Mark = nil
		head.Start, head.End, err = s.kafka.Bounds(ctx, kafkaio.Partition{Topic: found.Damage.Topic})
	}
	if err != nil || found.State != nil {
		return head, found, err
	}
	found.MarksTrimmed = head.Start > 0
	if found.Slots, err = s.source.Slots(ctx, s.cfg.Namespace); err != nil {
		return head, found, err
	}
	found.HasSchemas, err = s.schemas.Any(ctx)
	return head, found, err
}

// checkReady finds what would stop the plan, before anything is made.
func (s *session) checkReady(ctx context.Context, framer *topics.Framer) error {
	resuming := s.plan.Action == startup.Resume
	if !resuming {
		if _, err := catalogwatch.PlanFirst(ctx, s.source.Conn, s.server, s.policy); err != nil {
			return err
		}
		if err := framer.Check(ctx); err != nil {
			return err
		}
	}
	if err := s.checkDDL(ctx); err != nil {
		return err
	}
	err := s.announcer.CheckOwner(ctx, wire.Source(s.server.Source), s.plan.Action == startup.Reseed)
	if resuming && err != nil && retry.Transient(err) {
		return nil // a stream that can simply go on does not wait for the registry
	}
	return err
}

// announceEpoch registers the epoch. If Kafka has lost the end of the marks, the
// registry remembers a higher one that no longer is, and must forget it.
func (s *session) announceEpoch(ctx context.Context) error {
	begin := func() error {
		return s.announcer.Begin(ctx, s.open, wire.Source(s.server.Source), s.plan.Action == startup.Reseed)
	}
	err := begin()
	if !errors.Is(err, regwriter.ErrSuperseded) {
		return err
	}
	if head, headErr := s.marks.Head(ctx); headErr != nil || head.Mark == nil || head.Mark.Epoch != s.open.Epoch {
		return errors.Join(err, headErr)
	}
	if err := s.announcer.Forget(ctx); err != nil {
		return err
	}
	return begin()
}
