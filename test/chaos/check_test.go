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
	// digests has the sum of each table's rows' hashes, as digestQuery computes it.
	digests map[string]int64
}

// sighting is one read of the whole target.
type sighting struct {
	digest int64
	at     time.Time
}

func (w *world) digestQuery() string {
	var selects []string
	for _, table := range slices.Concat(tables, w.guests) {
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
	return &state{rows: map[string]map[string]string{}, digests: map[string]int64{}}
}

func (s *state) digest(of []string) (sum int64) {
	for _, table := range of {
		sum += s.digests[table]
	}
	return sum
}

// set deletes the row if given "".
func (s *state) set(table, key, row string) {
	if s.rows[table] == nil {
		s.rows[table] = map[string]string{}
	}
	s.digests[table] += hashRow(table, row) - hashRow(table, s.rows[table][key])
	if s.rows[table][key] = row; row == "" {
		delete(s.rows[table], key)
	}
}

// copyKey tells equal rows of the keyless table apart. With 0 it names the next copy
// of a row, and with -1 the last.
func (s *state) copyKey(row string, offset int) string {
	count := 0
	for s.rows[keyless][fmt.Sprint(row, "#", count)] != "" {
		count++
	}
	return fmt.Sprint(row, "#", count+offset)
}

// write keeps the values at a row's end that the change does not carry.
func (s *state) write(c change) {
	if c.table == keyless {
		s.set(keyless, s.copyKey(c.oldKey, -1), "")
		s.set(keyless, s.copyKey(c.row, 0), c.row)
		return
	}
	if was, carried := strings.Split(s.rows[c.table][c.oldKey], ","), strings.Count(c.row, ",")+1; c.op == "update" && carried < len(was) {
		c.row += "," + joinRow(was[carried:])
	}
	s.set(c.table, c.oldKey, "")
	s.set(c.table, keyOf(c.row), c.row)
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
			s.write(c)
		}
	}
}

var errUnfinished = errors.New("were never delivered")

// checkOutput requires a snapshot of everything and then exactly the rest of the
// history, with any later snapshot showing its tables as they were at its place. A
// table that joins has no part in anything before its snapshot.
func checkOutput(history []commit, output []delivered) error {
	if len(output) == 0 || slices.ContainsFunc(tables, func(table string) bool { return !slices.Contains(output[0].replaces, table) }) {
		return fmt.Errorf("the output does not start with a snapshot of all %d tables", len(tables))
	}
	source, joined := newState(), map[string]bool{}
	owed := func(c commit) []change {
		return slices.DeleteFunc(slices.Clone(c.changes), func(c change) bool { return c.op == opPromote || !joined[c.table] })
	}
	for _, got := range output {
		for ; len(history) > 0 && history[0].end <= got.lsn && len(owed(history[0])) == 0; history = history[1:] {
			source.apply(history[0].changes)
		}
		if got.xid == 0 {
			if len(history) > 0 && history[0].end <= got.lsn {
				return fmt.Errorf("the snapshot at %s was delivered before transaction %d", got.lsn, history[0].xid)
			}
			if err := checkSnapshot(source, got); err != nil {
				return err
			}
			for _, table := range got.replaces {
				joined[table] = true
			}
			continue
		}
		if len(history) == 0 {
			return fmt.Errorf("transaction %d at %s was delivered after the history's last", got.xid, got.lsn)
		}
		next, want := history[0], owed(history[0])
		if got.xid != next.xid {
			return fmt.Errorf("transaction %d at %s was delivered where the history has %d, ending at %s", got.xid, got.lsn, next.xid, next.end)
		}
		if !slices.Equal(got.changes, want) {
			return fmt.Errorf("transaction %d has other changes than in the history:\n got %d: %.40v\nwant %d: %.40v",
				got.xid, len(got.changes), got.changes[:min(len(got.changes), 20)], len(want), want[:min(len(want), 20)])
		}
		source.apply(next.changes)
		history = history[1:]
	}
	if len(history) > 0 {
		return fmt.Errorf("%d transactions from %d on %w", len(history), history[0].xid, errUnfinished)
	}
	return nil
}

// checkSnapshot requires each row of its tables once, and nothing else.
func checkSnapshot(source *state, got delivered) error {
	copied, rows := newState(), 0
	copied.apply(got.changes)
	for _, table := range got.replaces {
		if rows += len(source.rows[table]); !maps.Equal(copied.rows[table], source.rows[table]) {
			return fmt.Errorf("the snapshot at %s does not show %s as the commits before it left it: it has %d rows for %d",
				got.lsn, table, len(copied.rows[table]), len(source.rows[table]))
		}
	}
	inserts := slices.DeleteFunc(slices.Clone(got.changes), func(c change) bool { return c.op == "truncate" })
	if len(inserts) != rows {
		return fmt.Errorf("the snapshot at %s has %d changes for %d rows", got.lsn, len(inserts), rows)
	}
	return nil
}

// checkSightings requires each to be a state that the source had, and the last to
// be its last. A guest is empty up to its first snapshot in the output.
func checkSightings(history []commit, output []delivered, seen []sighting) error {
	source, had, joined := newState(), map[int64]bool{0: true}, slices.Clone(tables)
	snapshots := slices.DeleteFunc(slices.Clone(output), func(d delivered) bool { return d.xid != 0 })
	for _, c := range history {
		for ; len(snapshots) > 0 && snapshots[0].lsn < c.end; snapshots = snapshots[1:] {
			joined = slices.Compact(slices.Sorted(slices.Values(append(joined, snapshots[0].replaces...))))
			had[source.digest(joined)] = true
		}
		source.apply(c.changes)
		had[source.digest(joined)] = true
	}
	for _, s := range seen {
		if !had[s.digest] {
			return fmt.Errorf("at %s the target was in a state that the source never had", s.at.Format("15:04:05.000"))
		}
	}
	if seen[len(seen)-1].digest != source.digest(joined) {
		return errors.New("the target does not end equal to the source")
	}
	return nil
}

// check lets the pipeline catch up, and holds it to the promise.
func (w *world) check(seen ...sighting) {
	w.t.Helper()
	w.catchUp()
	history := w.history()
	require.NoError(w.t, w.checkOutput(history, w.output.read()))
	require.NoError(w.t, checkSightings(history, w.output.read(), append(seen, w.sight())))
	if w.ddl {
		w.checkSchema()
	}
	if left, err := os.ReadDir(w.spillDir); err != nil || len(left) > 0 {
		w.t.Fatalf("spill files are left: %v %v", left, err)
	}
}

func (w *world) sight() sighting {
	w.t.Helper()
	if w.ddl && w.target.Query(w.t, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0" {
		return sighting{0, time.Now()}
	}
	digest, err := strconv.ParseInt(w.target.Query(w.t, w.digestQuery()), 10, 64)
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
		"row twice":       {{lsn: 10, replaces: tables, changes: slices.Repeat(snapshot.changes, 2)}, second, third},
		"early replace":   {snapshot, {lsn: 20, replaces: []string{"files"}}, second, third},
		"belated replace": {snapshot, second, snapshot, third},
	} {
		if checkOutput(history, output) == nil {
			t.Errorf("output that is %s passed", wrong)
		}
	}

	after := func(changes ...[]change) sighting {
		s := newState()
		s.apply(slices.Concat(changes...))
		return sighting{digest: s.digest(tables)}
	}
	last := after(snapshot.changes, second.changes, third.changes)
	require.NoError(t, checkSightings(history, nil, []sighting{after(), after(snapshot.changes), last}))
	if checkSightings(history, nil, []sighting{after(snapshot.changes, second.changes[:1]), last}) == nil {
		t.Error("a torn read passed")
	}
	if checkSightings(history, nil, []sighting{after(snapshot.changes)}) == nil {
		t.Error("a target that stayed behind passed")
	}
}

func TestTheCheckerNoticesAWrongBackfill(t *testing.T) {
	file, tally := change{"files", "insert", "", "1,0,pad,blob"}, change{keyless, "insert", "", "1,0,x"}
	moved, arrived := change{"files", "update", "1", "-1,0,pad"}, change{"guest1", "insert", "", "1,0,pad,blob"}
	history := []commit{{1, 10, []change{file, tally, tally}}, {2, 20, []change{moved, arrived}}, {3, 30, []change{{"guest1", "delete", "1", ""}}}}
	output := func(second []change, rows ...change) []delivered {
		return []delivered{
			{lsn: 10, replaces: tables, changes: history[0].changes}, {xid: 2, changes: second},
			{lsn: 20, replaces: []string{"files", keyless, "guest1"}, changes: rows}, {xid: 3, changes: history[2].changes},
		}
	}
	file.row = "-1,0,pad,blob"
	right := output([]change{moved}, file, tally, tally, arrived)
	require.NoError(t, checkOutput(history, right))
	for wrong, output := range map[string][]delivered{
		"a lost large value":      output([]change{moved}, change{"files", "insert", "", moved.row}, tally, tally, arrived),
		"an equal row too few":    output([]change{moved}, file, tally, arrived),
		"an equal row too many":   output([]change{moved}, file, tally, tally, tally, arrived),
		"a guest without its row": output([]change{moved}, file, tally, tally),
		"a guest's early change":  output([]change{moved, arrived}, file, tally, tally, arrived),
	} {
		if checkOutput(history, output) == nil {
			t.Errorf("output with %s passed", wrong)
		}
	}

	sight := func(rows ...change) sighting {
		s := newState()
		s.apply(rows)
		return sighting{digest: s.digest(append([]string{"guest1"}, tables...))}
	}
	last := sight(file, tally, tally)
	require.NoError(t, checkSightings(history, right, []sighting{sight(file, tally, tally, arrived), last}))
	if checkSightings(history, right, []sighting{sight(history[0].changes[0], tally, tally, arrived), last}) == nil {
		t.Error("a guest that was ahead of the other tables passed")
	}
}
