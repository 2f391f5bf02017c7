package tables

// What the next mark says.

import (
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// End ends a part of the stream at a boundary, which says whatever has changed
// since the last. A mark's lists of tables hold for all its transactions, so the
// part at which they change shares no mark.
func (t *Tables) End(part *batch.Part, to unbottle.LSN, last wire.Commit) {
	part.End = batch.Boundary{Kind: wire.KindStream, To: to, Last: last, Seeding: t.seeding, Stale: t.stale.list(), Incomplete: t.incomplete.list()}
	if !t.seeding {
		part.End.Joining = t.joining.list()
	}
	t.sent = to
	part.Alone = part.Alone || t.ListsChanged()
	if t.StateChanged() {
		part.End.State = t.wholeState()
	}
	t.stateChanged = false
	t.stale.changed, t.incomplete.changed, t.joining.changed, t.requested.changed = false, false, false, false
}

// EndChunk is End for a part that holds rows of a backfill.
func (t *Tables) EndChunk(part *batch.Part, chunk wire.Chunk, to unbottle.LSN, last wire.Commit) {
	backfill := t.backfills[chunk.Table]
	backfill.Progress = chunk.Progress
	t.backfills[chunk.Table] = backfill
	t.End(part, to, last)
	part.End.Kind, part.End.Chunks = wire.KindChunk, []wire.Chunk{chunk}
}

// ListsChanged reports whether a table has become stale or joining since the last End.
func (t *Tables) ListsChanged() bool {
	return t.stale.changed || t.incomplete.changed || t.joining.changed
}

// StateChanged reports whether the next End has a state.
func (t *Tables) StateChanged() bool { return t.stateChanged || t.requested.changed }

// RepeatState has the next End carry the state, so that older marks are not needed.
func (t *Tables) RepeatState() { t.stateChanged = true }

func (t *Tables) wholeState() *wire.State {
	state := t.state
	state.Tables, state.Requested, state.Joining, state.Backfills = t.known(), t.requested.list(), nil, nil
	for _, name := range t.joining.list() {
		if table, live := t.live[name]; live {
			state.Joining = append(state.Joining, table)
		}
	}
	for _, name := range sortedNames(t.backfills) {
		backfill := t.backfills[name]
		backfill.Restated = !t.owed(name)
		state.Backfills = append(state.Backfills, backfill)
	}
	return &state
}

// SetTimeline notes the timeline that the stream now follows.
func (t *Tables) SetTimeline(timeline uint32) {
	if t.state.Timeline != timeline {
		t.state.Timeline = timeline
		t.stateChanged = true
	}
}

// SetUpstream notes where the rows of mirrored tables come from.
func (t *Tables) SetUpstream(upstream map[string][]unbottle.TableName) {
	if !maps.EqualFunc(t.state.Upstream, upstream, slices.Equal) {
		t.state.Upstream = upstream
		t.stateChanged = true
	}
}

// SetStalled notes which backfills are not getting anywhere, and reports whether that is news.
func (t *Tables) SetStalled(stalled []wire.StalledTable) (changed bool) {
	changed = !slices.Equal(t.state.Stalled, stalled)
	t.state.Stalled = stalled
	t.stateChanged = t.stateChanged || changed
	return changed
}
