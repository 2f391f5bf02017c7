//go:build django

package django

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// site is the application in ./project, on one database.
type site struct {
	t  *testing.T
	db *testenv.DB
}

// as returns the same database, reached as another role.
func as(role string, db *testenv.DB) *testenv.DB {
	return &testenv.DB{URL: strings.Replace(db.URL, "//postgres@", "//"+role+"@", 1), Name: db.Name}
}

// newSite gives the database to an ordinary role, as a deployment would.
func newSite(t *testing.T, db *testenv.DB) site {
	db.Exec(t, "CREATE ROLE site LOGIN; ALTER DATABASE "+db.Name+" OWNER TO site")
	s := site{t, as("site", db)}
	require.Equal(t, "site", s.db.Query(t, "SELECT current_user"))
	return s
}

func (s site) python(args ...string) *exec.Cmd {
	config, err := pgconn.ParseConfig(s.db.URL)
	require.NoError(s.t, err)
	cmd := exec.CommandContext(s.t.Context(), testenv.Python(s.t), args...)
	cmd.Dir = "project"
	cmd.Env = append(os.Environ(), "DJANGO_SETTINGS_MODULE=settings",
		"PGHOST="+config.Host, fmt.Sprint("PGPORT=", config.Port), "PGUSER="+config.User, "PGDATABASE="+config.Database)
	return cmd
}

func (s site) run(args ...string) string {
	s.t.Helper()
	return output(s.t, s.python(args...))
}

// output runs a program that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

// upgrade is Django's migrate, which waits for the test before each migration.
type upgrade struct {
	t      *testing.T
	cmd    *exec.Cmd
	permit io.Writer
	names  *bufio.Scanner
	stderr bytes.Buffer
	// begun counts the migrations so far, and latest names the last of them.
	begun  int
	latest string
}

func (s site) startUpgrade() *upgrade {
	u := &upgrade{t: s.t, cmd: s.python("app.py", "upgrade")}
	stdout, err := u.cmd.StdoutPipe()
	require.NoError(s.t, err)
	u.permit, err = u.cmd.StdinPipe()
	require.NoError(s.t, err)
	u.names, u.cmd.Stderr = bufio.NewScanner(stdout), &u.stderr
	require.NoError(s.t, u.cmd.Start())
	return u
}

// advance begins n more migrations, and returns while the last is running. If there
// are fewer, it waits for their end and returns false.
func (u *upgrade) advance(n int) bool {
	u.t.Helper()
	for range n {
		if !u.names.Scan() {
			err := u.cmd.Wait()
			require.NoError(u.t, err, "after %s:\n%s", u.latest, &u.stderr)
			return false
		}
		u.begun, u.latest = u.begun+1, u.names.Text()
		_, err := fmt.Fprintln(u.permit)
		require.NoError(u.t, err)
	}
	return true
}
