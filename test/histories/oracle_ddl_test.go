package histories

// What the oracle asks when DDL is carried: the target is the source, table for table.

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/schemadump"
)

// allTables has each partition apart, and no rows of an unlogged table.
const allTables = `SELECT format('%I.%I', nspname, relname), c.oid, format('SELECT * FROM ONLY %I.%I WHERE %L', nspname, relname, relpersistence = 'p')
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND nspname <> 'unbottle'`

// needsCopy matches the statements after which the stream may lack some of a table's values,
// or the producer cannot prove that a partitioned table was published throughout.
var needsCopy = regexp.MustCompile(`DROP EXPRESSION|SET LOGGED|ALTER PUBLICATION \S+ (ADD|DROP) TABLE \S*\bp\d*\b`)

func (o *oracle) committedWithDDL(ctx context.Context, script []string) error {
	o.mayGoStale = o.mayGoStale || slices.ContainsFunc(script, needsCopy.MatchString)
	s, err := readState(ctx, o.source, allTables)
	o.states = append(o.states, s)
	return err
}

func (o *oracle) checkWithDDL(ctx context.Context, seen sightings) error {
	source, err := readState(ctx, o.source, allTables)
	if err != nil {
		return err
	}
	mirror, err := readState(ctx, o.target, allTables)
	if err != nil {
		return err
	}
	if text := anyDifference(source, mirror); text != "" {
		return &failure{wrongRows, text}
	}
	if err := checkAmong(append(o.states, source), seen.states); err != nil {
		return err
	}
	// Until its first snapshot has ended, the producer still guesses from the catalog.
	if seen.stale != "" && o.started && !o.mayGoStale && !o.history.copies {
		return &failure{wentStale, seen.stale}
	}
	if seen.copied != "" {
		return &failure{bystanderCopied, seen.copied}
	}
	o.states = append(o.states, source)
	o.started, o.checked, o.mayGoStale = true, true, false
	return seen.err
}

// checkAmong requires the mirror's states to be some of the source's, in their order.
func checkAmong(had, mirrored []state) error {
	for _, mirror := range mirrored {
		at := slices.IndexFunc(had, func(source state) bool { return anyDifference(source, mirror) == "" })
		if at < 0 {
			nearest := slices.MinFunc(had, func(a, b state) int { return len(differences(a, mirror)) - len(differences(b, mirror)) })
			return &failure{wrongOnTheWay, "in the nearest, " + anyDifference(nearest, mirror)}
		}
		had = had[at:]
	}
	return nil
}

func anyDifference(source, mirror state) string {
	return strings.Join(differences(source, mirror), "\n")
}

// differences allows the mirror no table or column more or less.
func differences(source, mirror state) (found []string) {
	both := maps.Clone(source)
	maps.Copy(both, mirror)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if want, got := source[name].columns, mirror[name].columns; !slices.Equal(want, got) {
			found = append(found, fmt.Sprintf("%s has the columns %v in the source and %v in the mirror", name, want, got))
		} else if text := difference(state{name: source[name]}, mirror); text != "" {
			found = append(found, text)
		}
	}
	return found
}

func (o *oracle) checkSchema(ctx context.Context, targetURL string) error {
	text, err := schemadump.Difference(ctx, o.sourceURL, targetURL)
	if text != "" {
		return &failure{wrongSchema, text}
	}
	return err
}

var ofReplication = regexp.MustCompile(`publication|publishes|unbottle`)

// causedByPipeline reports whether a database without one would have taken the statement. Nothing
// else takes locks there. A producer that is held back cannot give its locks up in time.
func causedByPipeline(refusal *pgconn.PgError, held bool) bool {
	switch refusal.Code {
	case "55P03", "40P01":
		return !held
	case "42704", "42710": // the history's own ALTER PUBLICATION
		return strings.Contains(refusal.Where, "unbottle")
	}
	return !strings.Contains(refusal.Where, "harness.") && refusal.File != "pg_publication.c" && refusal.File != "publicationcmds.c" &&
		ofReplication.MatchString(refusal.Message+refusal.Detail+refusal.Where)
}

func TestTheOracleForDDLSeesFaults(t *testing.T) {
	of := func(name, column, value string) state {
		return state{name: {columns: []string{column}, rows: []row{{column: value}}}}
	}
	had := []state{of("t", "a", "1"), of("t", "a", "2"), of("u", "a", "2")}
	require.NoError(t, checkAmong(had, []state{had[0], had[2]}))
	for fault, mirrored := range map[string][]state{
		"a wrong value":    {of("t", "a", "3")},
		"a wrong column":   {of("t", "b", "1")},
		"a table too many": {{"t": had[1]["t"], "u": had[2]["u"]}},
		"a table too few":  {{}},
		"a step back":      {had[1], had[0]},
	} {
		require.ErrorContains(t, checkAmong(had, mirrored), string(wrongOnTheWay), fault)
	}

	source, target := testenv.Database(t), testenv.Database(t)
	source.Exec(t, "CREATE TABLE t (a int DEFAULT 1)")
	target.Exec(t, "CREATE TABLE t (a int DEFAULT 2)")
	o := oracle{lab: &lab{sourceURL: source.URL}}
	require.ErrorContains(t, o.checkSchema(t.Context(), target.URL), "DEFAULT 2")
}
