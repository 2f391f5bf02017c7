package cli

import (
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/namemap"
)

// mapping holds the flags that give tables other names in the target.
type mapping struct{ schemas, tables list }

func (m *mapping) add(flags *pflag.FlagSet) {
	flags.Var(&m.schemas, "map-schema", "the target's names for the source's schemas, as `pairs` such as public=eu")
	flags.Var(&m.tables, "map-table", "the target's names for single tables, as `pairs` such as orders=eu.sales")
}

// pair splits at the = that is outside quotes.
var pair = regexp.MustCompile(`^((?:"[^"]*"|[^"=])+)=((?:"[^"]*"|[^"=])+)$`)

func (m *mapping) parse(ddl bool) (names namemap.Map, err error) {
	if ddl && len(m.schemas)+len(m.tables) > 0 {
		return names, usagef("--ddl runs the source's statements, which have the source's names, so it takes neither --map-schema nor --map-table")
	}
	names.Schemas, err = parsePairs(m.schemas, "--map-schema", "public=eu", func(text string) (string, error) {
		name, err := unbottle.ParseTableName(text + ".t")
		return name.Schema, err
	})
	if err != nil {
		return names, err
	}
	if names.Tables, err = parsePairs(m.tables, "--map-table", "orders=eu.sales", unbottle.ParseTableName); err != nil {
		return names, err
	}
	if err := names.Check(); err != nil {
		return names, usageError{err}
	}
	return names, nil
}

func parsePairs[T comparable](items list, flag, example string, parse func(string) (T, error)) (map[T]T, error) {
	pairs := map[T]T{}
	for _, item := range items {
		malformed := usagef("%s takes pairs such as %s, not %q", flag, example, item)
		sides := pair.FindStringSubmatch(item)
		if sides == nil {
			return nil, malformed
		}
		from, fromErr := parse(strings.TrimSpace(sides[1]))
		to, toErr := parse(strings.TrimSpace(sides[2]))
		if fromErr != nil || toErr != nil {
			return nil, malformed
		}
		if earlier, ok := pairs[from]; ok && earlier != to {
			return nil, usagef("%s gives %v two names: choose one", flag, from)
		}
		pairs[from] = to
	}
	return pairs, nil
}
