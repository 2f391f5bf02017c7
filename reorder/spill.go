package reorder

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kway"
	"github.com/unbottle/unbottle/internal/spool"
)

const endOfSegment = -1

// spillFile is the part of a transaction that is on disk.
type spillFile struct {
	file     *spool.File
	segments []segment
}

// segment is a part of a spill file that is sorted by Seq. Each entry holds the
// Seq of the one after it, so a merge need not load a record, which may be
// large, before its turn.
type segment struct {
	seq      int64 // of the next entry
	from, to int64
	reader   *spool.Reader // nil until the first entry's turn
}

func createSpillFile(dir string) (*spillFile, error) {
	file, err := spool.Create(dir)
	if err != nil {
		return nil, err
	}
	return &spillFile{file: file}, nil
}

func (f *spillFile) size() int64 { return f.file.Size() }

func (f *spillFile) close() { f.file.Close() }

func (f *spillFile) appendSegment(sorted []Record) error {
	from := f.size()
	var entry []byte
	for i, record := range sorted {
		following := int64(endOfSegment)
		if i+1 < len(sorted) {
			following = sorted[i+1].Seq
		}
		entry = binary.AppendVarint(entry[:0], following)
		entry = binary.AppendVarint(entry, int64(record.Origin))
		entry = binary.AppendVarint(entry, record.Offset)
		entry = append(entry, record.Body...)
		if err := f.file.Append(entry); err != nil {
			return err
		}
	}
	f.segments = append(f.segments, segment{seq: sorted[0].Seq, from: from, to: f.size()})
	return nil
}

// merge yields the records of all segments by Seq.
func (f *spillFile) merge(lsn unbottle.LSN, yield func(Record, error) bool) {
	segments := slices.Clone(f.segments)
	firsts := make([]int64, len(segments))
	for i, s := range segments {
		firsts[i] = s.seq
	}
	merge := kway.New(firsts)
	previous := int64(-1)
	for i, ok := merge.Next(); ok; i, ok = merge.Next() {
		s := &segments[i]
		record, err := s.next(f.file)
		if err == nil && record.Seq == previous {
			err = repeated(lsn, record)
		}
		if !yield(record, err) || err != nil {
			return
		}
		previous = record.Seq
		if s.seq == endOfSegment {
			s.reader = nil // and with it its buffer
			merge.End()
		} else {
			merge.Advance(s.seq)
		}
	}
}

func (s *segment) next(file *spool.File) (Record, error) {
	if s.reader == nil {
		s.reader = file.Reader(s.from, s.to)
	}
	entry, err := s.reader.Next()
	if err != nil {
		return Record{}, err
	}
	var fields [3]int64
	for i := range fields {
		value, n := binary.Varint(entry)
		if n <= 0 {
			return Record{}, errors.New("read a spill file: an entry is damaged; check the disk")
		}
		fields[i], entry = value, entry[n:]
	}
	record := Record{Seq: s.seq, Origin: int32(fields[1]), Offset: fields[2], Body: entry}
	s.seq = fields[0]
	return record, nil
}
