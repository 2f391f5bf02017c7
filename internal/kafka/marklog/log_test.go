package marklog

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
)

const topic = "shop._marks"

var oneTable = &wire.State{Tables: []wire.LiveTable{{Table: unbottle.TableName{Schema: "public", Name: "orders"}}}}

// fixture is an empty log on a broker of its own.
type fixture struct {
	t   *testing.T
	log *Log
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	client, err := kafkaio.Dial(t.Context(), testenv.FakeKafka(t, kfake.SeedTopics(1, topic)).ListenAddrs(), nil)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return fixture{t, New(client, topic)}
}

func (f fixture) head() Head {
	head, err := f.log.Head(f.t.Context())
	require.NoError(f.t, err)
	return head
}

func (f fixture) open() *Writer {
	w, err := f.log.Open(f.t.Context(), f.head(), 7, oneTable)
	require.NoError(f.t, err)
	return w
}

func (f fixture) stream(w *Writer, to unbottle.LSN) *wire.Mark {
	require.NoError(f.t, w.Append(f.t.Context(), &wire.Mark{Kind: wire.KindStream, To: to}))
	return w.Last()
}

func (f fixture) appendRaw(values ...string) {
	for _, value := range values {
		f.appendRecord(nil, []byte(value))
	}
}

func (f fixture) appendRecord(key, value []byte) {
	_, err := f.log.client.Append(f.t.Context(), topic, key, value)
	require.NoError(f.t, err)
}

func damaged(at int) string { return fmt.Sprintf(`{"version":1,"at":%d,"kind":"stream","to":7}`, at) }
func newer(at int) string   { return fmt.Sprintf(`{"version":9,"at":%d}`, at) }

func requireLoss(t *testing.T, err error, offset int64) {
	t.Helper()
	var loss *unbottle.DataLossError
	require.ErrorAs(t, err, &loss)
	require.Equal(t, offset, loss.Offset)
	require.False(t, retry.Transient(err))
}

func requireUpgrade(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, wire.ErrNewerFormat)
	require.ErrorContains(t, err, topic)
	require.NotErrorAs(t, err, new(*unbottle.DataLossError))
	require.False(t, retry.Transient(err))
}

func TestWriterLinksMarks(t *testing.T) {
	f := newFixture(t)
	require.Equal(t, Head{}, f.head())
	w := f.open()
	copied := &wire.Snapshot{Tables: make([]wire.CopiedTable, 1)}
	require.NoError(t, w.Append(t.Context(), &wire.Mark{Kind: wire.KindSnapshot, To: 10, State: oneTable, Snapshot: copied}))
	require.NoError(t, w.Append(t.Context(), &wire.Mark{Kind: wire.KindSnapshot, To: 20, State: oneTable, Snapshot: &wire.Snapshot{}}))
	f.stream(w, 30)
	f.appendRaw("a stranger's")
	f.stream(f.open(), 40)

	first, err := f.log.At(t.Context(), 0)
	require.NoError(t, err)
	marks, err := f.log.Follow(first).Next(t.Context(), 0)
	require.NoError(t, err)
	var links []string
	for _, m := range marks {
		links = append(links, fmt.Sprintf("%d %s after=%d epoch=%d state=%d base=%d %d-%d", m.At, m.Kind, m.Previous, m.Epoch, m.StateAt, m.BaseAt, m.From, m.To))
	}
	require.Equal(t, []string{
		"1 snapshot after=0 epoch=0 state=1 base=1 0-10",
		"2 snapshot after=1 epoch=0 state=2 base=1 10-20",
		"3 stream after=2 epoch=0 state=2 base=1 20-30",
		"5 open after=3 epoch=5 state=5 base=1 30-30",
		"6 stream after=5 epoch=5 state=5 base=1 30-40",
	}, links)
	state, err := f.log.State(t.Context(), marks[2])
	require.NoError(t, err)
	require.Equal(t, oneTable, state)
}

func TestAChainKeepsVersion1UntilAMarkNeedsMore(t *testing.T) {
	f := newFixture(t)
	f.appendRaw(`{"version":1,"at":0,"previous":-1,"kind":"open","base_at":-1,"state":{}}`)
	first, w := f.head().Mark, f.open()
	f.stream(w, 10)
	require.NoError(t, w.Append(t.Context(), &wire.Mark{Kind: wire.KindChunk, To: 10, Chunks: []wire.Chunk{{}}}))
	f.stream(w, 20)
	f.stream(f.open(), 30)

	marks, err := f.log.Follow(first).Next(t.Context(), 0)
	require.NoError(t, err)
	var versions []int
	for _, mark := range marks {
		versions = append(versions, mark.Version)
	}
	require.Equal(t, []int{1, 1, 4, 4, 4, 4}, versions)
}

func TestANewChainHasTheCurrentVersion(t *testing.T) {
	f := newFixture(t)
	f.stream(f.open(), 10)
	require.Equal(t, wire.Version, f.head().Mark.Version)
}

func TestANewEpochFencesTheOldOne(t *testing.T) {
	f := newFixture(t)
	old, outdated := f.open(), f.head()
	successor := f.open().Last()
	require.ErrorIs(t, old.Append(t.Context(), &wire.Mark{Kind: wire.KindStream, To: 10}), ErrFenced)
	_, err := f.log.Open(t.Context(), outdated, 7, oneTable)
	require.ErrorIs(t, err, ErrFenced)
	require.Equal(t, successor.At, f.head().Mark.At)
	require.EqualValues(t, 4, f.head().End)
}

func TestHeadIsTheLastRecordThatCounts(t *testing.T) {
	f := newFixture(t)
	w := f.open()
	f.stream(w, 10)
	for range 20 {
		f.appendRaw("a stranger's")
	}
	require.EqualValues(t, 1, f.head().Mark.At)

	f.appendRaw(damaged(22), "a stranger's")
	_, err := f.log.Head(t.Context())
	requireLoss(t, err, 22)

	// Taking this for a loss would let a reseeding write over the newer release's marks.
	f.appendRaw(newer(24), "a stranger's")
	_, err = f.log.Head(t.Context())
	requireUpgrade(t, err)
}

func TestAtNeedsAMark(t *testing.T) {
	f := newFixture(t)
	f.open()
	f.appendRaw("a stranger's")
	f.open()
	for _, offset := range []int64{1, 3, 99} {
		_, err := f.log.At(t.Context(), offset)
		requireLoss(t, err, offset)
	}
	require.NoError(t, f.log.client.DeleteRecords(t.Context(), topic, 2))
	_, err := f.log.At(t.Context(), 0)
	require.ErrorIs(t, err, unbottle.ErrPositionExpired)
}

func TestSearchFindsTheFirstMarkReached(t *testing.T) {
	f := newFixture(t)
	var marks []*wire.Mark
	for to := range unbottle.LSN(6) {
		marks = append(marks, f.stream(f.open(), to+1))
		for range to {
			f.appendRaw("a stranger's")
		}
	}
	for _, want := range marks {
		found, err := f.log.Search(t.Context(), func(m *wire.Mark) bool { return m.To >= want.To })
		require.NoError(t, err)
		require.Equal(t, want.At, found.At)
	}
	found, err := f.log.Search(t.Context(), func(*wire.Mark) bool { return false })
	require.NoError(t, err)
	require.Nil(t, found)
}

func TestFollowerHandsOverWhatIsSoundBeforeItStops(t *testing.T) {
	for name, c := range map[string]struct {
		record string
		check  func(*testing.T, error)
	}{
		"a newer version": {newer(2), requireUpgrade},
		"an unknown kind": {`{"version":1,"at":2,"kind":"later"}`, requireUpgrade},
		"damage":          {damaged(2), func(t *testing.T, err error) { requireLoss(t, err, 2) }},
		"a gap":           {`{"version":1,"at":2,"kind":"stream"}`, func(t *testing.T, err error) { requireLoss(t, err, 2) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			w := f.open()
			follower := f.log.Follow(w.Last())
			f.stream(w, 10)
			f.appendRaw(c.record)
			marks, err := follower.Next(t.Context(), 0)
			require.NoError(t, err)
			require.Len(t, marks, 1)
			for range 2 {
				_, err = follower.Next(t.Context(), 0)
				c.check(t, err)
			}
		})
	}
}

func TestOpenDoesNotThinOutANewerState(t *testing.T) {
	open := &wire.Mark{Kind: wire.KindOpen, Version: wire.Version, Previous: wire.None, BaseAt: wire.None, State: oneTable}
	stream := &wire.Mark{Kind: wire.KindStream, Version: wire.Version, At: 1, BaseAt: wire.None}
	for name, c := range map[string]struct {
		marks        []*wire.Mark
		text, edited string
	}{
		"in the last mark's state": {[]*wire.Mark{open}, `"storage":{`, `"storage":{"added":1,`},
		"in an earlier state":      {[]*wire.Mark{open, stream}, `"state":{`, `"state":{"added":1,`},
		"in the last mark":         {[]*wire.Mark{open, stream}, `"at":1`, `"at":1,"added":1`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for _, mark := range c.marks {
				mark := *mark
				key, value, err := mark.Encode()
				require.NoError(t, err)
				f.appendRecord(key, bytes.Replace(value, []byte(c.text), []byte(c.edited), 1))
			}
			head := f.head()
			_, err := f.log.Open(t.Context(), head, 7, &wire.State{})
			requireUpgrade(t, err)
			require.Equal(t, head.End, f.head().End)
		})
	}
}

func TestFenceStopsAWriter(t *testing.T) {
	f := newFixture(t)
	w := f.open()
	require.NoError(t, f.log.Fence(t.Context()))
	require.ErrorIs(t, w.Append(t.Context(), &wire.Mark{Kind: wire.KindStream, To: 10}), ErrFenced)
	require.Zero(t, f.head().Mark.At)
}
