package tables

import (
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// nameSet is some tables that marks list. The zero nameSet is empty.
type nameSet struct {
	members map[unbottle.TableName]bool
	// sorted is replaced and never modified, since marks share it.
	sorted  []unbottle.TableName
	changed bool
}

func setOf(names []unbottle.TableName) (s nameSet) {
	for _, name := range names {
		s.add(name)
	}
	s.changed = false
	return s
}

func (s *nameSet) has(name unbottle.TableName) bool { return s.members[name] }

func (s *nameSet) empty() bool { return len(s.members) == 0 }

func (s *nameSet) add(name unbottle.TableName) (added bool) {
	if s.members[name] {
		return false
	}
	if s.members == nil {
		s.members = map[unbottle.TableName]bool{}
	}
	s.members[name] = true
	s.sorted, s.changed = nil, true
	return true
}

func (s *nameSet) remove(name unbottle.TableName) {
	if s.members[name] {
		delete(s.members, name)
		s.sorted, s.changed = nil, true
	}
}

func (s *nameSet) list() []unbottle.TableName {
	if s.sorted == nil && !s.empty() {
		s.sorted = sortedNames(s.members)
	}
	return s.sorted
}

func sortedNames[V any](byName map[unbottle.TableName]V) []unbottle.TableName {
	return slices.SortedFunc(maps.Keys(byName), pgcatalog.CompareNames)
}
