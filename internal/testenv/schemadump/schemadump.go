// Package schemadump compares the schemas of two databases by the text that pg_dump prints.
package schemadump

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
)

// notCarried matches comments, the triggers of the capture, replica identities, which the
// capture sets for itself, and CLUSTER's mark on an index, for which no trigger fires.
var notCarried = regexp.MustCompile(`(?m)^(--|\\(un)?restrict |(CREATE|ALTER) EVENT TRIGGER "0_unbottle_[^;]*;|ALTER TABLE .* (REPLICA IDENTITY|CLUSTER ON) ).*$`)

// Difference shows where the dumps part, and is empty if they are equal.
func Difference(ctx context.Context, sourceURL, targetURL string) (string, error) {
	conn, err := pgx.Connect(ctx, sourceURL)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	program, err := pgdump.Find(ctx, pgdial.MajorVersion(conn.PgConn()))
	if err != nil {
		return "", err
	}
	var dumps [2][]string
	for i, url := range []string{sourceURL, targetURL} {
		out, err := exec.CommandContext(ctx, string(program), "--schema-only", "--exclude-schema=unbottle", "--no-publications", url).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("pg_dump: %w: %.500s", err, out)
		}
		dumps[i] = strings.FieldsFunc(notCarried.ReplaceAllString(string(out), ""), func(r rune) bool { return r == '\n' })
	}
	source, target := dumps[0], dumps[1]
	if slices.Equal(source, target) {
		return "", nil
	}
	at := 0
	for at < min(len(source), len(target)) && source[at] == target[at] {
		at++
	}
	around := func(lines []string) string { return strings.Join(lines[max(at-4, 0):min(at+4, len(lines))], "\n\t") }
	return fmt.Sprintf("the source has\n\t%s\nand the target\n\t%s", around(source), around(target)), nil
}
