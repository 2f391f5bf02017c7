package watermark

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// history makes a chain of marks whose runs lie between dead epochs' leftovers.
func history(random *rand.Rand, partitions []Partition) (marks []*wire.Mark) {
	ends, lsn := map[Partition]int64{}, unbottle.LSN(100)
	for at := range int64(1 + random.IntN(30)) {
		mark := &wire.Mark{At: at, From: lsn, To: lsn + unbottle.LSN(random.IntN(4)*10)}
		for range random.IntN(6) * min(1, int(mark.To-mark.From)) {
			p := partitions[random.IntN(len(partitions))]
			first, records := ends[p]+random.Int64N(3), 1+random.Int64N(5)
			ends[p] = first + records
			mark.Runs = append(mark.Runs, wire.Run{
				Topic: p.Topic, Partition: p.Number, First: first, Last: ends[p] - 1, Records: records, Bytes: records * random.Int64N(200),
			})
		}
		marks, lsn = append(marks, mark), mark.To
	}
	return marks
}

// twin keeps every unread offset in one list, and searches it for each answer.
type twin struct {
	start, known unbottle.LSN
	marks        []*wire.Mark
	unread       []twinRecord
}

type twinRecord struct {
	mark      *wire.Mark
	partition Partition
	offset    int64
}

func (w *twin) add(mark *wire.Mark) {
	w.marks, w.known = append(w.marks, mark), mark.To
	for _, run := range mark.Runs {
		for offset := run.First; offset <= run.Last; offset++ {
			w.unread = append(w.unread, twinRecord{mark, Partition{run.Topic, run.Partition}, offset})
		}
	}
}

func (w *twin) first(p Partition) (twinRecord, bool) {
	if i := slices.IndexFunc(w.unread, func(r twinRecord) bool { return r.partition == p }); i >= 0 {
		return w.unread[i], true
	}
	return twinRecord{}, false
}

func (w *twin) watermark(p Partition) unbottle.LSN {
	if r, ok := w.first(p); ok {
		return max(w.start, r.mark.From)
	}
	return w.known
}

func (w *twin) complete(mark *wire.Mark) bool {
	return !slices.ContainsFunc(w.unread, func(r twinRecord) bool { return r.mark == mark })
}

func compare(tracker *Tracker, w *twin, partitions []Partition, bytes int64) error {
	lowest := w.known
	for _, p := range partitions {
		lowest = min(lowest, w.watermark(p))
		if got, want := tracker.Watermark(p), w.watermark(p); got != want {
			return fmt.Errorf("the watermark of %v is %s, want %s", p, got, want)
		}
		got, ok := tracker.Next(p)
		if want, wantOK := w.first(p); ok != wantOK || got.Mark != want.mark || got.First != want.offset {
			return fmt.Errorf("next on %v is %+v, want %+v", p, got, want)
		}
	}
	frontier, holder, held := tracker.Frontier()
	if frontier != lowest || held != (len(w.unread) > 0) || held && holder != w.unread[0].partition {
		return fmt.Errorf("the frontier is %s, held by %v (%v), want %s", frontier, holder, held, lowest)
	}
	if mark, complete := tracker.Oldest(); len(w.marks) > 0 && (mark != w.marks[0] || complete != w.complete(mark)) ||
		len(w.marks) == 0 && (mark != nil || tracker.Weight() != 0) {
		return fmt.Errorf("the oldest mark is %+v (complete: %v)", mark, complete)
	}
	needs := tracker.Needs(bytes)
	if held != (len(needs) > 0) || held && needs[0].Partition != holder {
		return fmt.Errorf("the needs are %v while %v holds the frontier", needs, holder)
	}
	for _, need := range needs {
		if want, ok := w.first(need.Partition); !ok || need.Offset != want.offset || need.Bytes <= 0 || need.Bytes > bytes {
			return fmt.Errorf("%+v is needed, want %+v within %d bytes", need, want, bytes)
		}
		bytes -= need.Bytes
	}
	return nil
}

func TestAgainstNaiveTwin(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var partitions []Partition
		for i := range int32(1 + random.IntN(9)) {
			partitions = append(partitions, Partition{fmt.Sprint("topic", i%3), i / 3})
		}
		marks := history(random, partitions)
		marks = marks[random.IntN(len(marks)):] // restart in any mark, at any LSN
		start := marks[0].From + unbottle.LSN(random.IntN(int(marks[0].To-marks[0].From)+1))
		tracker, w := New(start), &twin{start: start, known: start}
		for step, frontier := 0, start; len(marks)+len(w.marks) > 0; step++ {
			switch p, action := partitions[random.IntN(len(partitions))], random.IntN(400); {
			case action < 60 && len(marks) > 0:
				tracker.Add(marks[0], marks[0].Runs)
				w.add(marks[0])
				marks = marks[1:]
			case action < 120 && len(w.marks) > 0 && w.complete(w.marks[0]):
				tracker.Pop()
				w.marks = w.marks[1:]
			case action == 120 && len(w.unread) > 0:
				lost := w.unread[random.IntN(len(w.unread))].mark
				tracker.Cut(lost)
				w.unread = slices.DeleteFunc(w.unread, func(r twinRecord) bool { return r.mark.At >= lost.At })
				w.marks, w.known, marks = w.marks[:slices.Index(w.marks, lost)], max(start, lost.From), nil
			default:
				if next, ok := tracker.Next(p); ok {
					last := next.First + random.Int64N(next.Last-next.First+1)
					tracker.Advance(p, last)
					w.unread = slices.DeleteFunc(w.unread, func(r twinRecord) bool { return r.partition == p && r.offset <= last })
				}
			}
			if err := compare(tracker, w, partitions, 1+random.Int64N(5000)); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
			previous := frontier
			if frontier, _, _ = tracker.Frontier(); frontier < previous {
				t.Fatalf("seed %d, step %d: the frontier went back from %s to %s", seed, step, previous, frontier)
			}
		}
	}
}
