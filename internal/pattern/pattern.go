// Package pattern chooses tables by names in which * stands for any text and ? for any
// character.
package pattern

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Glob compiles one part of a name.
func Glob(text string) (*regexp.Regexp, error) {
	return regexp.Compile("(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(text)) + "$")
}

// Table is a table's name, or a pattern.
type Table struct {
	Name          unbottle.TableName
	schema, table *regexp.Regexp // nil for a name
}

// IsName reports whether it stands for just the table of its Name.
func (t Table) IsName() bool { return t.table == nil }

// Matches reports whether it stands for a table.
func (t Table) Matches(name unbottle.TableName) bool {
	return name == t.Name || !t.IsName() && t.schema.MatchString(name.Schema) && t.table.MatchString(name.Name)
}

// Choice is the tables that Include matches, or all if it is empty, and Exclude does not.
type Choice struct{ Include, Exclude []Table }

// Parse reads names as SQL does.
func Parse(include, exclude []string) (c Choice, err error) {
	if c.Include, err = parse(include); err == nil {
		c.Exclude, err = parse(exclude)
	}
	return c, err
}

func parse(texts []string) (tables []Table, err error) {
	for _, text := range texts {
		var t Table
		if t.Name, err = unbottle.ParseTableName(text); err != nil {
			return nil, err
		}
		if strings.ContainsAny(t.Name.Schema+t.Name.Name, "*?") {
			if t.schema, err = Glob(t.Name.Schema); err == nil {
				t.table, err = Glob(t.Name.Name)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not a table pattern: %w", text, err)
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// IsAll reports whether nothing was given.
func (c Choice) IsAll() bool { return len(c.Include)+len(c.Exclude) == 0 }

// Has reports whether a table is chosen.
func (c Choice) Has(name unbottle.TableName) bool {
	matches := func(t Table) bool { return t.Matches(name) }
	return (len(c.Include) == 0 || slices.ContainsFunc(c.Include, matches)) && !slices.ContainsFunc(c.Exclude, matches)
}

// Pin returns a choice in which an included pattern that is the very name of a published table
// stands for that table alone. The first release took it so.
func (c Choice) Pin(published []unbottle.TableName) Choice {
	c.Include = slices.Clone(c.Include)
	for i, t := range c.Include {
		if !t.IsName() && slices.Contains(published, t.Name) {
			c.Include[i] = Table{Name: t.Name}
		}
	}
	return c
}

// Among returns the chosen ones of a namespace's tables. It refuses a name or a pattern
// that matches none, and a choice of nothing.
func (c Choice) Among(namespace string, published []unbottle.TableName) (chosen []unbottle.TableName, err error) {
	c = c.Pin(published)
	for _, t := range c.Include {
		if !slices.ContainsFunc(published, t.Matches) {
			return nil, fmt.Errorf("namespace %q does not publish a table %s%s", namespace, t.Name, near(t.Name, published))
		}
	}
	for _, name := range published {
		if c.Has(name) && !slices.Contains(chosen, name) {
			chosen = append(chosen, name)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no table of namespace %q is chosen: exclude fewer, or have the producer publish some", namespace)
	}
	return chosen, nil
}

// near suggests the table that a name may have been meant for.
func near(name unbottle.TableName, published []unbottle.TableName) string {
	known := make([]string, len(published))
	for i, table := range published {
		known[i] = table.String()
	}
	slices.Sort(known)
	return suggest.Near(name.String(), known)
}
