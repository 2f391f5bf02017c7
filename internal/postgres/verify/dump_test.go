package verify

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestNoticesDDLBetweenSnapshotAndDump(t *testing.T) {
	t.Parallel()
	source, target := testenv.Database(t), testenv.Database(t)
	source.Exec(t, "CREATE TABLE a (id int); CREATE TYPE early AS ENUM ()")
	target.Exec(t, "CREATE TABLE a (id int)")
	c := &comparison{Options: Options{Source: source.URL, Target: target.URL, Logger: slog.New(slog.DiscardHandler)}}
	defer c.close()
	require.NoError(t, c.open(t.Context()))

	_, err := source.Connect(t).Exec(t.Context(), "CREATE TEMP TABLE scratch (id serial PRIMARY KEY)")
	require.NoError(t, err)
	require.NoError(t, c.compareSchemas(t.Context()))
	require.Len(t, c.report.Schema.Differences, 1)
	require.False(t, c.report.Schema.Raced)

	source.Exec(t, "CREATE TYPE late AS ENUM ()")
	require.NoError(t, c.compareSchemas(t.Context()))
	require.Contains(t, c.report.Text(), "DDL kept coming")

	_, err = source.Connect(t).Exec(t.Context(), "CREATE TABLE b (); COMMIT; BEGIN; LOCK b")
	require.NoError(t, err)
	require.ErrorIs(t, c.compareSchemas(t.Context()), errOutrun)
}
