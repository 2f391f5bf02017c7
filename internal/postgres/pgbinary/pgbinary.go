// Package pgbinary turns values as Postgres prints them into its binary form, which a server
// reads in about half the time. It knows the common types and their ordinary values, and
// declines all else, which must then be sent as text.
package pgbinary

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// An Encoder appends a value, or returns false and bytes that are of no use.
type Encoder func(dst []byte, text string) (_ []byte, ok bool)

// For returns a type's encoder, or nil.
func For(oid uint32) Encoder { return encoders[oid] }

var encoders = map[uint32]Encoder{
	pgtype.TextOID: asText, pgtype.VarcharOID: asText, pgtype.BPCharOID: asText, pgtype.JSONOID: asText,
	pgtype.JSONBOID: jsonb, pgtype.BoolOID: boolean, pgtype.ByteaOID: bytea, pgtype.UUIDOID: uuid,
	pgtype.Int2OID: smallint, pgtype.Int4OID: integer, pgtype.Int8OID: bigint, pgtype.NumericOID: numeric,
	pgtype.DateOID: date, pgtype.TimestampOID: timestamp(""), pgtype.TimestamptzOID: timestamp("+00"),
}

func asText(dst []byte, text string) ([]byte, bool) { return append(dst, text...), true }

func jsonb(dst []byte, text string) ([]byte, bool) {
	const version = 1
	return append(append(dst, version), text...), true
}

func boolean(dst []byte, text string) ([]byte, bool) {
	if text == "t" {
		return append(dst, 1), true
	}
	return append(dst, 0), text == "f"
}

func bytea(dst []byte, text string) ([]byte, bool) {
	digits, isHex := strings.CutPrefix(text, `\x`)
	dst, err := hex.AppendDecode(dst, []byte(digits))
	return dst, isHex && err == nil
}

func uuid(dst []byte, text string) ([]byte, bool) {
	if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return dst, false
	}
	dst, err := hex.AppendDecode(dst, []byte(text[:8]+text[9:13]+text[14:18]+text[19:23]+text[24:]))
	return dst, err == nil
}

func smallint(dst []byte, text string) ([]byte, bool) {
	n, err := strconv.Atoi(text)
	return binary.BigEndian.AppendUint16(dst, uint16(n)), err == nil && n == int(int16(n))
}

func integer(dst []byte, text string) ([]byte, bool) {
	n, err := strconv.Atoi(text)
	return binary.BigEndian.AppendUint32(dst, uint32(n)), err == nil && n == int(int32(n))
}

func bigint(dst []byte, text string) ([]byte, bool) {
	n, err := strconv.Atoi(text)
	return binary.BigEndian.AppendUint64(dst, uint64(n)), err == nil
}

// numeric writes digits of base 10,000. The server drops zeros at either end.
func numeric(dst []byte, text string) ([]byte, bool) {
	const negative, longest = 0x4000, 1000
	digits, signed := strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(digits, ".")
	if whole == "" || len(text) > longest {
		return dst, false
	}
	before, after, sign := (len(whole)+3)/4, (len(fraction)+3)/4, 0
	if signed {
		sign = negative
	}
	for _, field := range [...]int{before + after, before - 1, sign, len(fraction)} {
		dst = binary.BigEndian.AppendUint16(dst, uint16(field))
	}
	for padded := "000"[:4*before-len(whole)] + whole + fraction + "000"[:4*after-len(fraction)]; padded != ""; padded = padded[4:] {
		digit, err := strconv.ParseUint(padded[:4], 10, 16)
		if err != nil {
			return dst, false
		}
		dst = binary.BigEndian.AppendUint16(dst, uint16(digit))
	}
	return dst, true
}

var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

func date(dst []byte, text string) ([]byte, bool) {
	const microsPerDay = 24 * 60 * 60 * 1_000_000
	if text == "infinity" {
		return binary.BigEndian.AppendUint32(dst, math.MaxInt32), true
	}
	micros, ok := sinceEpoch(dst, text, "00:00:00")
	return binary.BigEndian.AppendUint32(dst, uint32(micros/microsPerDay)), ok
}

func timestamp(zone string) Encoder {
	return func(dst []byte, text string) ([]byte, bool) {
		if text == "infinity" {
			return binary.BigEndian.AppendUint64(dst, math.MaxInt64), true
		}
		text, zoned := strings.CutSuffix(text, zone)
		day, clock, _ := strings.Cut(text, " ")
		micros, ok := sinceEpoch(dst, day, clock)
		return binary.BigEndian.AppendUint64(dst, uint64(micros)), ok && zoned
	}
}

// sinceEpoch rewrites a time as RFC 3339, the one layout that Go reads fast, past the end of scratch.
func sinceEpoch(scratch []byte, day, clock string) (micros int64, ok bool) {
	var t time.Time
	err := t.UnmarshalText(append(append(append(append(scratch[len(scratch):], day...), 'T'), clock...), 'Z'))
	exact := len(clock) == len("00:00:00") || len(clock) > len("00:00:00.") && len(clock) <= len("00:00:00.000001") && clock[8] == '.'
	return t.UnixMicro() - postgresEpoch, err == nil && exact && !strings.HasPrefix(day, "0000")
}
