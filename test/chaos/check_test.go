package chaos

import (
	"crypto/md5"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// state is the source's rows, rebuilt from its history.
type state struct {
	rows map[string]map[string]string // by table and key
	// digest is the sum of the rows' hashes, as digestQuery computes it.
	digest int64
}

// sighting is one read of the whole target.
type sighting struct {
	digest int64
	at     time.Time
}

func digestQuery() string {
	var selects []string
	for _, table := range tables {
		selects = append(selects, fmt.Sprintf("SELECT '%s' || rtrim(r::text, ',)') FROM %[1]s r", table))
	}
	return "SELECT coalesce(sum(('x' || left(md5(line), 10))::bit(40)::int8), 0)::int8 FROM (" +
		strings.Join(selects, " UNION ALL ") + ") AS lines (line)"
}

func hashRow(table, row string) int64 {
	if row == "" {
		return 0
	}
	sum := md5.Sum([]byte(table + "(" + row))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 24)
}

func newState() *state {
	s := &state{rows: map[string]map[string]string{}}
	for _, table := range tables {
		s.rows[table] = map[string]string{}
	}
	return s
}

// set deletes the row if given "".
func (s *state) set(table, key, row string) {
	s.digest += hashRow(table, row) - hashRow(table, s.rows[table][key])
	if s.rows[table][key] = row; row == "" {
		delete(s.rows[table], key)
	}
}

func (s *state) apply(changes []change) {
	for _, c := range changes {
		switch c.op {
		case "truncate":
			for key := range s.rows[c.table] {
				s.set(c.table, key, "")
			}
		case opPromote:
			for key, row := range s.rows[c.table] {
				values := strings.Split(row, ",")
				tier, _ := strconv.Atoi(values[2]) // a wrong one shows as a difference
				values[2] = strconv.Itoa(tier + 1)
				s.set(c.table, key, joinRow(values))
			}
		default:
			s.set(c.table, c.oldKey, "")
			s.set(c.table, keyOf(c.row), c.row)
		}
	}
}

// checkOutput requires a snapshot of everything and then exactly the rest of the
// history, with any later snapshot showing its tables as they were at its place.
func checkOutput(history []commit, output []delivered) error {
	if len(output) == 0 || len(output[0].replaces) != len(tables) {
		return fmt.Errorf("the output does not start with a snapshot of all %d tables", len(tables))
	}
	source := newState()
	for ; len(history) > 0 && history[0].end <= output[0].lsn; history = history[1:] {
		source.apply(history[0].changes)
	}
	for _, got := range output {
		for ; len(history) > 0 && history[0].end <= got.lsn && history[0].changes[0].op == opPromote; history = history[1:] {
			source.apply(history[0].changes)
		}
		if got.xid == 0 {
			copied := newState()
			copied.apply(got.changes)
			for _, table := range got.replaces {
				if !maps.Equal(copied.rows[table], source.rows[table]) {
					return fmt.Errorf("the snapshot at %s does not show %s as the commits before it left it", got.lsn, table)
				}
			}
			continue
		}
		if len(history) == 0 {
			return fmt.Errorf("transaction %d at %s was delivered after the history's last", got.xid, got.lsn)
		}
		next, want := history[0], history[0].changes
		if got.xid != next.xid {
			return fmt.Errorf("transaction %d at %s was delivered where the history has %d, ending at %s", got.xid, got.lsn, next.xid, next.end)
		}
		if !slices.Equal(got.changes, want) {
			return fmt.Errorf("transaction %d has other changes than in the history:\n got %d: %.40v\nwant %d: %.40v",
				got.xid, len(got.changes), got.changes[:min(len(got.changes), 20)], len(want), want[:min(len(want), 20)])
		}
		source.apply(want)
		history = history[1:]
	}
	if len(history) > 0 {
		return fmt.Errorf("%d transactions from %d on were never delivered", len(history), history[0].xid)
	}
	return nil
}

// checkSightings requires each to be a state that the source had, and the last to
// be its last.
func checkSightings(history []commit, seen []sighting) error {
	source, had := newState(), map[int64]bool{0: true}
	for _, c := range history {
		source.apply(c.changes)
		had[source.digest] = true
	}
	for _, s := range seen {
		if !had[s.digest] {
			return fmt.Errorf("at %s the target was in a state that the source never had", s.at.Format("15:04:05.000"))
		}
	}
	if seen[len(seen)-1].digest != source.digest {
		return errors.New("the target does not end equal to the source")
	}
	return nil
}

// check lets the pipeline catch up, and holds it to the promise.
func (w *world) check(seen ...sighting) {
	w.t.Helper()
	w.catchUp()
	history := w.history()
	require.NoError(w.t, checkOutput(history, w.output.read()))
	require.NoError(w.t, checkSightings(history, append(seen, w.sight())))
	if left, err := os.ReadDir(w.spillDir); err != nil || len(left) > 0 {
		w.t.Fatalf("spill files are left: %v %v", left, err)
	}
}

func (w *world) sight() sighting {
	w.t.Helper()
	digest, err := strconv.ParseInt(w.target.Query(w.t, digestQuery()), 10, 64)
	require.NoError(w.t, err)
	return sighting{digest, time.Now()}
}

func TestTheCheckerNoticesEachKindOfWrong(t *testing.T) {
	history := []commit{
		{1, 10, []change{{"accounts", "insert", "", "1,5,0"}, {"accounts", "insert", "", "2,5,0"}}},
		{2, 20, []change{{"accounts", "update", "1", "1,4,0"}, {"accounts", "update", "2", "2,6,0"}}},
		{3, 30, []change{{"accounts", "delete", "2", ""}}},
	}
	snapshot := delivered{lsn: 10, replaces: tables, changes: history[0].changes}
	second, third := delivered{xid: 2, changes: history[1].changes}, delivered{xid: 3, changes: history[2].changes}
	require.NoError(t, checkOutput(history, []delivered{snapshot, second, third}))
	for wrong, output := range map[string][]delivered{
		"lost":            {snapshot, third},
		"cut short":       {snapshot, second},
		"repeated":        {snapshot, second, third, third},
		"out of order":    {snapshot, third, second},
		"torn":            {snapshot, {xid: 2, changes: second.changes[:1]}, third},
		"shuffled":        {snapshot, {xid: 2, changes: []change{second.changes[1], second.changes[0]}}, third},
		"no snapshot":     {second, third},
		"thin snapshot":   {{lsn: 10, replaces: tables, changes: snapshot.changes[:1]}, second, third},
		"belated replace": {snapshot, second, snapshot, third},
	} {
		if checkOutput(history, output) == nil {
			t.Errorf("output that is %s passed", wrong)
		}
	}

	after := func(changes ...[]change) sighting {
		s := newState()
		s.apply(slices.Concat(changes...))
		return sighting{digest: s.digest}
	}
	last := after(snapshot.changes, second.changes, third.changes)
	require.NoError(t, checkSightings(history, []sighting{after(), after(snapshot.changes), last}))
	if checkSightings(history, []sighting{after(snapshot.changes, second.changes[:1]), last}) == nil {
		t.Error("a torn read passed")
	}
	if checkSightings(history, []sighting{after(snapshot.changes)}) == nil {
		t.Error("a target that stayed behind passed")
	}
}
