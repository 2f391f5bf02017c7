// Servers is the part of the Makefile that installs, starts and stops
// Postgres, Kafka and ZooKeeper for development.
//
// Usage:
//
//	go run ./scripts/servers up | down | deps | postgres | python
//
// python prints the path of an interpreter that has the pinned packages.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Join(os.Args[1:], " "), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, command string, out io.Writer) error {
	switch command {
	case "up":
		return up(ctx, out)
	case "down":
		return down(out)
	case "deps":
		return installTestDeps(ctx, out)
	case "postgres":
		return install(ctx, out, pgserver.Need)
	case "python":
		return printPython(ctx, out)
	default:
		return errors.New("usage: go run ./scripts/servers up | down | deps | postgres | python")
	}
}
