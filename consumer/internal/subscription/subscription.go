// Package subscription says which part of a namespace a consumer reads.
package subscription

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/pattern"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Subscription is a choice of tables and of a shard.
type Subscription struct {
	choice pattern.Choice
	pinned bool
	// oldRows and chosen are keyed by TableName.String(). chosen remembers the choice's answers.
	oldRows map[string]bool
	mu      sync.RWMutex
	chosen  map[string]bool

	shard  Shard
	events Events
	// rowsDigest is what digest would be without changes only.
	digest, rowsDigest uint32
	// topics has every topic that a subscribed table was seen to use.
	topics map[string]bool
}

// Shard is share Index of Count. The zero Shard is everything.
type Shard struct {
	Index, Count int
}

// New subscribes to the tables that match, or to all if there are none, but for the excluded.
// oldRows names those whose updates and deletes must carry the whole old row.
func New(tables, oldRows []string, shard Shard, exclude ...string) (*Subscription, error) {
	choice, err := pattern.Parse(tables, exclude)
	if err != nil {
		return nil, err
	}
	s := &Subscription{shard: shard, topics: map[string]bool{}}
	s.choose(choice)
	if s.oldRows, err = parseTables(oldRows); err != nil {
		return nil, err
	}
	for name := range s.oldRows {
		if !s.Names([]byte(name)) {
			return nil, fmt.Errorf("old rows are required of %s, which is not subscribed to: add it to the tables", name)
		}
	}
	if len(choice.Include) > 0 && !slices.ContainsFunc(choice.Include, func(t pattern.Table) bool { return !t.IsName() || choice.Has(t.Name) }) {
		return nil, errors.New("Config.Exclude leaves out all of Config.Tables: exclude fewer")
	}
	return s, nil
}

// Pin settles which patterns are names, by the first state that it is given. Call it before
// the subscription is shared.
func (s *Subscription) Pin(state *wire.State) {
	if s.pinned {
		return
	}
	s.pinned = true
	var published []unbottle.TableName
	for _, table := range state.WithTopics() {
		published = append(published, table.Table)
	}
	s.choose(s.choice.Pin(published))
}

func (s *Subscription) choose(choice pattern.Choice) {
	s.choice, s.digest = choice, 0
	s.chosen = map[string]bool{wire.MessagesLabel: s.WantsMessages()}
	// Positions store the digest, so these texts must never change.
	var parts []string
	open := len(choice.Include) == 0 // to tables that are not named
	for _, t := range choice.Include {
		if !t.IsName() {
			parts, open = append(parts, "+"+t.Name.String()), true
		} else if choice.Has(t.Name) {
			parts = append(parts, t.Name.String())
		}
	}
	if open {
		for _, t := range choice.Exclude {
			parts = append(parts, "-"+t.Name.String())
		}
	}
	slices.Sort(parts)
	parts = slices.Compact(parts)
	if s.Sharded() {
		parts = append(parts, fmt.Sprintf("%d/%d", s.shard.Index, s.shard.Count))
	}
	if len(parts) > 0 {
		s.digest = max(1, crc32.ChecksumIEEE([]byte(strings.Join(parts, "\n"))))
	}
	s.rowsDigest = s.digest
	if s.events.ChangesOnly {
		s.digest = max(1, crc32.ChecksumIEEE(fmt.Appendf(nil, "%d, changes only, tables %t", s.rowsDigest, !s.events.MessagesOnly)))
	}
}

func parseTables(texts []string) (map[string]bool, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	tables := map[string]bool{}
	for _, text := range texts {
		name, err := unbottle.ParseTableName(text)
		if err != nil {
			return nil, err
		}
		tables[name.String()] = true
	}
	return tables, nil
}

// Digest identifies the subscription in positions. It is zero for everything.
func (s *Subscription) Digest() uint32 { return s.digest }

// AllTables reports whether no tables were named or excluded.
func (s *Subscription) AllTables() bool { return s.choice.IsAll() && !s.events.MessagesOnly }

// Sharded reports whether only some partitions are read.
func (s *Subscription) Sharded() bool { return s.shard.Count > 1 }

// Owns reports whether a partition's rows belong to the shard.
func (s *Subscription) Owns(partition int32) bool {
	return !s.Sharded() || int(partition)%s.shard.Count == s.shard.Index
}

// Names is Has for a table that is given as in a stamp's counts.
func (s *Subscription) Names(table []byte) bool {
	s.mu.RLock()
	chosen, known := s.chosen[string(table)]
	s.mu.RUnlock()
	if !known {
		name, err := unbottle.ParseTableName(string(table))
		chosen = err == nil && !s.events.MessagesOnly && s.choice.Has(name)
		s.mu.Lock()
		s.chosen[string(table)] = chosen
		s.mu.Unlock()
	}
	return chosen
}

// Has reports whether a table is subscribed to.
func (s *Subscription) Has(table unbottle.TableName) bool {
	return s.AllTables() && table != wire.MessagesTable || s.Names([]byte(table.String()))
}

// Filter returns the subscribed ones of the tables.
func (s *Subscription) Filter(tables []unbottle.TableName) (kept []unbottle.TableName) {
	for _, table := range tables {
		if s.Has(table) {
			kept = append(kept, table)
		}
	}
	return kept
}

// Learn notes where the subscribed tables' records go, and returns the names of
// all the state's tables, joining or not. Learn and Runs belong to one goroutine at
// a time; the other methods may be called from any.
func (s *Subscription) Learn(state *wire.State) (live []unbottle.TableName) {
	for _, table := range slices.Concat(state.Tables, state.Joining) {
		live = append(live, table.Table)
		if s.Has(table.Table) {
			s.topics[table.Topic] = true
		}
	}
	return live
}

// Runs returns the runs of a stream mark that may hold something to deliver.
func (s *Subscription) Runs(mark *wire.Mark) []wire.Run {
	if s.digest == 0 && (s.WantsMessages() || !slices.ContainsFunc(mark.Runs, wire.Run.HasMessages)) {
		return mark.Runs
	}
	return slices.DeleteFunc(slices.Clone(mark.Runs), func(run wire.Run) bool {
		if run.HasMessages() {
			return !s.WantsMessages()
		}
		return !s.AllTables() && !s.topics[run.Topic] || !s.Owns(run.Partition) && !run.Truncates
	})
}

// CheckNames refuses a name that is none of the published ones.
func (s *Subscription) CheckNames(namespace string, published []unbottle.TableName) error {
	known := map[string]bool{}
	for _, table := range published {
		known[table.String()] = true
	}
	var names []string
	for _, t := range s.choice.Include {
		if t.IsName() {
			names = append(names, t.Name.String())
		}
	}
	for _, name := range slices.Concat(names, slices.Sorted(maps.Keys(s.oldRows))) {
		if !known[name] {
			return retry.Permanentf("namespace %s does not publish a table %s: correct the name, or have the producer publish it%s",
				namespace, name, suggest.Near(name, slices.Sorted(maps.Keys(known))))
		}
	}
	return nil
}

// Unmatched lists the patterns that match none of the published tables.
func (s *Subscription) Unmatched(published []unbottle.TableName) (patterns []string) {
	for _, t := range s.choice.Include {
		if !t.IsName() && !slices.ContainsFunc(published, t.Matches) {
			patterns = append(patterns, t.Name.String())
		}
	}
	return patterns
}

// CheckShard refuses a shard that has no partition of any subscribed table.
func (s *Subscription) CheckShard(state *wire.State) error {
	most := 0
	for _, live := range state.WithTopics() {
		if s.Has(live.Table) {
			most = max(most, int(live.Partitions))
		}
	}
	if 0 < most && most <= s.shard.Index {
		return retry.Permanentf("shard %d of %d would get no rows, since its tables have at most %d partitions: make Config.Shard's Count %[3]d or less",
			s.shard.Index, s.shard.Count, most)
	}
	return nil
}

// RequiresOldRows reports whether a table's changes must carry whole old rows.
func (s *Subscription) RequiresOldRows(table unbottle.TableName) bool {
	return s.oldRows[table.String()]
}

// CheckOldRows refuses a state in which a table lacks the old rows required of it.
func (s *Subscription) CheckOldRows(state *wire.State) error {
	for _, live := range state.Tables {
		if !live.FullIdentity && s.RequiresOldRows(live.Table) {
			return NoOldRows(live.Table)
		}
	}
	return nil
}

// NoOldRows is the error for a table that lacks the old rows required of it.
func NoOldRows(table unbottle.TableName) error {
	return retry.Permanentf("old rows are required of %s, but the source sends only their keys: "+
		"run `ALTER TABLE %[1]s REPLICA IDENTITY FULL` there (and on its partitions, if any), "+
		"and start from a later point, such as a new `unbottle snapshot`", table)
}
