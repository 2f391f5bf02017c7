//go:build django

package django

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

// patience bounds every wait. It is generous, since tests share the machine.
const patience = 2 * time.Minute

// pipeline runs the built command, configured by variables as in the runbook.
type pipeline struct {
	t              *testing.T
	env            []string
	producer, sink *service
}

func newPipeline(t *testing.T, source, target *testenv.DB) *pipeline {
	p := &pipeline{t: t, env: append(os.Environ(),
		"UNBOTTLE_SOURCE="+source.URL, "UNBOTTLE_TARGET="+target.URL, "UNBOTTLE_NAMESPACE="+testenv.Namespace(t),
		"UNBOTTLE_REGISTRY=zk://"+testenv.ZooKeeper(t))}
	p.producer = p.service("produce", "--ddl", "--partitions", "1", "--brokers", strings.Join(testenv.Kafka(t), ","))
	p.sink = p.service("apply", "--ddl")
	return p
}

func (p *pipeline) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, testenv.Binary(p.t), args...)
	cmd.Env = p.env
	return cmd
}

// run runs a subcommand that must succeed.
func (p *pipeline) run(args ...string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	output(p.t, p.command(ctx, args...))
}

// await fails at once if the producer or the sink stops by itself.
func (p *pipeline) await(what string, done func() bool) {
	p.t.Helper()
	testenv.Eventually(p.t, patience, what, func() bool {
		p.producer.requireRunning()
		p.sink.requireRunning()
		return done()
	})
}

// service is a subcommand that is started again and again, with one log.
type service struct {
	*pipeline
	args    []string
	logFile string
	cmd     *exec.Cmd
	process *daemon.Process
}

func (p *pipeline) service(args ...string) *service {
	s := &service{pipeline: p, args: args, logFile: filepath.Join(p.t.TempDir(), "log")}
	p.t.Cleanup(func() {
		if s.process == nil {
			return
		}
		if s.process.Kill(); p.t.Failed() {
			log := s.log()
			p.t.Logf("the log of %s ends:\n%s", args[0], log[max(0, len(log)-6000):])
		}
	})
	return s
}

func (s *service) start(more ...string) {
	s.t.Helper()
	s.cmd = s.command(context.Background(), s.args...)
	s.cmd.Args = append(s.cmd.Args, more...)
	var err error
	s.process, err = daemon.Start(s.cmd, daemon.Options{Log: s.logFile, KillSignal: syscall.SIGKILL})
	require.NoError(s.t, err)
}

func (s *service) requireRunning() {
	s.t.Helper()
	require.True(s.t, s.process.Running(), "%s has stopped by itself", s.args[0])
}

func (s *service) kill() {
	s.t.Helper()
	s.requireRunning()
	s.process.Kill()
}

func (s *service) stop() {
	s.t.Helper()
	s.requireRunning()
	require.True(s.t, s.process.Stop(syscall.SIGTERM, patience), "%s ignores SIGTERM", s.args[0])
	require.Zero(s.t, s.cmd.ProcessState.ExitCode(), "the exit code of %s", s.args[0])
}

func (s *service) log() string {
	text, err := os.ReadFile(s.logFile)
	require.NoError(s.t, err)
	return string(text)
}
