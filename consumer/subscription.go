package consumer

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

// subscription is the part of a namespace that a consumer reads.
type subscription struct {
	// The sets are keyed by TableName.String(). A nil set of tables means all.
	tables, oldRows map[string]bool
	shard           Shard
	digest          uint32 // for positions; zero for everything
	// topics has every topic that a subscribed table was seen to use. Only Open
	// and the running stream touch it.
	topics map[string]bool
}

func newSubscription(config Config) (s *subscription, err error) {
	s = &subscription{shard: config.Shard, topics: map[string]bool{}}
	if s.tables, err = parseTables(config.Tables); err != nil {
		return nil, err
	}
	if s.oldRows, err = parseTables(config.RequireOldRows); err != nil {
		return nil, err
	}
	for name := range s.oldRows {
		if s.tables != nil && !s.tables[name] {
			return nil, fmt.Errorf("old rows are required of %s, which is not subscribed to: add it to the tables", name)
		}
	}
	// Positions store the digest, so this text must never change.
	parts := slices.Sorted(maps.Keys(s.tables))
	if s.shard.partial() {
		parts = append(parts, fmt.Sprintf("%d/%d", s.shard.Index, s.shard.Count))
	}
	if len(parts) > 0 {
		s.digest = max(1, crc32.ChecksumIEEE([]byte(strings.Join(parts, "\n"))))
	}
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

func (s *subscription) has(table unbottle.TableName) bool {
	return s.tables == nil || s.tables[table.String()]
}

// filter returns the subscribed ones of the tables.
func (s *subscription) filter(tables []unbottle.TableName) (kept []unbottle.TableName) {
	for _, table := range tables {
		if s.has(table) {
			kept = append(kept, table)
		}
	}
	return kept
}

// learn notes where the subscribed tables' records go, and returns the names of
// all the state's tables.
func (s *subscription) learn(state *wire.State) (live []unbottle.TableName) {
	for _, table := range state.Tables {
		live = append(live, table.Table)
		if s.has(table.Table) {
			s.topics[table.Topic] = true
		}
	}
	return live
}

// runs returns the runs of a stream mark that may hold something to deliver.
func (s *subscription) runs(mark *wire.Mark) []wire.Run {
	if s.digest == 0 {
		return mark.Runs
	}
	return slices.DeleteFunc(slices.Clone(mark.Runs), func(run wire.Run) bool {
		return s.tables != nil && !s.topics[run.Topic] || !s.shard.owns(run.Partition) && !run.Truncates
	})
}

// checkNames refuses a name that is none of the published ones.
func (s *subscription) checkNames(namespace string, published []unbottle.TableName) error {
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

func (s *subscription) checkOldRows(state *wire.State) error {
	for _, live := range state.Tables {
		if !live.FullIdentity && s.oldRows[live.Table.String()] {
			return noOldRows(live.Table)
		}
	}
	return nil
}

func noOldRows(table unbottle.TableName) error {
	return retry.Permanentf("old rows are required of %s, but the source sends only their keys: "+
		"run `ALTER TABLE %[1]s REPLICA IDENTITY FULL` there (and on its partitions, if any), "+
		"and start from a later point, such as a new `unbottle snapshot`", table)
}
