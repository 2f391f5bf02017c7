package pgserver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

// usualFolders are where packages put the server's programs, off PATH.
var usualFolders = []string{
	"/usr/lib/postgresql/*/bin",         // Debian, Ubuntu
	"/usr/pgsql-*/bin",                  // RHEL, Fedora
	"/usr/libexec/postgresql*",          // Alpine
	"/opt/homebrew/opt/postgresql*/bin", // Homebrew on Apple silicon
	"/usr/local/opt/postgresql*/bin",    // Homebrew on Intel
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
	"/usr/local/pgsql/bin", // built from source
}

// Tool returns the path of a Postgres program such as psql or pgbench,
// preferring the one installed with the server. The server is the one in
// $PG_BIN if that is set, else on PATH, else the newest in the usual folders.
func Tool(name string) (string, error) {
	dir, err := findBinDir()
	if err != nil {
		return "", err
	}
	// PATH may hold links to only some of an installation's programs.
	initdb, err := filepath.EvalSymlinks(filepath.Join(dir, "initdb"))
	if err != nil {
		return "", err
	}
	for _, candidate := range []string{filepath.Join(dir, name), filepath.Join(filepath.Dir(initdb), name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("no %s in %s or on PATH: install Postgres's client and contrib packages, or set PG_BIN", name, dir)
}

// Need is a Postgres server in a place where [Start] finds one. A wrong PG_BIN
// counts as met: installing would not mend it, and Start explains it.
var Need = prereq.Need{
	Name: "Postgres",
	Check: func() error {
		if os.Getenv("PG_BIN") != "" {
			return nil
		}
		_, err := findBinDir()
		return err
	},
	Packages: map[string]string{
		"apt-get": "postgresql",
		"dnf":     "postgresql-server postgresql-contrib",
		"apk":     "postgresql postgresql-contrib",
		"pacman":  "postgresql",
		"brew":    "postgresql@17",
	},
}

func findBinDir() (string, error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		if !hasServer(dir) {
			return "", fmt.Errorf("PG_BIN is %s, which lacks initdb or postgres: point it at the server's bin folder, or unset it", dir)
		}
		return filepath.Abs(dir)
	}
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range usualFolders {
		matches, _ := filepath.Glob(pattern) // It fails only on a malformed pattern.
		slices.SortFunc(matches, func(a, b string) int { return cmp.Compare(versionIn(b), versionIn(a)) })
		dirs = append(dirs, matches...)
	}
	if i := slices.IndexFunc(dirs, hasServer); i >= 0 {
		return filepath.Abs(dirs[i])
	}
	return "", errors.New("no Postgres server on PATH or in the usual folders: install one, or set PG_BIN to the folder that holds initdb")
}

// hasServer wants both programs, since some client packages bring initdb alone.
func hasServer(dir string) bool {
	_, noInitdb := exec.LookPath(filepath.Join(dir, "initdb"))
	_, noServer := exec.LookPath(filepath.Join(dir, "postgres"))
	return dir != "" && noInitdb == nil && noServer == nil
}

var number = regexp.MustCompile(`\d+`)

// versionIn returns the first number in path, or 0.
func versionIn(path string) int {
	version, _ := strconv.Atoi(number.FindString(path))
	return version
}
