package transactions

import (
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/relay"
)

// coder appends the JSON for what Postgres prints.
type coder func(b []byte, text string) []byte

// coderOf goes by the type, so that a column keeps its JSON type. bigint, numeric and json
// are strings, because many parsers would round their numbers without a word.
func coderOf(oid uint32) coder {
	switch oid {
	case pgtype.BoolOID:
		return appendBool
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID:
		return appendNumber
	case pgtype.BoolArrayOID:
		return arrayOf(appendBool)
	case pgtype.Int2ArrayOID, pgtype.Int4ArrayOID, pgtype.OIDArrayOID, pgtype.Float4ArrayOID, pgtype.Float8ArrayOID:
		return arrayOf(appendNumber)
	case pgtype.Int8ArrayOID, pgtype.NumericArrayOID, pgtype.TextArrayOID, pgtype.VarcharArrayOID, pgtype.BPCharArrayOID,
		pgtype.UUIDArrayOID, pgtype.ByteaArrayOID, pgtype.JSONArrayOID, pgtype.JSONBArrayOID, pgtype.DateArrayOID,
		pgtype.TimeArrayOID, pgtype.TimestampArrayOID, pgtype.TimestamptzArrayOID, pgtype.IntervalArrayOID:
		return arrayOf(relay.AppendString)
	}
	return relay.AppendString
}

func appendBool(b []byte, text string) []byte { return strconv.AppendBool(b, text == "t") }

func appendNumber(b []byte, text string) []byte {
	switch text {
	case "NaN", "Infinity", "-Infinity":
		return relay.AppendString(b, text)
	case "-0": // which a parser would take for the integer
		return append(b, "-0.0"...)
	}
	return append(b, text...)
}

func arrayOf(element coder) coder {
	return func(b []byte, text string) []byte {
		if !strings.HasPrefix(text, "{") { // JSON has no place for its bounds
			return relay.AppendString(b, text)
		}
		for text != "" {
			length := 1
			switch text[0] {
			case '{':
				b = append(b, '[')
			case '}':
				b = append(b, ']')
			case ',':
				b = append(b, ',')
			case '"':
				var unquoted []byte
				for ; length < len(text)-1 && text[length] != '"'; length++ {
					if text[length] == '\\' {
						length++
					}
					unquoted = append(unquoted, text[length])
				}
				b, length = element(b, string(unquoted)), min(length+1, len(text))
			default:
				if length = max(strings.IndexAny(text, ",}"), 1); text[:length] == "NULL" {
					b = append(b, "null"...)
				} else {
					b = element(b, text[:length])
				}
			}
			text = text[length:]
		}
		return b
	}
}
