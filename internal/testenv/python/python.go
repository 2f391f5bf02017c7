// Package python keeps a virtual environment with the pinned packages of
// requirements.txt, which pip fetches once into the user's cache directory.
package python

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/unbottle/unbottle/internal/testenv/dirlock"
	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

//go:embed requirements.txt
var requirements []byte

// Need is a Python that can make the environment.
var Need = prereq.Need{
	Name: "Python 3.11 or later",
	Check: func() error {
		_, err := installed()
		return err
	},
	Packages: map[string]string{"apt-get": "python3 python3-venv", "dnf": "python3", "apk": "python3", "pacman": "python", "brew": "python"},
}

// Debian ships ensurepip apart from Python.
const fitness = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"

func installed() (string, error) {
	for _, name := range []string{"python3", "python3.13", "python3.12", "python3.11"} {
		if exec.Command(name, "-c", fitness).Run() == nil {
			return name, nil
		}
	}
	return "", errors.New("no Python 3.11 or later with its venv module is on PATH: run `make deps`, or install one")
}

// Interpreter returns the environment's python. Run its tools with -m. If it has to make
// the environment first, it says so on out. Several processes may call it at once.
func Interpreter(ctx context.Context, out io.Writer) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a place for Python's packages: %w: set HOME", err)
	}
	digest := sha256.Sum256(requirements)
	dir := filepath.Join(cache, "unbottle", "python", fmt.Sprintf("%x", digest[:8]))
	if err := ensure(ctx, dir, out); err != nil {
		return "", fmt.Errorf("make a Python environment: %w", err)
	}
	return interpreterIn(dir), nil
}

func interpreterIn(dir string) string { return filepath.Join(dir, "bin", "python") }

// ensure makes dir appear whole or not at all.
func ensure(ctx context.Context, dir string, out io.Writer) error {
	cache := filepath.Dir(dir)
	lock, err := dirlock.Take(cache)
	if err != nil {
		return err
	}
	defer lock.Close()
	// This also fails once the Python that it links to has been removed or upgraded.
	if exec.CommandContext(ctx, interpreterIn(dir), "-c", "import wagtail").Run() == nil {
		return nil
	}

	python, err := installed()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Fetching Wagtail, ruff and mypy with pip. This happens once.")
	partial, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	list := filepath.Join(partial, "requirements.txt")
	if err := os.WriteFile(list, requirements, 0o644); err != nil {
		return err
	}
	if said, err := exec.CommandContext(ctx, python, "-m", "venv", partial).CombinedOutput(); err != nil {
		return fmt.Errorf("%s -m venv: %w\n%s", python, err, said)
	}
	pip := exec.CommandContext(ctx, interpreterIn(partial), "-m", "pip", "install", "--quiet", "--requirement", list)
	if said, err := pip.CombinedOutput(); err != nil {
		return fmt.Errorf("pip: %w: it must be able to reach its index\n%s", err, said)
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}
