// Package daemon runs a server as a child process that logs to a file. On Linux
// the server dies with its parent, unless it is detached.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Options says how a server is tied to its parent.
type Options struct {
	// Log is the file that the server's output is appended to.
	Log string
	// KillSignal ends the server and its own children at once.
	KillSignal syscall.Signal
	// Detach lets the server outlive its parent and the terminal.
	Detach bool
}

// A Process is a server that was started, and may have exited since.
type Process struct {
	cmd    *exec.Cmd
	opts   Options
	exited chan struct{}
}

// Start starts cmd, without waiting for it to be ready.
func Start(cmd *exec.Cmd, opts Options) (*Process, error) {
	log, err := os.OpenFile(opts.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if opts.Detach {
		cmd.SysProcAttr.Setsid = true
	} else {
		tieToParent(cmd.SysProcAttr, opts.KillSignal)
	}

	p := &Process{cmd: cmd, opts: opts, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux counts the forking thread as the parent, so that thread must stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is kept in cmd.ProcessState.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the server's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the server has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Await polls ready until it returns nil. If the server exits or ctx ends
// first, the error includes the end of the server's log.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("the server stopped (%v); its log ends:\n%s", p.cmd.ProcessState, p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("the server is not ready (%w): %w; its log ends:\n%s", err, ctx.Err(), p.logTail())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop sends sig and reports whether the server exited within patience.
func (p *Process) Stop(sig syscall.Signal, patience time.Duration) bool {
	_ = p.cmd.Process.Signal(sig) // It fails only if the server is already gone.
	select {
	case <-p.exited:
		return true
	case <-time.After(patience):
		return false
	}
}

// Kill ends the server as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	if !p.Stop(p.opts.KillSignal, 10*time.Second) {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

func (p *Process) logTail() string {
	log, err := os.ReadFile(p.opts.Log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}
