package admin

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unbottle/unbottle/internal/format/wire"
)

const (
	newConsumers  = "a new consumer would read it: run `unbottle snapshot` first"
	openBackfills = "a backfill that is still open began before its table was gone: let that end"
)

// KeptTopic is a topic whose table is gone, and why it is still needed.
type KeptTopic struct{ Topic, Reason string }

// reader is someone who will read the marks from an offset on.
type reader struct {
	reason string // why a topic is kept for it
	from   int64
	// tablesAt is the first mark whose tables it takes on, if that comes later than from.
	tablesAt int64
}

// lastUse has the last mark that named a topic's records, and the last at which its table was listed.
type lastUse struct{ written, listed int64 }

// foldStart returns the first mark that a reader at an offset may need, given the state
// there: the snapshots to come reach back to where their backfills began.
func foldStart(offset int64, state *wire.State) int64 {
	for _, backfill := range state.Backfills {
		offset = min(offset, backfill.BegunAt)
	}
	return offset
}

// prunePlan decides which topics no reader needs. It does no I/O.
type prunePlan struct {
	topics  map[string]*lastUse // the candidates
	readers []reader
	// next is the first offset of the marks that has not been observed.
	next int64
	// state is the one that holds there. The caller sets the first.
	state *wire.State
}

// newPrunePlan needs at least one reader. Where several need a topic, the first is named.
func newPrunePlan(topics []string, readers []reader) *prunePlan {
	earliest := slices.MinFunc(readers, func(a, b reader) int { return cmp.Compare(a.from, b.from) })
	p := &prunePlan{topics: map[string]*lastUse{}, readers: readers, next: earliest.from}
	for _, topic := range topics {
		p.topics[topic] = &lastUse{wire.None, wire.None}
	}
	return p
}

// observe takes each mark from next on. A table's topic is in use for as long as a state
// lists it, since a mirror may be loading a snapshot that its position has passed.
func (p *prunePlan) observe(mark *wire.Mark) {
	if mark.State != nil {
		p.listed(p.state, mark.Previous)
		p.listed(mark.State, mark.At)
		p.state = mark.State
	}
	for _, run := range mark.Runs {
		if use := p.topics[run.Topic]; use != nil {
			use.written = mark.At
		}
	}
	p.next = mark.At + 1
}

func (p *prunePlan) listed(state *wire.State, at int64) {
	for _, table := range state.WithTopics() {
		if use := p.topics[table.Topic]; use != nil {
			use.listed = at
		}
	}
}

// spareLive takes the newest state. A live table may have the topic that a gone
// table's name would give.
func (p *prunePlan) spareLive(state *wire.State) {
	for _, table := range state.WithTopics() {
		delete(p.topics, table.Topic)
	}
}

func (p *prunePlan) neededBy(topic string) (reader, bool) {
	for _, r := range p.readers {
		if use := p.topics[topic]; r.from <= use.written || max(r.from, r.tablesAt) <= use.listed {
			return r, true
		}
	}
	return reader{}, false
}

func (p *prunePlan) unneeded() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.topics)), func(topic string) bool {
		_, needed := p.neededBy(topic)
		return needed
	})
}

func (p *prunePlan) kept() (kept []KeptTopic) {
	for _, topic := range slices.Sorted(maps.Keys(p.topics)) {
		if r, needed := p.neededBy(topic); needed {
			kept = append(kept, KeptTopic{topic, r.reason})
		}
	}
	return kept
}
