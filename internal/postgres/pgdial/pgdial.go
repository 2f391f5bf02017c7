// Package pgdial connects to Postgres so that values print and parse the same
// way everywhere, whatever the database or role has set and a proxy forwards.
package pgdial

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/retry"
)

// Settings are session settings by name.
type Settings map[string]string

var pinned = Settings{
	"client_encoding":             "UTF8",
	"DateStyle":                   "ISO, MDY",
	"IntervalStyle":               "postgres",
	"TimeZone":                    "UTC",
	"extra_float_digits":          "3",
	"bytea_output":                "hex",
	"array_nulls":                 "on",
	"xmloption":                   "content",
	"standard_conforming_strings": "on",
	"quote_all_identifiers":       "off",

	// Timeouts meant for the application must not end a long copy.
	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_in_transaction_session_timeout": "0",
	"idle_session_timeout":                "0",
	"default_transaction_isolation":       "read committed",

	// If our machine dies in a snapshot, its locks and slot go in a minute, not in hours.
	"tcp_keepalives_idle":     "30",
	"tcp_keepalives_interval": "10",
	"tcp_keepalives_count":    "3",

	// The planner overrates the catalog's queries, and compiling one takes far longer than running it.
	"jit": "off",

	// A policy then raises an error instead of hiding rows.
	"row_security": "off",
	// Postgres 18 only warns when it leaves changes out of the stream.
	"client_min_messages": "notice",
}

// lcMonetary is pinned to C as well, but only once its own value has been read.
const lcMonetary = "lc_monetary"

// Reading is for connections that print values: regclass and its kin come out
// qualified, and no user's function can shadow a built-in one. Connections that
// write keep the database's search path, which its constraints may rely on.
var Reading = Settings{"search_path": "pg_catalog"}

// The major versions of Postgres that are supported. Only a source cannot be newer.
const (
	OldestVersion = 14
	NewestVersion = 18
)

const connectTimeout = 10 * time.Second

// Config is Parse with the settings pinned, and extra ones on top.
func Config(role, url string, extra ...Settings) (*pgx.ConnConfig, error) {
	cfg, err := Parse(role, url)
	if err != nil {
		return nil, err
	}
	delete(cfg.RuntimeParams, "replication") // only callers know which connections are for that
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = connectTimeout
	}
	if cfg.RuntimeParams["application_name"] == "" {
		cfg.RuntimeParams["application_name"] = "unbottle"
	}
	for _, settings := range append([]Settings{pinned}, extra...) {
		for name, value := range settings {
			maps.DeleteFunc(cfg.RuntimeParams, func(given, _ string) bool { return strings.EqualFold(given, name) })
			cfg.RuntimeParams[name] = value
		}
	}
	return cfg, nil
}

// Connect opens a connection with the settings of Config.
func Connect(ctx context.Context, role, url string, extra ...Settings) (*pgx.Conn, error) {
	cfg, err := Config(role, url, extra...)
	if err != nil {
		return nil, err
	}
	return ConnectConfig(ctx, role, cfg)
}

// ConnectConfig is Connect for a caller that has adjusted the result of Config.
func ConnectConfig(ctx context.Context, role string, cfg *pgx.ConnConfig) (*pgx.Conn, error) {
	startUp := cfg.Copy()
	maps.DeleteFunc(startUp.RuntimeParams, func(name, _ string) bool { return strings.EqualFold(name, lcMonetary) })
	conn, err := pgx.ConnectConfig(ctx, startUp)
	if err != nil {
		return nil, retry.Againf("connect to the %s: %w; %s", role, oneLine{err}, connectRemedy(err))
	}
	ctx, cancel := context.WithTimeout(ctx, max(Lease, cfg.ConnectTimeout))
	defer cancel()
	if err := setUp(ctx, conn.PgConn(), cfg.RuntimeParams); err != nil {
		Close(conn)
		if !retry.Transient(err) && Code(err) != "" {
			err = fmt.Errorf("%w; check the settings in the connection string", err)
		}
		return nil, fmt.Errorf("set up the connection to the %s: %w", role, err)
	}
	return conn, nil
}

// oneLine drops the line breaks and repeats from pgx's list of attempts.
type oneLine struct{ error }

func (o oneLine) Unwrap() error { return o.error }

func (o oneLine) Error() string {
	attempts := slices.Compact(strings.Split(o.error.Error(), "\n\t"))
	return strings.Replace(strings.Join(attempts, "; "), ":; ", ": ", 1)
}

func connectRemedy(err error) string {
	switch Code(err) {
	case "":
		return "check the host and port, and that Postgres is running and reachable from here"
	case "28000", "28P01":
		return "check the user, the password and pg_hba.conf"
	case "3D000":
		return "check the database's name"
	case "42501":
		return "grant the role what it lacks (CONNECT on the database; for the source also REPLICATION)"
	case "42704":
		return fmt.Sprintf("unbottle needs Postgres %d or later; also check the settings in the connection string", OldestVersion)
	case "53300":
		return "raise max_connections or max_wal_senders, or end other connections"
	case "08P01":
		return "connect to Postgres itself, not through a pooler"
	}
	return "see the server's log"
}

// Close ends a connection, even if the caller's context already has.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if conn.IsClosed() {
		// After an interrupted statement pgx cancels it in the background, and then
		// waits for the server, which may never answer.
		select {
		case <-conn.PgConn().CleanupDone():
		case <-ctx.Done():
			_ = conn.PgConn().Conn().Close()
		}
	}
	_ = conn.Close(ctx) // the socket is closed whatever this returns
}

// MajorVersion returns the server's major version, such as 15.
func MajorVersion(conn *pgconn.PgConn) int {
	major := 0
	for _, c := range conn.ParameterStatus("server_version") {
		if c < '0' || c > '9' {
			break
		}
		major = major*10 + int(c-'0')
	}
	return major
}

// Code returns the SQLSTATE of an error from Postgres, or "".
func Code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// Quote joins the parts of a name as quoted identifiers.
func Quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Literal quotes a string constant, for statements that take no parameters.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// LiteralOrNull is Literal, or NULL for nil.
func LiteralOrNull(text *string) string {
	if text == nil {
		return "NULL"
	}
	return Literal(*text)
}
