// Package pgdump gets a database's schema from pg_dump, statement by statement.
package pgdump

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// folders are where packages put a major version's programs, off PATH.
var folders = []string{"/usr/lib/postgresql/%s/bin", "/usr/pgsql-%s/bin", "/usr/libexec/postgresql%s", "/opt/homebrew/opt/postgresql@%s/bin"}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// Program is the path of a pg_dump.
type Program string

// Find returns a pg_dump that can read a major version of Postgres: the one in $PG_BIN,
// that version's own, the one on PATH or any other that is installed.
func Find(ctx context.Context, major int) (Program, error) {
	var candidates []string
	add := func(version string) {
		for _, folder := range folders {
			found, _ := filepath.Glob(filepath.Join(fmt.Sprintf(folder, version), "pg_dump")) // it fails only on a malformed pattern
			candidates = append(candidates, found...)
		}
	}
	if dir := os.Getenv("PG_BIN"); dir != "" {
		candidates = append(candidates, filepath.Join(dir, "pg_dump"))
	}
	add(strconv.Itoa(major))
	candidates = append(candidates, "pg_dump")
	add("*")
	for _, candidate := range candidates {
		out, _ := exec.CommandContext(ctx, candidate, "--version").Output() // one that does not run says nothing
		if match := versionPattern.FindSubmatch(out); match != nil {
			if version, _ := strconv.Atoi(string(match[1])); version >= major {
				return Program(candidate), nil
			}
		}
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return "", retry.Permanentf("the schema is read with pg_dump, and there is none of version %d or later on PATH: "+
		"install Postgres's client programs, or set PG_BIN to their folder", major)
}

// Schema dumps all but the schema unbottle, publications and subscriptions, without tablespaces.
// role is "source" or "target". Its session has this application_name, and gives up if a
// table stays locked for half a second.
func (p Program) Schema(ctx context.Context, role, url, application string) ([]Entry, error) {
	cfg, err := pgdial.Parse(role, url)
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, string(p), "--section=pre-data", "--section=post-data", "--exclude-schema=unbottle", "--encoding=UTF8",
		"--no-publications", "--no-subscriptions", "--no-tablespaces", "--no-password", "--lock-wait-timeout=500", "--dbname="+addressOnly(url))
	command.Env = append(os.Environ(), "PGAPPNAME="+application, "PGTZ=UTC", "LC_MESSAGES=C",
		"PGOPTIONS="+cfg.RuntimeParams["options"]+" -c standard_conforming_strings=on -c lc_monetary=C -c quote_all_identifiers=off -c bytea_output=hex -c jit=off")
	if cfg.Password != "" {
		command.Env = append(command.Env, "PGPASSWORD="+cfg.Password)
	}
	var complaint bytes.Buffer
	command.Stderr = &complaint
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("dump the %s's schema: %w: %.500s", role, err, strings.Join(strings.Fields(complaint.String()), " "))
	}
	return Parse(string(out)), nil
}

var (
	// addressKeywords are those that libpq knows as well as pgx does, and that hold no secret.
	addressKeywords = regexp.MustCompile(`^(host|port|dbname|user|passfile|service|connect_timeout|target_session_attrs|channel_binding|krbsrvname|ssl(mode|cert|key|rootcert|sni|negotiation))\s*=`)
	keywordPattern  = regexp.MustCompile(`(?s)[^\s=]+\s*=\s*(?:'(?:[^'\\]|\\.)*'|(?:\\.|\S)*)`)
	urlPattern      = regexp.MustCompile(`(?s)^(postgres(?:ql)?://)(?:([^:/?]*)(?::[^/?]*)?(@))?([^?]*)\??(.*)$`)
)

// addressOnly leaves out of a connection string what others must not see among a process's arguments.
func addressOnly(url string) string {
	keep := func(pairs []string, separator string) string {
		var kept []string
		for _, pair := range pairs {
			if addressKeywords.MatchString(pair) {
				kept = append(kept, pair)
			}
		}
		return strings.Join(kept, separator)
	}
	if parts := urlPattern.FindStringSubmatch(strings.TrimSpace(url)); parts != nil {
		return strings.TrimSuffix(strings.Join(parts[1:5], "")+"?"+keep(strings.Split(parts[5], "&"), "&"), "?")
	}
	return keep(keywordPattern.FindAllString(url, -1), " ")
}
