package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/throwaway/prereq"
)

func TestInstall(t *testing.T) {
	const installsWidget = `echo "ran $*"; [ "$1" = install ] || exit 0; /bin/cp "$0" "$PATH/widget"`
	for name, tc := range map[string]struct {
		programs     map[string]string // all that is on PATH, as shell scripts
		out, failure string
	}{
		"present": {programs: map[string]string{"widget": "", "brew": installsWidget}},
		"announced, then installed": {
			programs: map[string]string{"brew": installsWidget},
			out:      "Missing Widget. Installing with:\n  brew install widget@2\nran install widget@2\n",
		},
		"list refreshed first": {
			programs: map[string]string{"apt-get": installsWidget, "sudo": `[ "$1" = -n ] || exec "$@"`},
			out:      "ran update -qq\nran install -y -qq libwidget\n",
		},
		"no package manager": {failure: "install by hand"},
		"manager fails": {
			programs: map[string]string{"brew": "exit 1"},
			out:      "brew install widget@2\n",
			failure:  "then run:\n  brew install widget@2",
		},
		"package is not enough": {
			programs: map[string]string{"brew": ""},
			out:      "brew install widget@2\n",
			failure:  "did not provide Widget",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			for program, script := range tc.programs {
				if err := os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			var out strings.Builder
			err := install(t.Context(), &out, prereq.Need{
				Name:     "Widget",
				Check:    prereq.OnPath("widget"),
				Packages: map[string]string{"brew": "widget@2", "apt-get": "libwidget"},
			})
			if !strings.HasSuffix(out.String(), tc.out) || tc.out == "" && out.Len() > 0 {
				t.Errorf("printed %q, want it to end in %q", &out, tc.out)
			}
			if (err != nil) != (tc.failure != "") || err != nil && !strings.Contains(err.Error(), tc.failure) {
				t.Errorf("got error %v, want %q", err, tc.failure)
			}
		})
	}
}
