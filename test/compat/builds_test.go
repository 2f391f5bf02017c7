//go:build upgrade

package compat

import (
	"context"
	"encoding/json"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/wire"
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
	return build(t, dir, "-trimpath")
}

// buildNext builds this tree as a later release might be: it reads one more version
// of marks, and its snapshot marks need that.
func buildNext(t *testing.T) command.Main {
	original, err := filepath.Abs(repository + "/internal/format/wire/version.go")
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	versions := regexp.MustCompile(`(const Version = |KindSnapshot: +)\d+`)
	require.Len(t, versions.FindAll(source, -1), 2)

	dir := t.TempDir()
	edited, overlay := filepath.Join(dir, "version.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(edited, versions.ReplaceAll(source, []byte("${1}"+strconv.Itoa(wire.Version+1))), 0o600))
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: edited}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replace, 0o600))
	return build(t, repository, "-overlay="+overlay)
}

func build(t *testing.T, module, option string) command.Main {
	binary := filepath.Join(t.TempDir(), "unbottle")
	runTool(t, module, "go", "build", option, "-o", binary, "./cmd/unbottle")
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
