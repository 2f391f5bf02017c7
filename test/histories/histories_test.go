package histories

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// The run that `make test` makes. Seed 48 adds a column with a default and then
// rewrites the table, and seed 68 reuses a renamed column's name, both unseen by
// the producer. A change to the generator changes what each seed means.
const (
	shortRunSeed      = 48
	shortRunHistories = 21
)

var (
	firstSeed  = flag.Uint64("seed", shortRunSeed, "the first history's seed, from which the others count up; 0 picks one")
	count      = flag.Int("histories", shortRunHistories, "how many histories to run")
	mode       = flag.String("mode", "both", "rows, ddl, or both, in which every third seed carries DDL")
	atOnce     = flag.Int("at-once", 15, "how many histories to run at a time")
	patience   = flag.Duration("patience", 90*time.Second, "how long the mirror may take to catch up")
	shrinkTime = flag.Duration("shrink", 3*time.Minute, "how long to spend on shrinking failures, in all")
	showLog    = flag.Bool("log", false, "print what the producer and the mirror logged in a failure")
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestHistories(t *testing.T) {
	seed := *firstSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	require.Contains(t, []string{"rows", "ddl", "both"}, *mode)
	t.Logf("-seed=%d -histories=%d -mode=%s", seed, *count, *mode)
	labs := newLabs(t, min(*atOnce, max(*count, 2*labsPerSource))) // shrinking needs several
	histories := make([]history, *count)
	for i := range histories {
		seed := seed + uint64(i)
		histories[i] = generate(seed, labs.major, *mode == "ddl" || *mode == "both" && seed%3 == 1)
	}
	labs.check(t, histories)
}

// check runs histories, and reports each failure shrunk.
func (labs labs) check(t *testing.T, histories []history) {
	began := time.Now()
	var failures []outcome
	var ran, refused int
	for _, o := range labs.runAll(t.Context(), histories) {
		ran += len(o.ran.actions)
		refused += o.refused
		if o.failure != nil {
			failures = append(failures, o)
		}
	}
	t.Logf("%d of %d histories failed, in %.0f s; %d actions ran and %d were refused",
		len(failures), len(histories), time.Since(began).Seconds(), ran, refused)

	shrinking, cancel := context.WithTimeout(t.Context(), *shrinkTime)
	defer cancel()
	for _, o := range failures {
		t.Error(report(shrink(shrinking, o, func(candidates []history) []outcome { return labs.runAll(t.Context(), candidates) })))
	}
	if len(histories) >= 10 {
		require.Less(t, refused, ran/3, "so many statements are refused that the histories test little")
	}
}

func report(o outcome) string {
	h := o.ran
	mode, with := "rows", string(h.publication)
	if h.ddl {
		mode = "ddl"
	}
	if h.copies {
		with += " and copies"
	}
	text := fmt.Sprintf("-seed=%d -histories=1 -mode=%s, with %s: %v\n\n%s%s\n", h.seed, mode, with, o.failure, h.fixture, strings.Join(o.script, "\n"))
	if h.counted {
		text += "-- Each transaction after the producer's start also wrote its number to bystander.counter.\n"
	}
	if *showLog || o.failure.symptom == hung {
		text += "\n" + o.log
	}
	return text
}

func TestASeedDecidesItsHistory(t *testing.T) {
	require.Equal(t, generate(7, 15, true), generate(7, 15, true))
	require.NotEqual(t, generate(7, 15, false).actions, generate(8, 15, false).actions)
}

// A change to the target stands in for each fault that the oracle must see.
func TestOracleSeesFaults(t *testing.T) {
	l := newLab(t, testenv.Database(t), testenv.Database(t))
	ctx := t.Context()
	h := history{publication: ownList, counted: true, fixture: `CREATE SCHEMA bystander;
		CREATE TABLE bystander.plain AS SELECT 1 AS id, 'x' AS a; CREATE TABLE bystander.counter AS SELECT 0 AS n`}
	for _, conn := range []*pgx.Conn{l.source, l.target} {
		_, err := conn.Exec(ctx, h.fixture)
		require.NoError(t, err)
	}
	o := oracle{lab: l, history: h}
	require.NoError(t, o.check(ctx, sightings{}))
	require.ErrorContains(t, o.check(ctx, sightings{copied: "bystander.plain"}), string(bystanderCopied))

	for _, fault := range []string{"UPDATE bystander.plain SET a = NULL", "INSERT INTO bystander.plain TABLE bystander.plain", "DROP TABLE bystander.plain"} {
		_, err := l.target.Exec(ctx, "BEGIN; "+fault)
		require.NoError(t, err)
		require.ErrorContains(t, o.check(ctx, sightings{}), string(wrongRows), fault)

		passing, err := readState(ctx, l.target, mirroredTables)
		require.NoError(t, err)
		_, err = l.target.Exec(ctx, "ROLLBACK")
		require.NoError(t, err)
		require.ErrorContains(t, o.check(ctx, sightings{states: []state{passing}}), string(wrongOnTheWay), fault)
	}
}
