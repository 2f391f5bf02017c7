package consumer

import (
	"bytes"
	"errors"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/reorder"
	"github.com/unbottle/unbottle/internal/watermark"
)

// readAhead is how much is buffered beyond the oldest mark. Reassembly is twice as
// fast while the buffer fits the processor's cache.
const readAhead = 256 << 10

// absorb waits for the fetch, and buffers what it holds of the oldest mark. The
// rest stays compressed until its turn, or is fetched again with what is lacking.
func (s *stream) absorb(oldest *wire.Mark) error {
	f := s.fetch
	f.wait()
	s.fetch = nil
	err, left := f.err, false
	if err == nil {
		err = eachPiece(f.answers, s.tracker, func(p piece) (bool, error) {
			if memory, spilled := s.buffer.Size(); p.Mark != oldest && memory+spilled >= readAhead {
				left = true
				return false, nil
			}
			return true, s.hold(p)
		})
	}
	if _, complete := s.oldest(); err == nil && left && complete {
		s.fetch = f
	}
	s.publishSize()
	return s.postpone(s.sources.explain(err), oldest)
}

// hold checks a piece of a stream mark and buffers the subscribed records.
func (s *stream) hold(p piece) error {
	records, whole, err := s.unpacked.of(p)
	if err != nil {
		return err
	}
	// The budget counts only what is kept, so where much may be dropped, what is
	// kept must not pin the rest of its batch.
	owned := s.subscription.shard.owns(p.Partition.Number)
	pin := whole && owned && (s.subscription.tables == nil || p.Partition.Topic != wire.SingleTopic(s.config.Namespace))
	resumed := p.Mark == s.start.mark
	read := 0
	for i := range records {
		raw := &records[i]
		record, err := p.parse(raw)
		if err != nil {
			return err
		}
		from, err := s.sources.find(s.ctx, p.Partition, raw.Offset, record.Prefix)
		if err != nil {
			return err
		}
		size := len(raw.Key) + len(raw.Value)
		read += size
		if !from.subscribed || resumed && record.Stamp.CommitLSN < s.start.lsn {
			continue
		}
		if !owned {
			decoded, err := from.decode(raw.Offset, record.Body)
			if err != nil {
				return err
			}
			if decoded.Op != rowcodec.Truncate {
				continue
			}
		}
		kept := reorder.Record{Seq: record.Stamp.Seq, Origin: from.index, Offset: raw.Offset, Body: record.Body}
		if !pin {
			kept.Body = bytes.Clone(kept.Body)
		}
		if err := s.buffer.Add(&record.Stamp, from.name, kept, size); err != nil {
			return err
		}
	}
	s.progress.bytes.Add(int64(read))
	s.progress.locked(func() { s.tracker.Advance(p.Partition, p.Last) })
	return nil
}

// postpone keeps a loss in a later mark from stopping the sound ones before it,
// so that where a stream ends does not depend on how far it had read ahead.
func (s *stream) postpone(err error, oldest *wire.Mark) error {
	lost, ok := errors.AsType[*unbottle.DataLossError](err)
	if !ok {
		return err
	}
	next, ok := s.tracker.Next(watermark.Partition{Topic: lost.Topic, Number: lost.Partition})
	if !ok {
		return err
	}
	lost.Offset = max(lost.Offset, next.First) // a missing topic's error has none
	if next.Mark == oldest {
		return err
	}
	s.progress.locked(func() { s.tracker.Cut(next.Mark) })
	s.barrier, s.ending = nil, err
	return nil
}
