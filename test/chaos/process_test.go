package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

// The command's exit codes.
const (
	exitFailed = 3
	exitBroken = 4 // given only for the library's typed errors
)

// What a producer logs when backfills begin and end.
const (
	logBegun = "taking a snapshot"
	logEnded = "a snapshot is complete"
)

// process is one run of the command.
type process struct {
	*daemon.Process
	w    *world
	cmd  *exec.Cmd
	name string // also its application_name
	// expected is set once its end is no surprise.
	expected bool
}

// start runs a subcommand. In its arguments, NAME stands for the process's name.
func (w *world) start(subcommand string, args ...string) *process {
	w.t.Helper()
	p := &process{w: w, name: fmt.Sprint(subcommand, "-", len(w.processes))}
	limit := "unlimited"
	if w.diskBlocks > 0 {
		limit = strconv.Itoa(w.diskBlocks)
	}
	p.cmd = exec.Command("sh", "-c", "ulimit -f "+limit+` && exec "$@" >"$0"`, p.file("out"), testenv.Binary(w.t), subcommand,
		"--registry", w.registry, "--namespace", w.namespace, "--log-level", "debug")
	for _, arg := range args {
		p.cmd.Args = append(p.cmd.Args, strings.ReplaceAll(arg, "=NAME", "="+p.name))
	}
	require.NoError(w.t, os.WriteFile(p.file("out"), nil, 0o600))
	var err error
	p.Process, err = daemon.Start(p.cmd, daemon.Options{Log: p.file("log"), KillSignal: syscall.SIGKILL})
	require.NoError(w.t, err)
	w.processes = append(w.processes, p)
	return p
}

func (w *world) produce(args ...string) *process {
	if w.ddl {
		args = append(args, "--ddl", "--keyless", "full")
	}
	return w.start("produce", append(args, "--source", w.source.proxied()+"&application_name=NAME",
		"--brokers", strings.Join(w.kafka.Addrs(), ","), "--partitions", "3", "--spill-dir", w.spillDir)...)
}

// apply and tail have the smallest budget, so that large transactions spill.
func (w *world) apply(args ...string) *process {
	if w.ddl {
		args = append(args, "--ddl", "--allow-superuser")
	} else {
		args = append(args, "--evolve")
	}
	return w.start("apply", append(args, "--target", w.target.proxied()+"&application_name=NAME",
		"--memory-bytes", "256KiB", "--spill-dir", w.spillDir)...)
}

// tail goes on after the last whole line of its predecessor, which must have ended.
func (w *world) tail() *process {
	return w.tailInto(&w.output)
}

func (w *world) tailInto(output *transcript) *process {
	args := []string{"--json", "--memory-bytes", "256KiB", "--spill-dir", w.spillDir}
	if lines := output.read(); len(lines) > 0 {
		args = append(args, "--from", lines[len(lines)-1].position)
	}
	p := w.start("tail", args...)
	output.ddl = w.ddl
	output.follow(p.file("out"))
	return p
}

func (p *process) file(kind string) string { return filepath.Join(p.w.dir, p.name+"."+kind) }

func (p *process) log() string {
	text, err := os.ReadFile(p.file("log"))
	require.NoError(p.w.t, err)
	return string(text)
}

func (p *process) said(text string) bool { return strings.Contains(p.log(), text) }

func (p *process) awaitLog(text string) {
	p.w.t.Helper()
	p.w.await(fmt.Sprintf("%s to log %q", p.name, text), func() bool { return p.said(text) })
}

// cameUp reports whether it has reached its servers. Until then it may give up.
func (p *process) cameUp() bool {
	out, err := os.Stat(p.file("out"))
	require.NoError(p.w.t, err)
	return out.Size() > 0 || slices.ContainsFunc([]string{"opened an epoch", "standing by", "applying"}, p.said)
}

func (p *process) kill() {
	p.expected = true
	p.Kill()
}

// Signals fail only if the process has ended, which await reports.
func (p *process) freeze() { _ = p.cmd.Process.Signal(syscall.SIGSTOP) }
func (p *process) wake()   { _ = p.cmd.Process.Signal(syscall.SIGCONT) }

// exits waits for the process to end with a code, and last words with each text.
func (p *process) exits(code int, texts ...string) {
	t := p.w.t
	t.Helper()
	testenv.Eventually(t, patience, p.name+" to exit", func() bool { return !p.Running() })
	p.expected = true
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		t.Fatalf("%s exited with %d, want %d", p.name, got, code)
	}
	_, lastWords, _ := strings.Cut("\n"+p.log(), "\nunbottle: ")
	for _, text := range texts {
		if !strings.Contains(lastWords, text) {
			t.Fatalf("%s stopped with %q, want %q in it", p.name, lastWords, text)
		}
	}
}

// await polls until done, and fails at once if a process ends unasked.
func (w *world) await(what string, done func() bool) time.Duration {
	w.t.Helper()
	begun := time.Now()
	testenv.Eventually(w.t, patience, what, func() bool {
		if w.supervise != nil {
			w.supervise()
			return done()
		}
		for _, p := range w.processes {
			if !p.Running() && !p.expected {
				w.t.Fatalf("%s ended (%v) during the wait for %s", p.name, p.cmd.ProcessState, what)
			}
		}
		return done()
	})
	return time.Since(begun)
}

// stopProcesses kills them all, and after a failure shows what the latest said.
func (w *world) stopProcesses() {
	const recent, lines = 6, 25
	for i, p := range w.processes {
		telling := p.Running() || !p.expected || i >= len(w.processes)-recent
		if p.kill(); w.t.Failed() && telling {
			log := strings.Split(p.log(), "\n")
			w.t.Logf("the log of %s ends:\n%s", p.name, strings.Join(log[max(0, len(log)-lines):], "\n"))
		}
	}
	if w.t.Failed() {
		w.t.Logf("all logs are in %s", w.dir)
	} else {
		os.RemoveAll(w.dir)
	}
}
