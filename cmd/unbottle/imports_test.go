package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/unbottle/unbottle/"

// The folders show the architecture only while these hold. Indirect imports count.
func TestImportRules(t *testing.T) {
	for _, rule := range []struct{ name, packages, banned string }{
		{"the command holds no test infrastructure or installer", "cmd/unbottle", `^testing$|testify|/internal/testenv|/scripts/`},
		{"the library starts no server", "producer/... consumer/... registry/...", `/internal/(throwaway|testenv|demo)|/kfake`},
		{"Postgres's side knows nothing of Kafka's", "internal/postgres/...", `/internal/format/(wire|rowcodec)|/internal/kafka`},
		{"the public cores know no server", "reorder watermark", `/pgconn$|franz-go|/internal/(kafka|postgres|format/wire)`},
		{"the stored formats do no I/O", "internal/format/...", `/pgconn$|franz-go|/internal/kafka`},
	} {
		t.Run(rule.name, func(t *testing.T) {
			banned := regexp.MustCompile(rule.banned)
			for pkg, deps := range dependencies(t, rule.packages) {
				for _, dep := range deps {
					if banned.MatchString(dep) {
						t.Errorf("%s imports %s", pkg, dep)
					}
				}
			}
		})
	}
}

// dependencies returns what each package that matches one of the patterns imports.
func dependencies(t *testing.T, patterns string) map[string][]string {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`)
	for pattern := range strings.FieldsSeq(patterns) {
		list.Args = append(list.Args, module+pattern)
	}
	out, err := list.Output()
	require.NoError(t, err)
	deps := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		deps[fields[0]] = fields[1:]
	}
	require.NotEmpty(t, deps, "no package matches %s", patterns)
	return deps
}
