package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/producer"
)

const (
	exitOK          = 0
	exitFound       = 1
	exitUsage       = 2
	exitFailed      = 3
	exitBroken      = 4
	exitInterrupted = 130
)

const exitCodesHelp = `Exit codes:
  0    done, or stopped by a signal while running until stopped
  1    verify found a difference, or doctor a problem
  2    the command line is wrong
  3    the command failed; the message names the cause and the remedy
  4    the stream is broken (data loss, a lost slot, drift): restarting will not help
  130  stopped by a signal before it was done`

// errFound ends a check that has already printed what it found.
var errFound = errors.New("the check found something")

// usageError is a fault of the command line that only a command can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// untilStopped is for commands that are meant to end by a signal.
func untilStopped(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

// passwords matches those in a connection string that was given to the wrong flag.
var passwords = regexp.MustCompile(`(://[^\s:/@]*:)[^\s@]+(@)|(password ?= ?)(?:'[^']*'|[^\s&"]+)`)

func explain(err error) string {
	text := passwords.ReplaceAllString(inFlags(err.Error()), "${1}${3}***${2}")
	return printable(strings.TrimSpace(strings.ReplaceAll(text, "\n\t", "\n  ")))
}

// exit reports how a command ended.
func (a *app) exit(ctx context.Context, command *cobra.Command, err error) int {
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFound):
		return exitFound
	case misused || !a.started:
		fmt.Fprintf(a.stderr, "unbottle: %s\nSee `%s --help`.\n", explain(err), command.CommandPath())
		return exitUsage
	case ctx.Err() != nil:
		a.log.Warn("interrupted")
		return exitInterrupted
	case a.logFormat == "json":
		a.log.Error("failed", "error", explain(err))
	default:
		fmt.Fprintf(a.stderr, "unbottle: %s\n", explain(err))
	}
	_, lost := errors.AsType[*unbottle.DataLossError](err)
	_, drifted := errors.AsType[*pgsink.DriftError](err)
	for _, broken := range []error{producer.ErrCannotResume, unbottle.ErrPositionExpired, unbottle.ErrPositionMismatch, unbottle.ErrNamespaceGone} {
		lost = lost || errors.Is(err, broken)
	}
	if lost || drifted {
		return exitBroken
	}
	return exitFailed
}
