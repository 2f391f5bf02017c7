package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

const (
	pollEvery = 10 * time.Millisecond
	// patience is how long any one step may take.
	patience = 15 * time.Minute
)

// A process is a contender's program, which runs until it is stopped so that
// its use of CPU and memory can be read first.
type process struct {
	*daemon.Process
	name string
}

// start runs a program until the trial ends, at the latest.
func (t *trial) start(name, program string, args ...string) (process, error) {
	p, err := daemon.Start(exec.Command(program, args...), daemon.Options{
		Log: filepath.Join(t.lab.dir, t.lab.newName()+".log"), KillSignal: syscall.SIGKILL,
	})
	if err == nil {
		t.atEnd(p.Kill)
	}
	return process{p, name}, err
}

func stopAll(processes ...process) error {
	for _, p := range processes {
		if !p.Stop(syscall.SIGTERM, time.Minute) {
			return fmt.Errorf("%s did not stop within a minute", p.name)
		}
	}
	return nil
}

type condition func(context.Context) (bool, error)

// await polls until done holds. It fails, with the end of the log, if one of the
// processes exits first.
func await(ctx context.Context, done condition, processes ...process) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if holds, err := done(ctx); holds || err != nil && ctx.Err() == nil {
			return err
		}
		for _, p := range processes {
			if !p.Running() || ctx.Err() != nil {
				return fmt.Errorf("%s: %w", p.name, p.Await(ctx, func(context.Context) error { return errors.New("unfinished") }))
			}
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}
