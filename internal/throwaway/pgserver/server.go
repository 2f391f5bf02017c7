// Package pgserver runs a throwaway Postgres cluster from the installed
// binaries, ready for logical replication.
//
// The server listens only on loopback or in a network namespace of its own. It
// trusts every connection and does not sync to disk, so keep nothing of value in
// it. Call [Server.Stop] when done.
package pgserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

// The signals that select Postgres's shutdown modes.
const (
	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT
)

const (
	startTimeout    = 2 * time.Minute
	shutdownTimeout = 30 * time.Second
)

// Options configures a server. The zero value is ready to use.
type Options struct {
	// Port defaults to a free one.
	Port int
	// Dir is the data directory. A cluster already in it is started as it is.
	// Under root, the user postgres must be able to reach it. The default is a
	// temporary directory, which Stop removes.
	Dir string
	// BinDir holds initdb and postgres. The default is where [Tool] looks.
	BinDir string
	// Settings are added to the defaults, and override them.
	Settings map[string]string
	// Detach lets the server outlive this process.
	Detach bool
	// OwnNetwork starts the server in a new network namespace, which ends with it.
	// That takes root. The caller links it to its own, and sets [Server.Host].
	OwnNetwork bool
}

// A Server is a Postgres cluster whose superuser is postgres. Its methods that
// start and stop it must not be called concurrently.
type Server struct {
	// Host is the address in the server's URLs.
	Host string
	Port int
	// Dir is the data directory. The server's log is server.log within it.
	Dir string

	binDir    string
	temporary bool
	detach    bool
	apart     bool
	account   *syscall.Credential
	process   *daemon.Process
}

// Start creates a cluster and returns once it accepts connections. The server
// keeps running after ctx ends.
func Start(ctx context.Context, opts Options) (*Server, error) {
	s, err := newServer(opts)
	if err != nil {
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	if err = s.initialize(ctx, opts.Settings); err == nil {
		err = s.launch(ctx)
	}
	if err != nil {
		s.Stop()
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	return s, nil
}

// newServer fills in the defaults.
func newServer(opts Options) (s *Server, err error) {
	s = &Server{Host: "127.0.0.1", Port: opts.Port, binDir: opts.BinDir, temporary: opts.Dir == "", detach: opts.Detach, apart: opts.OwnNetwork}
	if s.account, err = serverAccount(); err != nil {
		return nil, err
	}
	if s.binDir == "" {
		if s.binDir, err = findBinDir(); err != nil {
			return nil, err
		}
	}
	if s.Port == 0 {
		if s.Port, err = daemon.FreePort(); err != nil {
			return nil, err
		}
	}
	if s.temporary {
		s.Dir, err = os.MkdirTemp("", "unbottle-postgres-")
	} else {
		s.Dir, err = filepath.Abs(opts.Dir)
	}
	return s, err
}

// URL returns the superuser's connection URL for a database.
func (s *Server) URL(db string) string {
	return fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", net.JoinHostPort(s.Host, strconv.Itoa(s.Port)), url.PathEscape(db))
}

// CreateDatabase creates an empty database and returns its URL.
func (s *Server) CreateDatabase(ctx context.Context, name string) (string, error) {
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err == nil {
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
	}
	if err != nil {
		return "", fmt.Errorf("create database %q: %w", name, err)
	}
	return s.URL(name), nil
}

// PID returns the process id of the server as last started.
func (s *Server) PID() int { return s.process.PID() }

// Stop ends the server and removes its directory, if that is temporary.
// Calling it again is harmless.
func (s *Server) Stop() {
	s.Crash()
	if s.temporary {
		_ = os.RemoveAll(s.Dir) // What is left falls to the system's cleaning.
	}
}

// Crash ends the server with no checkpoint, so that Restart runs crash recovery.
func (s *Server) Crash() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Shutdown performs a fast shutdown. If that takes over 30 seconds, it crashes
// the server and returns an error.
func (s *Server) Shutdown() error {
	if s.process.Stop(fastShutdown, shutdownTimeout) {
		return nil
	}
	s.Crash()
	return fmt.Errorf("a fast shutdown of Postgres took over %v: look for a replication client that does not confirm what it was sent", shutdownTimeout)
}

// Restart starts the server again with the same port and data, after a fast
// shutdown if it is still running.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Shutdown(); err != nil {
		return err
	}
	if err := s.launch(ctx); err != nil {
		s.Crash()
		return fmt.Errorf("restart Postgres: %w", err)
	}
	return nil
}

func (s *Server) initialize(ctx context.Context, settings map[string]string) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	isCluster := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "PG_VERSION" })
	if len(entries) > 0 && !isCluster {
		return fmt.Errorf("%s holds files but no cluster: choose an empty directory", s.Dir)
	}
	if err := errors.Join(os.Chmod(s.Dir, 0o700), handOver(s.Dir, s.account)); err != nil {
		return err
	}
	if !isCluster {
		initdb := s.command(ctx, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
		if out, err := initdb.CombinedOutput(); err != nil {
			if s.account != nil {
				out = fmt.Appendf(out, "It ran as user %d, who must be able to reach %s and %s.", s.account.Uid, s.binDir, s.Dir)
			}
			return fmt.Errorf("initdb: %w\n%s", errors.Join(ctx.Err(), err), out)
		}
	}
	if s.apart {
		if err := os.WriteFile(filepath.Join(s.Dir, "pg_hba.conf"), []byte("host all all samenet trust\n"), 0o600); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(s.Dir, configFile), renderConfig(s.Port, settings), 0o600); err != nil {
		return err
	}
	return handOver(s.Dir, s.account)
}

func (s *Server) launch(ctx context.Context) error {
	if err := daemon.CheckFree(s.Port); err != nil {
		return err
	}
	cmd := s.command(context.WithoutCancel(ctx), "postgres", "-c", "config_file="+filepath.Join(s.Dir, configFile))
	if s.apart {
		cmd.Args = append(cmd.Args, "-c", "listen_addresses=0.0.0.0")
		if err := ownNetwork(cmd.SysProcAttr); err != nil {
			return err
		}
	}
	process, err := daemon.Start(cmd, daemon.Options{
		Log:        filepath.Join(s.Dir, "server.log"),
		KillSignal: immediateShutdown,
		Detach:     s.detach,
	})
	if err != nil {
		return err
	}
	s.process = process
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return process.Await(ctx, s.ready)
}

// ready reads the status in postmaster.pid, as pg_ctl does. Unlike a trial
// connection, that works whatever authentication a test has set up.
func (s *Server) ready(context.Context) error {
	const pidLine, statusLine = 0, 7
	text, err := os.ReadFile(filepath.Join(s.Dir, "postmaster.pid"))
	if err != nil {
		return err
	}
	lines := strings.Split(string(text), "\n")
	if len(lines) <= statusLine || lines[pidLine] != strconv.Itoa(s.PID()) {
		return errors.New("it has reported no status")
	}
	if status := strings.TrimSpace(lines[statusLine]); status != "ready" {
		return fmt.Errorf("its status is %q", status)
	}
	return nil
}

// command prepares one of the server's programs to run on the data directory.
func (s *Server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.binDir, program), append([]string{"-D", s.Dir}, args...)...)
	cmd.Dir = "/" // The server's account may be unable to read ours.
	// Variables such as PGTZ would change the server's defaults.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.account}
	return cmd
}
