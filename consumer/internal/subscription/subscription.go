// Package subscription says which part of a namespace a consumer reads.
package subscription

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Subscription is a choice of tables and of a shard.
type Subscription struct {
	// The sets are keyed by TableName.String(). A nil set of tables means all.
	tables, oldRows map[string]bool
	shard           Shard
	events          Events
	// rowsDigest is what digest would be without changes only.
	digest, rowsDigest uint32
	// topics has every topic that a subscribed table was seen to use.
	topics map[string]bool
}

// Shard is share Index of Count. The zero Shard is everything.
type Shard struct {
	Index, Count int
}

// New subscribes to the named tables, or to all if there are none. oldRows names
// those whose updates and deletes must carry the whole old row.
func New(tables, oldRows []string, shard Shard) (s *Subscription, err error) {
	s = &Subscription{shard: shard, topics: map[string]bool{}}
	s.tables, err = parseTables(tables)
	if err != nil {
		return nil, err
	}
	s.oldRows, err = parseTables(oldRows)
	if err != nil {
		return nil, err
	}
	for name := range s.oldRows {
		if s.tables != nil && !s.tables[name] {
			return nil, fmt.Errorf("old rows are required of %s, which is not subscribed to: add it to the tables", name)
		}
	}
	// Positions store the digest, so this text must never change.
	parts := slices.Sorted(maps.Keys(s.tables))
	if s.Sharded() {
		parts = append(parts, fmt.Sprintf("%d/%d", s.shard.Index, s.shard.Count))
	}
	if len(parts) > 0 {
		s.digest = max(1, crc32.ChecksumIEEE([]byte(strings.Join(parts, "\n"))))
	}
	s.rowsDigest = s.digest
	return s, nil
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

// AllTables reports whether no tables were named.
func (s *Subscription) AllTables() bool { return s.tables == nil }

// Sharded reports whether only some partitions are read.
func (s *Subscription) Sharded() bool { return s.shard.Count > 1 }

// Owns reports whether a partition's rows belong to the shard.
func (s *Subscription) Owns(partition int32) bool {
	return !s.Sharded() || int(partition)%s.shard.Count == s.shard.Index
}

// Names reports whether a table, given as in a stamp's counts, was named.
func (s *Subscription) Names(table []byte) bool {
	return s.tables[string(table)] || s.WantsMessages() && string(table) == wire.MessagesLabel
}

// Has reports whether a table is subscribed to.
func (s *Subscription) Has(table unbottle.TableName) bool {
	if table == wire.MessagesTable {
		return s.WantsMessages()
	}
	return s.tables == nil || s.tables[table.String()]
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
		return s.tables != nil && !s.topics[run.Topic] || !s.Owns(run.Partition) && !run.Truncates
	})
}

// CheckNames refuses a name that is none of the published ones.
func (s *Subscription) CheckNames(namespace string, published []unbottle.TableName) error {
	known := map[string]bool{}
	for _, table := range published {
		known[table.String()] = true
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(s.tables)), slices.Sorted(maps.Keys(s.oldRows))) {
		if !known[name] {
			return retry.Permanentf("namespace %s does not publish a table %s: correct the name, or have the producer publish it%s",
				namespace, name, suggest.Near(name, slices.Sorted(maps.Keys(known))))
		}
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
