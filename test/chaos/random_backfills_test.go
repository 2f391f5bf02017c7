package chaos

// What keeps backfills open during the random run, and checks those that no running
// consumer reads.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
)

const (
	// stormCopyRate makes the files alone take two seconds.
	stormCopyRate  = "256KiB"
	faultsPerGuest = 40
)

func (s *storm) produceFlags() []string {
	flags := []string{"--copy-rate", stormCopyRate}
	if waiting := s.guests[s.newestGuest.Load():]; len(waiting) > 0 {
		flags = append(flags, "--exclude", strings.Join(waiting, ","))
	}
	return flags
}

// openBackfills begins some, unless their kind is under way: a new request would
// abandon those, and none might ever end.
func (s *storm) openBackfills() (occasion string) {
	restate := s.random.IntN(2) == 0
	repaired := []string{"files,tallies", "files,tallies,documents", "files,accounts,transfers,entries"}[s.random.IntN(3)]
	mark, state := s.head()
	switch guests := int(s.newestGuest.Load()); {
	case mark.Seeding:
		return "during the first snapshot"
	case guests < len(s.guests) && len(s.struckAt) >= guests*faultsPerGuest:
		s.admitGuest(guests + 1)
		return "while a table joins"
	case restate:
		if !state.Restating {
			s.request()
		}
		return "while all tables are restated"
	case len(state.Requested) == 0:
		s.request("--tables", repaired)
	}
	return "during a repair"
}

func (s *storm) request(args ...string) {
	var request *process
	s.awaitBackfill(func() { request = s.start("snapshot", args...) })
	request.kill()
}

// admitGuest restarts the producers with wider patterns. The last guest is emptied, so
// that a long run does not get slower.
func (s *storm) admitGuest(n int) {
	s.source.Query(s.t, addFiles(guest(n), 1, busyRows))
	if s.newestGuest.Store(int32(n)); n > 1 {
		s.commit("TRUNCATE " + guest(n-1))
	}
	killAll(func(s *storm) []*process { return s.producers[:] })(s, nil)()
	s.awaitBackfill(func() {})
}

// awaitBackfill waits a little for a producer to begin one because of cause.
func (s *storm) awaitBackfill(cause func()) {
	count := func() int { return strings.Count(s.producers[0].log()+s.producers[1].log(), logBegun) }
	before := count()
	cause()
	for begun := time.Now(); count() == before && time.Since(begun) < 10*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
}

// welcome stops a newcomer that has had its snapshot, and starts one if there is a new
// snapshot of all tables.
func (s *storm) welcome() {
	if s.newcomer != nil && len(s.newcomers[len(s.newcomers)-1].read()) > 0 {
		s.newcomer.kill()
		s.newcomer = nil
	}
	if mark, _ := s.head(); s.newcomer == nil && mark.BaseAt != s.baseAt {
		s.baseAt, s.newcomers = mark.BaseAt, append(s.newcomers, &transcript{t: s.t})
		s.newcomer = s.tailInto(s.newcomers[len(s.newcomers)-1])
	}
}

// checkNewcomers holds them to the promise as far as they got.
func (s *storm) checkNewcomers() {
	s.await("the last newcomer's snapshot", func() bool {
		s.welcome()
		return s.newcomer == nil
	})
	history := s.history()
	for _, output := range s.newcomers {
		if err := s.checkOutput(history, output.read()); !errors.Is(err, errUnfinished) {
			require.NoError(s.t, err, "a new consumer")
		}
	}
	for _, table := range s.guests[:s.newestGuest.Load()] {
		if !slices.ContainsFunc(s.output.lines, func(d delivered) bool { return slices.Contains(d.replaces, table) }) {
			s.t.Errorf("%s never joined", table)
		}
	}
}

// faultsDuringBackfills goes by the last state that was written before each fault.
func (s *storm) faultsDuringBackfills() (count int) {
	s.withMarks(func(ctx context.Context, marks *marklog.Log, head *wire.Mark) error {
		count = 0
		faults, open := s.struckAt, false
		for mark, err := range marks.Between(ctx, 0, head.At+1) {
			if err != nil {
				return err
			}
			for ; len(faults) > 0 && faults[0].Before(mark.Time); faults = faults[1:] {
				if open {
					count++
				}
			}
			if mark.State != nil {
				open = len(mark.State.Backfills) > 0
			}
		}
		return nil
	})
	return count
}
