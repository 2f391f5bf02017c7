package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/reorder"
	"github.com/unbottle/unbottle/internal/watermark"
)

// stream delivers from one origin on, in the goroutine of the caller's loop.
// Beside it, one goroutine follows the marks and another makes the next fetch.
type stream struct {
	*Consumer
	ctx     context.Context
	link    *link
	start   origin
	deliver func(*unbottle.Transaction) bool

	marks    *markFeed
	tracker  *watermark.Tracker
	buffer   *reorder.Buffer
	sources  *sources
	fetch    *fetch // in flight or unread, if any
	unpacked unpacked

	mark *wire.Mark // the last whose delivery has begun
	// barrier is a snapshot that waits for the marks before it. None after it is
	// admitted, since LSNs may start afresh there.
	barrier *wire.Mark
	// ending is the error that follows the admitted marks, which are sound.
	ending error
}

func newStream(c *Consumer, start origin, deliver func(*unbottle.Transaction) bool) *stream {
	s := &stream{Consumer: c, link: c.link.Load(), start: start, mark: start.mark, deliver: deliver}
	s.sources = newSources(c, s.link)
	s.buffer = reorder.New(reorder.Config{
		MemoryBytes: c.config.MemoryBytes, SpillDir: c.config.SpillDir,
		Tables: c.subscription.tables, Partial: c.subscription.shard.partial(),
	})
	return s
}

// run returns only with an error. from is the position that the caller holds.
func (s *stream) run(ctx context.Context, from unbottle.Position) error {
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(ctx)
	s.marks = s.followMarks(s.ctx, s.start.mark)
	defer func() {
		cancel()
		<-s.marks.done
		s.fetch.wait()
		s.buffer.Close()
		s.publishSize()
		s.progress.locked(func() { s.progress.tracker = nil })
	}()
	err := s.begin(from)
	for err == nil {
		err = s.step()
	}
	return err
}

func (s *stream) begin(from unbottle.Position) error {
	start := s.start
	if err := s.learnState(); err != nil {
		return err
	}
	s.progress.locked(func() { s.progress.began = start.mark })
	s.track(start.lsn)
	if !start.resumed {
		s.admit(start.mark)
		return nil
	}
	if start.mark.Kind == wire.KindStream && start.lsn < start.mark.To {
		s.admit(start.mark)
	}
	at := s.pointAt(start.mark, start.lsn)
	if at.position != from {
		return s.idle(at)
	}
	s.progress.moveTo(at)
	return nil
}

// learnState finds the topics that the subscribed tables had at the origin.
// Should that mark have been trimmed, those that Open found must do.
func (s *stream) learnState() error {
	if s.subscription.tables == nil {
		return nil
	}
	return s.persist(s.ctx, "reading the list of tables", func() error {
		state, err := s.link.log.State(s.ctx, s.start.mark)
		if err == nil {
			s.subscription.learn(state)
		} else if !errors.Is(err, unbottle.ErrPositionExpired) {
			return err
		}
		return nil
	})
}

// track starts the watermarks at an LSN.
func (s *stream) track(lsn unbottle.LSN) {
	s.tracker = watermark.New(lsn)
	s.progress.locked(func() { s.progress.tracker = s.tracker })
}

// step delivers the oldest mark, or else waits for what it lacks.
func (s *stream) step() error {
	s.admitMarks(false)
	if s.fetch == nil {
		s.fetch = s.startFetch(s.ctx, s.tracker, s.fetchBytes())
	}
	switch mark, complete := s.oldest(); {
	case complete:
		return s.deliverMark(mark)
	case mark != nil:
		return s.absorb(mark)
	case s.barrier != nil:
		mark, s.barrier = s.barrier, nil
		if err := s.deliverSnapshot(mark); err != nil {
			return err
		}
		s.track(mark.To)
	case s.ending != nil:
		return s.ending
	default:
		s.admitMarks(true)
	}
	return nil
}

func (s *stream) oldest() (mark *wire.Mark, complete bool) {
	s.progress.locked(func() { mark, complete = s.tracker.Oldest() }) // it trims what Status reads
	return mark, complete
}

// admitMarks takes the marks that have arrived, within a bound.
func (s *stream) admitMarks(wait bool) {
	const maxWeight = 20_000 // about 4 MB
	for s.barrier == nil && s.ending == nil && s.tracker.Weight() < maxWeight {
		var mark *wire.Mark
		if mark, s.ending = s.marks.next(wait); mark == nil {
			return
		}
		s.admit(mark)
		wait = false
	}
}

func (s *stream) admit(mark *wire.Mark) {
	if mark.State != nil {
		s.subscription.learn(mark.State)
		s.progress.locked(func() { s.progress.state = mark.State })
	}
	if mark.Kind == wire.KindSnapshot {
		s.barrier = mark
		return
	}
	runs := s.subscription.runs(mark)
	s.progress.locked(func() { s.tracker.Add(mark, runs) })
}

func (s *stream) deliverMark(mark *wire.Mark) error {
	s.mark = mark
	s.progress.locked(s.tracker.Pop)
	defer s.publishSize()
	reachedEnd := false
	for s.buffer.Holds(mark.To) {
		held, err := s.buffer.Release(mark.To)
		if err != nil {
			return s.sources.explain(err)
		}
		if s.tooEarly(time.UnixMicro(held.Time)) {
			held.Close()
			continue
		}
		next := held.LSN + 1
		if reachedEnd = !s.buffer.Holds(mark.To); reachedEnd {
			next = mark.To
		}
		if err := s.deliverTransaction(held, s.pointAt(mark, next)); err != nil {
			return err
		}
	}
	if reachedEnd {
		return nil
	}
	return s.idle(s.pointAt(mark, mark.To))
}

// tooEarly reports whether FromTime still skips something of this time.
func (s *stream) tooEarly(t time.Time) bool {
	if !t.Before(s.start.notBefore) {
		s.start.notBefore = time.Time{} // commit times can step back, and none may be skipped then
	}
	return !s.start.notBefore.IsZero()
}

func (s *stream) publishSize() {
	memory, spilled := s.buffer.Size()
	s.progress.buffered.Store(memory)
	s.progress.spilled.Store(spilled)
}
