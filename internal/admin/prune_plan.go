package admin

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unbottle/unbottle/internal/format/wire"
)

const newConsumers = "a new consumer would read it: run `unbottle snapshot` first"

// KeptTopic is a topic whose table is gone, and why it is still needed.
type KeptTopic struct{ Topic, Reason string }

// reader is someone who will read the marks from an offset on.
type reader struct {
	reason string // why a topic is kept for it
	from   int64
}

// prunePlan decides which topics no reader needs. It does no I/O.
type prunePlan struct {
	// topics holds, for each candidate, the last mark that names it, or wire.None.
	topics  map[string]int64
	readers []reader
	// next is the first offset of the marks that has not been observed.
	next int64
}

// newPrunePlan needs at least one reader. Where several need a topic, the first is named.
func newPrunePlan(topics []string, readers []reader) *prunePlan {
	earliest := slices.MinFunc(readers, func(a, b reader) int { return cmp.Compare(a.from, b.from) })
	p := &prunePlan{topics: map[string]int64{}, readers: readers, next: earliest.from}
	for _, topic := range topics {
		p.topics[topic] = wire.None
	}
	return p
}

// observe takes each mark from next on.
func (p *prunePlan) observe(mark *wire.Mark) {
	for _, run := range mark.Runs {
		p.use(run.Topic, mark)
	}
	if mark.State != nil {
		for _, table := range mark.State.Tables {
			p.use(table.Topic, mark)
		}
	}
	p.next = mark.At + 1
}

func (p *prunePlan) use(topic string, mark *wire.Mark) {
	if _, candidate := p.topics[topic]; candidate {
		p.topics[topic] = mark.At
	}
}

// observeState takes the newest state. A live table may have the topic that a gone
// table's name would give.
func (p *prunePlan) observeState(state *wire.State) {
	for _, table := range state.Tables {
		delete(p.topics, table.Topic)
	}
}

func (p *prunePlan) neededBy(topic string) (reader, bool) {
	for _, r := range p.readers {
		if r.from <= p.topics[topic] {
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
