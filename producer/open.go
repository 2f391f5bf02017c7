package producer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
)

func (s *session) checkServer(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	if s.server, err = pgcatalog.ReadServer(ctx, s.source.Conn); err != nil {
		return err
	}
	if s.server.Standby {
		return errors.New("the source is a standby: point at the primary, or list both and add target_session_attrs=primary")
	}
	return retry.Permanent(errors.Join(s.server.Problems()...))
}

// openEpoch checks that this source may publish the namespace, before making
// anything, and then fences earlier producers with an open mark.
func (s *session) openEpoch(ctx context.Context) (*marklog.Writer, error) {
	head, state, err := s.readNamespace(ctx)
	if err != nil {
		return nil, err
	}
	s.live = newLiveTables(state, s.policy.Selection)
	if s.mustSeed() {
		if _, err := s.planSeed(ctx); err != nil {
			return nil, err
		}
		if err := s.framer.check(ctx); err != nil {
			return nil, err
		}
	}
	// A stream that can simply go on does not wait for the registry.
	if err := s.registrar.checkOwner(ctx, s.server.Source, s.reseeding); err != nil && (s.mustSeed() || !retry.Transient(err)) {
		return nil, err
	}
	if err := s.topics.ensureControl(ctx); err != nil {
		return nil, err
	}
	if s.requests, err = newRequests(ctx, s.control, s.cfg.Namespace, state, head.Mark == nil); err != nil {
		return nil, err
	}
	s.live.state.NextRequest = state.NextRequest

	writer, err := s.marks.Open(ctx, head, wire.NamespaceID(rand.Uint64()|1), state)
	if err != nil {
		return nil, err
	}
	s.open, s.opened = writer.Last(), true
	s.live.markStale(s.open.Stale...)
	s.log.Info("opened an epoch", "epoch", s.open.Epoch, "published", s.open.To)
	s.meter.update(func(stats *Stats) { stats.Published = s.open.To })
	return writer, s.registerEpoch(ctx)
}

// registerEpoch announces the epoch. If Kafka has lost the end of the marks, the
// registry remembers a higher one that no longer is, and a reseeding forgets that.
func (s *session) registerEpoch(ctx context.Context) error {
	err := s.registrar.begin(ctx, s.open, s.server.Source, s.reseeding)
	if !errors.Is(err, regwriter.ErrSuperseded) {
		return err
	}
	if head, headErr := s.marks.Head(ctx); headErr != nil || head.Mark == nil || head.Mark.Epoch != s.open.Epoch {
		return errors.Join(err, headErr)
	}
	bounded, cancel := context.WithTimeout(ctx, retry.StartupGrace)
	defer cancel()
	if err := s.registrar.directory.Remove(bounded, s.cfg.Namespace); err != nil {
		return err
	}
	return s.registrar.begin(ctx, s.open, s.server.Source, s.reseeding)
}

// readNamespace returns the end of the chain and the state there, or a first state.
func (s *session) readNamespace(ctx context.Context) (head marklog.Head, state *wire.State, err error) {
	partitions, err := s.control.Partitions(ctx, wire.MarksTopic(s.cfg.Namespace))
	if err == nil && partitions > 0 {
		head, err = s.marks.Head(ctx)
	}
	if err == nil && head.Mark != nil {
		state, err = s.marks.State(ctx, head.Mark)
	}
	if loss, damaged := errors.AsType[*unbottle.DataLossError](err); damaged {
		if !s.reseeding {
			return head, nil, cannotResume("%s is damaged at offset %d: %s", loss.Topic, loss.Offset, loss.Reason)
		}
		head.Mark = nil
		head.Start, head.End, err = s.control.Bounds(ctx, kafkaio.Partition{Topic: loss.Topic})
	}
	switch {
	case err != nil:
		return head, nil, err
	case head.Mark != nil:
		return head, state, s.checkState(state)
	case !s.reseeding:
		err = s.checkUnused(ctx, head)
	}
	return head, &wire.State{
		Source: s.server.Source, Publication: s.policy.Publication, OwnsPublication: s.policy.OwnsPublication,
		SingleTopic: s.cfg.Layout == LayoutSingle,
	}, err
}

func (s *session) checkState(state *wire.State) error {
	was, is := state.Source, s.server.Source
	switch {
	case was != is && (was.Database != is.Database || s.opened && !s.reseeding):
		return retry.Permanentf("namespace %q belongs to database %q of system %s, and this is database %q of system %s: "+
			"choose another namespace, or free this one with `unbottle drop`",
			s.cfg.Namespace, was.Database, was.SystemID, is.Database, is.SystemID)
	case state.SingleTopic != (s.cfg.Layout == LayoutSingle):
		return retry.Permanentf("namespace %q was not made with layout %q, and a layout cannot change: "+
			"keep the other layout, or choose another namespace", s.cfg.Namespace, s.cfg.Layout)
	case s.reseeding:
		return nil
	case was != is:
		return cannotResume("namespace %q belongs to another database named %q (system %s, OID %d). If this one "+
			"(system %s, OID %d) is not its restored or upgraded successor, choose another namespace",
			s.cfg.Namespace, was.Database, was.SystemID, was.OID, is.SystemID, is.OID)
	case state.Slot != "" && state.Publication != s.policy.Publication:
		return cannotResume("the namespace follows publication %q, not %q", state.Publication, s.policy.Publication)
	}
	return nil
}

// checkUnused tells a first start from marks that were lost.
func (s *session) checkUnused(ctx context.Context, head marklog.Head) error {
	lost := func(trace string) error {
		return cannotResume("%s has no marks, but %s, so they were lost or this is another Kafka cluster",
			wire.MarksTopic(s.cfg.Namespace), trace)
	}
	if head.Start > 0 {
		return lost("it has had records")
	}
	if slots, err := s.source.Slots(ctx, s.cfg.Namespace); err != nil {
		return err
	} else if len(slots) > 0 {
		return lost("the source has the namespace's slot " + slots[0].Name)
	}
	// Every row is preceded by its schema.
	schemas := kafkaio.Partition{Topic: wire.SchemasTopic(s.cfg.Namespace)}
	if partitions, err := s.control.Partitions(ctx, schemas.Topic); err != nil || partitions == 0 {
		return err
	}
	_, end, err := s.control.Bounds(ctx, schemas)
	if err == nil && end > 0 {
		return lost(fmt.Sprintf("%s shows that rows were published", schemas.Topic))
	}
	return err
}
