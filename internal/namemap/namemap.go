// Package namemap gives the source's tables other names in a target.
package namemap

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// Map leads from the source's names to the target's. A table's own entry comes before
// its schema's. The zero Map changes nothing.
type Map struct {
	Schemas map[string]string
	Tables  map[unbottle.TableName]unbottle.TableName
}

// IsZero reports whether it has no entries.
func (m Map) IsZero() bool { return len(m.Schemas)+len(m.Tables) == 0 }

// Target returns a table's name in the target.
func (m Map) Target(source unbottle.TableName) unbottle.TableName {
	if target, ok := m.Tables[source]; ok {
		return target
	}
	if schema, ok := m.Schemas[source.Schema]; ok {
		source.Schema = schema
	}
	return source
}

// Sources lists every name that would lead to a table of the target.
func (m Map) Sources(target unbottle.TableName) []unbottle.TableName {
	names := append(slices.Collect(maps.Keys(m.Tables)), target)
	for schema := range m.Schemas {
		names = append(names, unbottle.TableName{Schema: schema, Name: target.Name})
	}
	return slices.DeleteFunc(names, func(name unbottle.TableName) bool { return m.Target(name) != target })
}

// Upstream maps lists of the tables that came through each replication slot.
func (m Map) Upstream(sources map[string][]unbottle.TableName) map[string][]unbottle.TableName {
	targets := map[string][]unbottle.TableName{}
	for slot, tables := range sources {
		for _, table := range tables {
			targets[slot] = append(targets[slot], m.Target(table))
		}
	}
	return targets
}

// Unused lists the entries that apply to none of the tables.
func (m Map) Unused(tables []unbottle.TableName) (entries []string) {
	for schema := range m.Schemas {
		if !slices.ContainsFunc(tables, func(t unbottle.TableName) bool { return t.Schema == schema }) {
			entries = append(entries, fmt.Sprintf("schema %q", schema))
		}
	}
	for table := range m.Tables {
		if !slices.Contains(tables, table) {
			entries = append(entries, "table "+table.String())
		}
	}
	slices.Sort(entries)
	return entries
}

// Check refuses names that the target cannot have, and two entries for one table of it.
func (m Map) Check() error {
	for _, schema := range m.Schemas {
		if err := checkName(unbottle.TableName{Schema: schema, Name: "t"}); err != nil {
			return fmt.Errorf("MirrorOptions.MapSchemas: %w", err)
		}
	}
	tracker := Tracker{Map: m}
	for source := range m.Tables {
		target, err := tracker.Note(source)
		if err != nil {
			return err
		}
		if err := checkName(target); err != nil {
			return fmt.Errorf("MirrorOptions.MapTables: %w", err)
		}
	}
	return nil
}

func checkName(name unbottle.TableName) error {
	const longest = 63 // Postgres would cut a longer name short
	for _, part := range []string{name.Schema, name.Name} {
		if part == "" || len(part) > longest || strings.ContainsRune(part, 0) {
			return fmt.Errorf("%q cannot be a name in the target: choose one of 1 to %d bytes", part, longest)
		}
	}
	if name.Schema == "unbottle" || name.Schema == "information_schema" || strings.HasPrefix(name.Schema, "pg_") {
		return fmt.Errorf("the schema %q is reserved: choose another", name.Schema)
	}
	return nil
}

// Tracker remembers which table of the source has each name. It is safe for concurrent use.
type Tracker struct {
	Map
	sources sync.Map // TableName to TableName
}

// Note returns a table's name in the target, unless another table has that.
func (t *Tracker) Note(source unbottle.TableName) (unbottle.TableName, error) {
	target := t.Target(source)
	return target, t.Reserve(source, target)
}

// Reserve gives a name of the target to a table of the source, unless another has it.
func (t *Tracker) Reserve(source, target unbottle.TableName) error {
	if other, _ := t.sources.LoadOrStore(target, source); other != source {
		return retry.Permanentf("the source's tables %s and %s would both be %s in the target: give one another name with MirrorOptions.MapTables; "+
			"if the first is gone, `unbottle position --release` frees the name", other, source, target)
	}
	return nil
}

// Source is the inverse of Note. A nil Tracker changes nothing.
func (t *Tracker) Source(target unbottle.TableName) unbottle.TableName {
	if t != nil {
		if source, ok := t.sources.Load(target); ok {
			return source.(unbottle.TableName)
		}
	}
	return target
}
