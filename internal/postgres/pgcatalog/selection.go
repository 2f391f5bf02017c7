package pgcatalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/suggest"
)

// ownSchema holds sinks' positions, which must not feed back into the stream.
const ownSchema = "unbottle"

// Selection chooses tables by name. The zero Selection chooses all.
type Selection struct{ include, exclude []pattern }

type pattern struct {
	name          unbottle.TableName
	schema, table *regexp.Regexp
}

// ParseSelection reads table names in which * stands for any text and ? for any
// character. No include patterns means every table.
func ParseSelection(include, exclude []string) (s Selection, err error) {
	if s.include, err = parsePatterns(include); err == nil {
		s.exclude, err = parsePatterns(exclude)
	}
	return s, err
}

func parsePatterns(texts []string) ([]pattern, error) {
	var patterns []pattern
	for _, text := range texts {
		name, err := unbottle.ParseTableName(text)
		if err != nil {
			return nil, err
		}
		p := pattern{name: name}
		if p.schema, err = glob(name.Schema); err == nil {
			p.table, err = glob(name.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not a table pattern: %w", text, err)
		}
		patterns = append(patterns, p)
	}
	return patterns, nil
}

func glob(text string) (*regexp.Regexp, error) {
	return regexp.Compile("(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(text)) + "$")
}

func (p pattern) matches(name unbottle.TableName) bool {
	return p.schema.MatchString(name.Schema) && p.table.MatchString(name.Name)
}

// IsAll reports whether no patterns were given.
func (s Selection) IsAll() bool { return len(s.include)+len(s.exclude) == 0 }

// Matches reports whether a table is chosen.
func (s Selection) Matches(name unbottle.TableName) bool {
	matches := func(p pattern) bool { return p.matches(name) }
	return name.Schema != ownSchema && (len(s.include) == 0 || slices.ContainsFunc(s.include, matches)) &&
		!slices.ContainsFunc(s.exclude, matches)
}

// Mistyped reports each name without wildcards that is not one of the tables.
// A slip in an exclusion would otherwise let a table out unnoticed.
func (s Selection) Mistyped(tables []*Table) (problems []error) {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = t.Name.String()
	}
	for _, p := range slices.Concat(s.include, s.exclude) {
		if !strings.ContainsAny(p.name.Schema+p.name.Name, "*?") && !slices.Contains(names, p.name.String()) {
			problems = append(problems, fmt.Errorf("the source has no table %s (partitions go by their "+
				"root's name, and unlogged tables cannot be published)%s", p.name, suggest.Near(p.name.String(), names)))
		}
	}
	return problems
}
