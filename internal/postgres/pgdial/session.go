package pgdial

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/retry"
)

// Session is what was learnt of a connection as it was set up.
type Session struct {
	// PID is the server's process. pgconn's PID may be one that a proxy made up.
	PID uint32
	// MoneyLocale is the lc_monetary that the role and the database gave it,
	// before that was set to C.
	MoneyLocale string
	// AcceptsMoneyAsC is set if its connection string says lc_monetary=C.
	AcceptsMoneyAsC bool
}

const sessionKey = "unbottle.session"

// SessionOf returns the Session of a connection that this package made.
func SessionOf(conn *pgx.Conn) Session {
	session, _ := conn.PgConn().CustomData()[sessionKey].(Session)
	return session
}

// startUpOnly are the start-up parameters that no statement can set.
var startUpOnly = []string{
	"options", "replication", "ignore_system_indexes", "log_connections", "log_disconnections", "post_auth_delay",
	"jit_debugging_support", "jit_profiling_support",
}

// setUp sets what the start-up parameters asked for, since proxies drop them
// without a word, and then reads it back. It uses only simple queries, as a
// replication connection must.
func setUp(ctx context.Context, conn *pgconn.PgConn, params Settings) error {
	if major := MajorVersion(conn); major < OldestVersion {
		return retry.Permanentf("it runs Postgres %d: upgrade it to %d or later", major, OldestVersion)
	}
	settings := maps.Clone(params)
	maps.DeleteFunc(settings, func(name, _ string) bool { return slices.Contains(startUpOnly, strings.ToLower(name)) })
	settings[lcMonetary] = "C"

	// These come first, so that the next query has time and is read as it is meant.
	own, err := lastRow(ctx, conn, "SET statement_timeout = 0; SET client_encoding = 'UTF8'; "+
		"SET standard_conforming_strings = on; "+
		"SELECT pg_catalog.current_setting('lc_monetary'), pg_catalog.current_setting('transaction_timeout', true)", 2)
	if err != nil {
		return err
	}
	if own[1] != "" {
		settings["transaction_timeout"] = "0" // Postgres before 17 would refuse it at start-up.
	}
	pid, err := setAndReadBack(ctx, conn, settings)
	if err != nil {
		return err
	}
	conn.CustomData()[sessionKey] = Session{PID: pid, MoneyLocale: own[0], AcceptsMoneyAsC: params[lcMonetary] == "C"}
	if params["replication"] == "" {
		return nil
	}
	if _, err = lastRow(ctx, conn, "IDENTIFY_SYSTEM", 1); Code(err) == "42601" {
		return retry.Permanentf("it was not opened for replication: connect to Postgres itself, or through a proxy that forwards replication=database")
	}
	return err
}

// setAndReadBack returns the process that has the settings.
func setAndReadBack(ctx context.Context, conn *pgconn.PgConn, settings Settings) (uint32, error) {
	names := slices.Sorted(maps.Keys(settings))
	set, show := "SELECT pg_catalog.pg_backend_pid()", "SELECT pg_catalog.pg_backend_pid()"
	for _, name := range names {
		set += fmt.Sprintf(", pg_catalog.set_config(%s, %s, false)", Literal(name), Literal(settings[name]))
		show += fmt.Sprintf(", pg_catalog.current_setting(%s)", Literal(name))
	}
	// set_config answers with a value as the server spells it: 15s for 15000.
	want, err := lastRow(ctx, conn, set, 1+len(names))
	if err != nil {
		return 0, err
	}
	got, err := lastRow(ctx, conn, show, 1+len(names))
	if err != nil {
		return 0, err
	}
	for i, name := range append([]string{"server process"}, names...) {
		if got[i] != want[i] {
			return 0, retry.Permanentf("its %s changed from %q to %q between two statements: "+
				"connect to Postgres itself, not through a pooler", name, want[i], got[i])
		}
	}
	pid, err := strconv.ParseUint(got[0], 10, 32)
	return uint32(pid), err
}

// lastRow runs statements, the last of which answers with one row of at least
// that many columns.
func lastRow(ctx context.Context, conn *pgconn.PgConn, sql string, columns int) (row []string, err error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) > 0 && len(results[len(results)-1].Rows) == 1 {
		for _, value := range results[len(results)-1].Rows[0] {
			row = append(row, string(value))
		}
	}
	if len(row) < columns {
		return nil, errors.New("its answer is not one that Postgres gives: connect to Postgres itself")
	}
	return row, nil
}
