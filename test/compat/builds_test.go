//go:build upgrade

package compat

import (
	"context"
	"flag"
	"io"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/command"
)

var release = flag.String("release", "", "the released `commit`")

const repository = "../.."

// buildRelease builds the released command from the repository's history.
func buildRelease(t *testing.T) command.Main {
	require.NotEmpty(t, *release, "give -release, as `make test-upgrade` does")
	dir := t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	runTool(t, repository, "git", "archive", "--output", archive, *release)
	runTool(t, dir, "tar", "-xf", archive)
	binary := filepath.Join(t.TempDir(), "unbottle")
	runTool(t, dir, "go", "build", "-trimpath", "-o", binary, "./cmd/unbottle")
	return func(ctx context.Context, args []string, stdout, stderr io.Writer) int {
		process := exec.CommandContext(ctx, binary, args...)
		process.Stdout, process.Stderr = stdout, stderr
		process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
		_ = process.Run() // the exit code is -1 unless it ran to its end
		return process.ProcessState.ExitCode()
	}
}

func runTool(t *testing.T, dir, name string, args ...string) string {
	tool := exec.CommandContext(t.Context(), name, args...)
	tool.Dir, tool.Stderr = dir, t.Output()
	out, err := tool.Output()
	require.NoError(t, err, "%s %q", name, args)
	return string(out)
}
