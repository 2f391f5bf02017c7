package wire

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

var (
	orders = unbottle.TableName{Schema: "public", Name: "orders"}
	items  = unbottle.TableName{Schema: "My Schema", Name: "Items"}
)

// chain returns a mark of each kind, in order.
func chain() []*Mark {
	written := time.Date(2024, 5, 17, 9, 41, 7, 283914000, time.UTC)
	empty := State{Source: Source{SystemID: "7369876543210987654", Database: "shop", OID: 16384}, Timeline: 1, Publication: "unbottle_shop"}
	live := empty
	live.Slot, live.OwnsPublication, live.Everything, live.SingleTopic, live.NextRequest = "unbottle_shop_0", true, true, true, 2
	live.Tables = []LiveTable{{
		Table: orders, Topic: "shop.all", Partitions: 4, FullIdentity: true,
		Storage: Storage{
			OID:        16390,
			Leaves:     map[uint32]StoredLeaf{16390: {File: 16401, Toast: 16393, Membership: "m"}},
			Columns:    map[int16]StoredColumn{1: {Name: "id", Type: 23}},
			Definition: "d", Attributes: 2, Key: []string{"id"},
		},
	}}
	const id = 0xfedcba9876543210
	return []*Mark{
		{Version: 1, Previous: None, Namespace: id, Kind: KindOpen, Time: written, BaseAt: None, State: &empty},
		{
			Version: 1, At: 1, Namespace: id, Kind: KindSnapshot, To: 0x1_00000010, Time: written, StateAt: 1, BaseAt: 1, State: &live,
			Runs: []Run{{Topic: "shop.all", Partition: 3, Last: 9, Records: 10, Bytes: 800}},
			Snapshot: &Snapshot{
				Tables:  []CopiedTable{{Table: orders, Topic: "shop.all", Prefix: SingleObjectPrefix(1), Rows: 10, Restated: true}},
				Removed: []unbottle.TableName{items},
			},
		},
		{
			Version: 1, At: 3, Previous: 1, Namespace: id, Kind: KindStream, From: 0x1_00000010, To: 0x1_00000900, Time: written,
			Last:    Commit{LSN: 0x1_000008D0, XID: 4_000_000_000, Time: 1_715_938_867_000_001},
			Runs:    []Run{{Topic: "shop.all", Partition: 3, First: 10, Last: 11, Records: 2, Bytes: 90, Truncates: true}},
			StateAt: 1, BaseAt: 1, Stale: []unbottle.TableName{orders},
		},
	}
}

// encoded returns the value of a mark's record.
func encoded(t testing.TB, m *Mark) []byte {
	t.Helper()
	_, value := record(t, m)
	return value
}

func record(t testing.TB, m *Mark) (key, value []byte) {
	t.Helper()
	key, value, err := m.Encode()
	require.NoError(t, err)
	return key, value
}

// reread stores a mark and parses it.
func reread(t testing.TB, m *Mark) (*Mark, error) {
	t.Helper()
	key, value := record(t, m)
	return ParseMark(key, value, m.At)
}

// checkJSONMark checks a mark against a golden file that has it all in JSON, and that
// it loses nothing in the current version.
func checkJSONMark(t *testing.T, file string, want *Mark) {
	t.Helper()
	text, err := json.Marshal(want)
	require.NoError(t, err)
	golden.Check(t, file, string(text))
	stored := []byte(golden.Read(t, file))
	want.Digest = crc32.ChecksumIEEE(stored)
	got, err := ParseMark(nil, stored, want.At)
	require.NoError(t, err, file)
	require.Equal(t, want, got, file)

	require.Equal(t, want.Version == 1, want.fitsVersion1(), "whether the first release may read %s", file)
	if want.Version == 1 {
		require.Equal(t, string(stored), string(encoded(t, want)), file)
	}
	want.Version = Version
	got, err = reread(t, want)
	require.NoError(t, err, file)
	want.Digest = got.Digest
	require.Equal(t, want, got, file)
}

func TestGoldenMarks(t *testing.T) {
	for _, want := range chain() {
		checkJSONMark(t, "v1/mark-"+string(want.Kind)+".json", want)
	}
}

func TestRecordsThatDoNotCount(t *testing.T) {
	open := encoded(t, chain()[0])
	for _, value := range []string{
		"", "hello", "null", "[]", "{}", `{"at":0}`, `{"version":1}`, `{"version":2,"at":5}`, `{"version":1,"at":"0"}`,
		`{"version":4,"at":1}`, `{"version":4,"at":00}`, `{"version":4,"at":0`, `{"version":4,"at":0}}`,
		string(open[:len(open)-1]), string(encoded(t, chain()[1])),
	} {
		if m, err := ParseMark(nil, []byte(value), 0); m != nil || err != nil {
			t.Errorf("%q gave %+v, %v", value, m, err)
		}
	}
}

func TestInconsistentMarks(t *testing.T) {
	for name, damage := range map[string]func(*Mark){
		"previous":               func(m *Mark) { m.Previous = m.At },
		"epoch":                  func(m *Mark) { m.Epoch = m.At + 1 },
		"state ahead":            func(m *Mark) { m.StateAt = m.At + 1 },
		"no state anywhere":      func(m *Mark) { m.StateAt = None },
		"base ahead":             func(m *Mark) { m.BaseAt = m.At + 1 },
		"backwards":              func(m *Mark) { m.To = m.From - 1 },
		"state missing":          func(m *Mark) { m.StateAt = m.At },
		"state unannounced":      func(m *Mark) { m.State = &State{} },
		"open without state":     func(m *Mark) { m.Kind = KindOpen },
		"stream with a snapshot": func(m *Mark) { m.Snapshot = &Snapshot{} },
		"partition":              func(m *Mark) { m.Runs[0].Partition = -1 },
		"records":                func(m *Mark) { m.Runs[0].Last = m.Runs[0].First - 2 },
		"empty run":              func(m *Mark) { m.Runs[0] = Run{First: 1} },
		"bytes":                  func(m *Mark) { m.Runs[0].Bytes = -1 },
	} {
		for _, version := range []int{1, Version} {
			m := chain()[2]
			m.Version = version
			damage(m)
			if _, err := reread(t, m); !errors.Is(err, ErrMalformed) {
				t.Errorf("%s in version %d: got %v", name, version, err)
			}
		}
	}
	miscounted := chain()[2]
	miscounted.Runs[0].Records++
	_, err := reread(t, miscounted)
	require.ErrorIs(t, err, ErrMalformed)
	for _, value := range []string{`{"version":1,"at":0,"kind":"open","to":"no LSN"}`, `{"version":1,"at":0,"previous":-1}`} {
		if _, err := ParseMark(nil, []byte(value), 0); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

func TestOversizedMarkIsNotWritten(t *testing.T) {
	m := chain()[0]
	m.State.Slot = strings.Repeat("x", MaxMarkBytes)
	if _, _, err := m.Encode(); err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("got %v", err)
	}
}

func TestFollows(t *testing.T) {
	marks := chain()
	if err := errors.Join(marks[1].Follows(marks[0]), marks[2].Follows(marks[1])); err != nil {
		t.Error(err)
	}
	for name, damage := range map[string]func(*Mark){
		"a mark is missing": func(m *Mark) { m.Previous++ },
		"a gap in the WAL":  func(m *Mark) { m.From++ },
		"another namespace": func(m *Mark) { m.Namespace++ },
	} {
		m := chain()[2]
		if damage(m); m.Follows(marks[1]) == nil {
			t.Errorf("%s, yet the chain holds", name)
		}
	}
}

func FuzzParseMark(f *testing.F) {
	for _, m := range append(chain(), slices.Collect(maps.Values(keyedMarks()))...) {
		key, value := record(f, m)
		f.Add(key, value, m.At)
	}
	f.Fuzz(func(t *testing.T, key, value []byte, offset int64) {
		m, err := ParseMark(key, value, offset)
		if err != nil && (m != nil || !errors.Is(err, ErrMalformed) && !errors.Is(err, ErrNewerFormat)) {
			t.Fatalf("got %+v, %v", m, err)
		}
		if m == nil {
			return
		}
		if m.At != offset {
			t.Fatalf("a mark for offset %d counts at %d", m.At, offset)
		}
		if key, value, err = m.Encode(); err != nil {
			return // Go reads some time zones that it refuses to write.
		}
		if slices.ContainsFunc(m.Runs, func(r Run) bool { return len(r.Topic) > maxTopicBytes }) {
			return // JSON can name a topic that Kafka cannot have.
		}
		again, err := ParseMark(key, value, offset)
		require.NoError(t, err)
		require.Equal(t, m.Runs, append(m.Runs[:0:0], again.Runs...))
		keyAgain, valueAgain := record(t, again)
		require.Equal(t, key, keyAgain)
		require.Equal(t, string(value), string(valueAgain))
	})
}
