// Package money keeps Postgres's money type from changing its worth on the way.
//
// A money value is stored as a whole number, and only lc_monetary says of what:
// 1500 is $15.00 or ¥1,500. Every connection of ours prints and parses it as the
// C locale does, in hundredths. That carries the number unchanged, but not what
// it means.
package money

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Unit is what a database takes a stored amount to be.
type Unit struct {
	Symbol   string
	Decimals int
}

// streamDecimals are those of the C locale.
const streamDecimals = 2

// Currency is a database's lc_monetary, and its Unit.
type Currency struct {
	Locale string
	Unit
}

func (c Currency) String() string {
	return fmt.Sprintf("lc_monetary %q (%q with %d decimals)", c.Locale, c.Symbol, c.Decimals)
}

// CurrencyOf returns what money means to the role and database of a connection
// that pgdial made.
func CurrencyOf(ctx context.Context, conn *pgx.Conn) (Currency, error) {
	c := Currency{Locale: pgdial.SessionOf(conn).MoneyLocale}
	var one string
	var batch pgx.Batch
	batch.Queue("SELECT pg_catalog.set_config('lc_monetary', $1, true)", c.Locale)
	batch.Queue("SELECT 1::pg_catalog.money::pg_catalog.text, pg_catalog.scale(1::pg_catalog.money::numeric)").
		QueryRow(func(row pgx.Row) error { return row.Scan(&one, &c.Decimals) })
	batch.Queue("SELECT pg_catalog.set_config('lc_monetary', 'C', true)")
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return c, fmt.Errorf("print money with lc_monetary %q: %w", c.Locale, err)
	}
	c.Symbol = strings.TrimFunc(one, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("01.,", r) })
	return c, nil
}

const heldQuery = `
WITH RECURSIVE used (type) AS (
  SELECT pg_catalog.unnest($1::pg_catalog.oid[])
  UNION
  SELECT part FROM used JOIN pg_catalog.pg_type t ON t.oid = used.type, LATERAL (
    VALUES (t.typelem), (t.typbasetype)
    UNION ALL SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    UNION ALL SELECT rngsubtype FROM pg_catalog.pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) parts (part))
SELECT 'pg_catalog.money'::pg_catalog.regtype::pg_catalog.oid IN (SELECT type FROM used)`

// HeldBy reports whether any of the types is money, or is made of it: an array,
// domain, composite or range, at any depth.
func HeldBy(ctx context.Context, conn *pgx.Conn, types []uint32) (held bool, err error) {
	if err := conn.QueryRow(ctx, heldQuery, types).Scan(&held); err != nil {
		return false, fmt.Errorf("look for money among a table's types: %w", err)
	}
	return held, nil
}

// CheckSource refuses a table of these types if the stream would misstate its amounts.
func CheckSource(ctx context.Context, conn *pgx.Conn, table unbottle.TableName, types []uint32) error {
	return check(ctx, conn, table, types, "source", "change the column to numeric, or leave the table out. "+
		"For a mirror with the same lc_monetary, add lc_monetary=C to the connection strings of the source and the target")
}

// CheckTarget refuses a table of these types if it would misread the stream's amounts.
func CheckTarget(ctx context.Context, conn *pgx.Conn, table unbottle.TableName, types []uint32) error {
	return check(ctx, conn, table, types, "target", "give the target's database the source's lc_monetary, with ALTER DATABASE. "+
		"If it has that already, add lc_monetary=C to the target's connection string")
}

func check(ctx context.Context, conn *pgx.Conn, table unbottle.TableName, types []uint32, role, remedy string) error {
	if session := pgdial.SessionOf(conn); session.AcceptsMoneyAsC || session.MoneyLocale == "C" {
		return nil
	}
	if held, err := HeldBy(ctx, conn, types); err != nil || !held {
		return err
	}
	currency, err := CurrencyOf(ctx, conn)
	if err != nil || currency.Decimals == streamDecimals {
		return err
	}
	return retry.Permanentf("table %s holds money, which the stream carries with %d decimals, but the %s has %s, "+
		"so amounts would change: %s", table, streamDecimals, role, currency, remedy)
}
