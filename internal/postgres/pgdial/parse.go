package pgdial

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/retry"
)

var settingName = regexp.MustCompile(`^[\pL_][\pL\d_$.]*$`)

// addressWords say where to connect, or as whom, in other drivers' strings. pgx
// would take them for settings, and dial the default host.
var addressWords = []string{
	"host", "hostaddr", "hostname", "server", "address", "port", "database", "dbname", "db",
	"user", "username", "uid", "password", "pwd", "pghost", "pgport", "pgdatabase", "pguser", "pgpassword",
}

// Parse reads a libpq URL or keyword string. role says which database it is
// ("source" or "target"). Errors quote none of it, since it may hold a password.
func Parse(role, text string) (*pgx.ConnConfig, error) {
	if trimmed := strings.TrimSpace(text); strings.HasPrefix(trimmed, "postgres://") || strings.HasPrefix(trimmed, "postgresql://") {
		text = trimmed
	}
	cfg, err := pgx.ParseConfig(text)
	var problem string
	switch {
	case strings.HasPrefix(strings.ToLower(strings.TrimSpace(text)), "jdbc:"):
		problem = " (it is JDBC's)"
	case err != nil:
		problem = parseProblem(err)
	default:
		problem = misreading(cfg)
	}
	if err == nil && problem == "" {
		return cfg, nil
	}
	return nil, retry.Permanentf("the %s's connection string is not valid%s: write postgres://USER:PASSWORD@HOST:PORT/DATABASE "+
		"with special characters percent-encoded, or libpq's keyword=value form", role, problem)
}

// parseProblem names the faulty part. pgx's own error quotes the string, and
// cannot find the password in a malformed one.
func parseProblem(err error) string {
	text := err.Error()
	text = text[strings.LastIndex(text, "`: ")+1:]
	for _, part := range []string{"port", "sslmode", "TLS", "connect_timeout", "service", "target_session_attrs"} {
		if strings.Contains(text, part) {
			return " (check its " + part + ")"
		}
	}
	return ""
}

// misreading says what shows that pgx has parsed a string of another kind, as it
// does with nearly any text that holds an equals sign.
func misreading(cfg *pgx.ConnConfig) string {
	for name, value := range cfg.RuntimeParams {
		switch {
		case !settingName.MatchString(name):
			return " (it is not a postgres:// URL, or has a malformed keyword)"
		case slices.Contains(addressWords, strings.ToLower(name)):
			return " (it has the keyword " + name + ", and the known ones are host, port, dbname, user and password)"
		case strings.Contains(value, "://") && !strings.Contains(name, ".") && name != "application_name" && name != "options":
			return " (it gives a URL as the value of a keyword)"
		}
	}
	hosts := []string{cfg.Host}
	for _, fallback := range cfg.Fallbacks {
		hosts = append(hosts, fallback.Host)
	}
	for _, host := range hosts {
		if !strings.HasPrefix(host, "/") && strings.ContainsAny(host, `;=@&"/ `) {
			return " (check its host)"
		}
	}
	return ""
}
