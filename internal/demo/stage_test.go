package demo

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

func TestWithoutPostgresTheDemoPrintsTheLineAndRunsNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "brew"), []byte("#!/bin/sh\n: > \"$0.ran\""), 0o755))
	postgres := pgserver.Need
	postgres.Check = prereq.OnPath("initdb")
	require.ErrorContains(t, requirePostgres(postgres), "\n  brew install postgresql@17")
	require.NoFileExists(t, filepath.Join(dir, "brew.ran"))
}
