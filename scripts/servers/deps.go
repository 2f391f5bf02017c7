package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/unbottle/unbottle/internal/testenv/jvm"
	"github.com/unbottle/unbottle/internal/testenv/python"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

// installDeps installs what the servers need, and extra, all in one go: a user
// who may not install gets a single line to run.
func installDeps(ctx context.Context, out io.Writer, extra ...prereq.Need) error {
	if err := install(ctx, out, slices.Concat([]prereq.Need{pgserver.Need}, jvm.Needs(), extra)...); err != nil {
		return err
	}
	return jvm.Prefetch(ctx, out)
}

// installTestDeps adds what only the tests need.
func installTestDeps(ctx context.Context, out io.Writer) error {
	if err := installDeps(ctx, out, slices.Concat(raceDetectorNeeds(), localeNeeds(), []prereq.Need{python.Need})...); err != nil {
		return err
	}
	_, err := python.Interpreter(ctx, out)
	return err
}

// printPython keeps all but the path off out, which the Makefile reads.
func printPython(ctx context.Context, out io.Writer) error {
	if err := install(ctx, os.Stderr, python.Need); err != nil {
		return err
	}
	interpreter, err := python.Interpreter(ctx, os.Stderr)
	if err == nil {
		fmt.Fprintln(out, interpreter)
	}
	return err
}

// localeNeeds are for the tests of money, which compile the locales of two currencies.
func localeNeeds() []prereq.Need {
	if runtime.GOOS != "linux" || prereq.OnPath("localedef")() != nil {
		return nil // macOS has them compiled, and musl has none
	}
	return []prereq.Need{{
		Name: "the C library's locale sources",
		Check: func() error {
			_, err := os.Stat("/usr/share/i18n/locales/ja_JP")
			return err
		},
		Packages: map[string]string{"apt-get": "locales", "dnf": "glibc-locale-source", "pacman": "glibc"},
	}}
}

func raceDetectorNeeds() []prereq.Need {
	if runtime.GOOS == "darwin" {
		return nil // There it works without cgo.
	}
	return []prereq.Need{{
		Name:  "gcc (for the race detector)",
		Check: prereq.OnPath("gcc"),
		Packages: map[string]string{
			"apt-get": "gcc libc6-dev",
			"dnf":     "gcc",
			"apk":     "gcc musl-dev",
			"pacman":  "gcc",
			"brew":    "gcc",
		},
	}}
}
