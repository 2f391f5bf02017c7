package cli

import (
	"regexp"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestDemoPrintsItsMeasurements(t *testing.T) {
	testenv.NeedsServer(t)
	output := expectCommand(t, "demo --duration 2s", exitOK, "Every read of unbottle's copy was consistent.")
	for _, row := range []string{`inconsistent reads +\(\d+%\) [1-9][\d,]* +0\n`, `at the end +yes +yes\n`,
		`(?s)arrived.*\n +ALTER TABLE customers RENAME name TO full_name\n.*\n +CREATE TABLE vouchers `} {
		if !regexp.MustCompile(row).MatchString(output) {
			t.Errorf("no row like %q in:\n%s", row, output)
		}
	}
	expectCommand(t, "demo --duration 10ms", exitUsage, "a second or more")
	expectCommand(t, "demo --registry zk://unused.invalid", exitUsage, "need --brokers")
}
