package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

// install gets the needs that are missing from the system's package manager,
// saying so on out first. It never asks for a password: where one is needed, the
// error gives the line to run.
func install(ctx context.Context, out io.Writer, needs ...prereq.Need) error {
	missing, err := prereq.Find(needs...)
	if missing == nil {
		return err
	}
	if missing.Sudo && exec.CommandContext(ctx, "sudo", "-n", "true").Run() != nil {
		return fmt.Errorf("missing %s, and installing needs root: run this and try again:\n  %s", missing.Names, missing.Line)
	}

	fmt.Fprintf(out, "Missing %s. Installing with:\n  %s\n", missing.Names, missing.Line)
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", missing.Line)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	cmd.Stdout, cmd.Stderr = out, out
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("install %s: %w: fix what was reported, then run:\n  %s", missing.Names, err, missing.Line)
	}
	for _, need := range needs {
		if err := need.Check(); err != nil {
			return fmt.Errorf("the package manager ran, but did not provide %s: %w", need.Name, err)
		}
	}
	return nil
}
