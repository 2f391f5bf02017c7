// Package prereq finds which programs are missing, and words the command line
// that would install them. It runs nothing.
package prereq

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A Need is a program that may have to be installed.
type Need struct {
	// Name is what people call it, such as "Java 17 or later".
	Name string
	// Check returns nil if it is there, and otherwise what is wrong.
	Check func() error
	// Packages gives its space-separated packages for each of apt-get, dnf,
	// apk, pacman and brew.
	Packages map[string]string
}

// OnPath returns a check for a program on PATH.
func OnPath(program string) func() error {
	return func() error {
		_, err := exec.LookPath(program)
		return err
	}
}

type manager struct {
	name     string
	refresh  string // arguments that update the package list, where that is a step of its own
	install  string // arguments that go before the packages
	needRoot bool
}

var managers = []manager{
	{name: "apt-get", refresh: "update -qq", install: "install -y -qq", needRoot: true},
	{name: "dnf", install: "install -y", needRoot: true},
	{name: "apk", install: "add", needRoot: true},
	{name: "pacman", install: "-S --needed --noconfirm", needRoot: true},
	{name: "brew", install: "install"},
}

// Missing is some programs that are not installed.
type Missing struct {
	// Names lists them for people.
	Names string
	// Line is the shell command that installs them all.
	Line string
	// Sudo is set if Line uses sudo.
	Sudo bool
}

// Find returns the needs that are missing, or nil if none is. It fails if some
// are and it knows of no way to install them.
func Find(needs ...Need) (*Missing, error) {
	var absent []Need
	var names []string
	for _, need := range needs {
		if need.Check() != nil {
			absent = append(absent, need)
			names = append(names, need.Name)
		}
	}
	if len(absent) == 0 {
		return nil, nil
	}
	what := strings.Join(names, ", ")
	m, found := findManager()
	if !found {
		return nil, fmt.Errorf("missing %s, and no known package manager is on PATH: install by hand and try again", what)
	}
	sudo := m.needRoot && os.Geteuid() != 0
	return &Missing{Names: what, Line: m.commandLine(absent, sudo), Sudo: sudo}, nil
}

func findManager() (manager, bool) {
	for _, m := range managers {
		if _, err := exec.LookPath(m.name); err == nil {
			return m, true
		}
	}
	return manager{}, false
}

func (m manager) commandLine(needs []Need, sudo bool) string {
	program := m.name
	if sudo {
		program = "sudo " + program
	}
	words := []string{program, m.install}
	if m.refresh != "" {
		words = []string{program, m.refresh, "&&", program, m.install}
	}
	for _, need := range needs {
		words = append(words, need.Packages[m.name])
	}
	return strings.Join(words, " ")
}
