package pgcatalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	wildcards "github.com/unbottle/unbottle/internal/pattern"
)

// ownSchema holds sinks' positions, which must not feed back into the stream.
const ownSchema = "unbottle"

// Events is the table through which the source's triggers log DDL.
var Events = unbottle.TableName{Schema: ownSchema, Name: "ddl"}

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
	return wildcards.Glob(text)
}

func (p pattern) matches(name unbottle.TableName) bool {
	return p.schema.MatchString(name.Schema) && p.table.MatchString(name.Name)
}

// Like returns the patterns for LIKE, each as a schema and a name. include is never empty.
func (s Selection) Like() (include, exclude [][2]string) {
	like := strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`, "*", "%", "?", "_").Replace
	convert := func(patterns []pattern) [][2]string {
		converted := [][2]string{}
		for _, p := range patterns {
			converted = append(converted, [2]string{like(p.name.Schema), like(p.name.Name)})
		}
		return converted
	}
	if include = convert(s.include); len(include) == 0 {
		include = append(include, [2]string{"%", "%"})
	}
	return include, convert(s.exclude)
}

// IsAll reports whether no patterns were given.
func (s Selection) IsAll() bool { return len(s.include)+len(s.exclude) == 0 }

// Matches reports whether the patterns choose a table.
func (s Selection) Matches(name unbottle.TableName) bool {
	return !s.excludes(name) && (len(s.include) == 0 || slices.ContainsFunc(s.include, func(p pattern) bool { return p.matches(name) }))
}

func (s Selection) excludes(name unbottle.TableName) bool {
	return name.Schema == ownSchema || name.Schema == "pg_catalog" || slices.ContainsFunc(s.exclude, func(p pattern) bool { return p.matches(name) })
}

// names reports whether a table is chosen by its very name.
func (s Selection) names(name unbottle.TableName) bool {
	return slices.ContainsFunc(s.include, func(p pattern) bool { return p.name == name })
}

func (p pattern) isName() bool { return !strings.ContainsAny(p.name.Schema+p.name.Name, "*?") }
