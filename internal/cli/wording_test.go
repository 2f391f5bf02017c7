package cli

import (
	"go/scanner"
	"go/token"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// A message of the library may quote a whole command, and otherwise names fields.
func TestTheLibraryNamesFieldsThatHaveFlags(t *testing.T) {
	const files = `{{if .Module}}{{if .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}{{end}}`
	paths, err := exec.Command("go", "list", "-deps", "-f", files, "../../producer", "../../consumer/...", "../../registry").Output()
	require.NoError(t, err)
	var (
		quotedCommand = regexp.MustCompile("`unbottle [^`]*`")
		flag          = regexp.MustCompile(`\s--[a-z]{2}|^"--[a-z-]+ `)
		libraryOnly   = []string{"--group", "--max-batch", "--on-gap", "--on-stale", "--shard"}
		commands      = (&app{stdout: io.Discard}).root().Commands()
		fields        int
	)
	for path := range strings.Lines(string(paths)) {
		path = strings.TrimSpace(path)
		if strings.HasSuffix(path, "/sequences/sequences.go") { // only the command calls it
			continue
		}
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if kind != token.STRING {
				continue
			}
			if flag.MatchString(quotedCommand.ReplaceAllString(text, "")) {
				t.Errorf("%s names a flag in place of its field: %s", path, text)
			}
			for _, field := range fieldName.FindAllString(text, -1) {
				fields++
				has := func(c *cobra.Command) bool { return c.Flags().Lookup(inFlags(field)[2:]) != nil }
				if !slices.ContainsFunc(commands, has) && !slices.Contains(libraryOnly, inFlags(field)) {
					t.Errorf("%s names %s, and no command has %s", path, field, inFlags(field))
				}
			}
		}
	}
	require.Positive(t, fields)
}
