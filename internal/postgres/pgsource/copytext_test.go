package pgsource

import (
	"fmt"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

func parseCopy(columns int, message string) (row string, err error) {
	parser := &copyParser{cells: make([]pgtext.Cell, columns), emit: func(cells []pgtext.Cell) error {
		row = describeRow(cells)
		return nil
	}}
	_, err = parser.Write([]byte(message))
	return row, err
}

func TestCopyRows(t *testing.T) {
	for _, c := range []struct {
		columns       int
		message, want string
	}{
		{0, "\n", "[]"},
		{1, "\n", `[""]`},
		{3, "a\t\\N\t\\\\N\n", `["a" null "\\N"]`},
		{2, `\b\f\n\r\t\v` + "\t" + `x\\` + "\n", `["\b\f\n\r\t\v" "x\\"]`},
		{0, "a\n", ""},
		{1, "a\tb\n", ""},
		{2, "a\n", ""},
		{1, "a", ""},
	} {
		if got, err := parseCopy(c.columns, c.message); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%q in %d columns reads as %s (%v), want %s", c.message, c.columns, got, err, c.want)
		}
	}
}

func FuzzCopy(f *testing.F) {
	f.Add("a\tb\\", "\\N")
	f.Add("", "\n\\.\n")
	escape := strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`).Replace
	f.Fuzz(func(t *testing.T, a, b string) {
		_, _ = parseCopy(2, a+b) // anything may be refused, but not by a panic
		got, err := parseCopy(2, escape(a)+"\t"+escape(b)+"\n")
		if want := fmt.Sprintf("[%q %q]", a, b); got != want {
			t.Fatalf("got %s (%v), want %s", got, err, want)
		}
	})
}
