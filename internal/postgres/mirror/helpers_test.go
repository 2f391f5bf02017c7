package mirror

import (
	"context"
	"iter"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type row = consumertest.Row

// lanes says, by name, whether a lane is the ordered one.
var lanes = map[string]bool{"folded": false, "ordered": true}

// applyOnce makes a single pass, so that a second try in the ordered lane cannot
// hide a fault of the folded one.
func applyOnce(t testing.TB, db *testenv.DB, source *consumertest.Source, ordered bool) error {
	t.Helper()
	source.Close()
	log := slog.New(slog.DiscardHandler)
	cfg, err := pgdial.Config("target", db.URL, Settings)
	require.NoError(t, err)
	session, err := sinkstate.Open(t.Context(), cfg, t.Name(), log, func(sinkstate.Advance) {})
	require.NoError(t, err)
	defer session.Close()
	m := &Mirror{Log: log, OnSnapshot: func(int64) {}, OnWait: func(what string) { t.Fatal(what) }}
	if testing.Verbose() {
		m.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	if ordered {
		m.suspect = unbottle.Position(position.Hide(position.Fields{Mark: 1 << 60}))
	}
	from := session.Position()
	_, err = m.Apply(t.Context(), session, func(ctx context.Context) iter.Seq2[*unbottle.Transaction, error] {
		return source.Follow(ctx, from)
	})
	return err
}

func expect(t testing.TB, db *testenv.DB, sql, want string) {
	t.Helper()
	if got := db.Query(t, sql); got != want {
		t.Errorf("%s\ngot:\n%.2000s\nwant:\n%.2000s", sql, got, want)
	}
}

// times makes enough changes for the bulk statements.
func times(change func(i int) consumertest.Change) (changes []consumertest.Change) {
	for i := range 2 * bulkFrom {
		changes = append(changes, change(i))
	}
	return changes
}
