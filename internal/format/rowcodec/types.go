package rowcodec

import (
	"encoding/binary"
	"encoding/hex"
	"unicode/utf8"

	"github.com/hamba/avro/v2"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// A fit says how well an Avro type holds a value. Lower is worse.
type fit uint8

const (
	// unfit: the field is null, and the text goes into the exact map.
	unfit fit = iota
	// sameValue: the field has the value, but the text goes into the map too.
	sameValue
	// sameText: decoding the field gives back the text.
	sameText
)

// A codec converts the values of one type.
type codec struct {
	schema avro.Schema
	// encode appends the Avro form of any text. If that is unfit, the caller
	// discards what was appended.
	encode func(dst, text []byte) ([]byte, fit)
	// decode appends the text of the next value, or fails the reader.
	decode func(dst []byte, r *wire.Reader) []byte
}

var (
	boolCodec  = codec{primitive(avro.Boolean), encodeBool, decodeBool}
	textCodec  = codec{primitive(avro.String), encodeText, decodeText}
	byteaCodec = codec{primitive(avro.Bytes), encodeBytea, decodeBytea}
	uuidCodec  = codec{logical(avro.String, avro.UUID), encodeUUID, decodeText}
)

// mappedTypes are the types with a form of their own, except for numeric. Adding
// one changes the schemas of existing tables, and so the format.
var mappedTypes = []struct {
	oid, arrayOID uint32
	codec
}{
	{pgtype.BoolOID, pgtype.BoolArrayOID, boolCodec},
	{pgtype.Int2OID, pgtype.Int2ArrayOID, intCodec},
	{pgtype.Int4OID, pgtype.Int4ArrayOID, intCodec},
	{pgtype.Int8OID, pgtype.Int8ArrayOID, longCodec},
	{pgtype.Float4OID, pgtype.Float4ArrayOID, floatCodec},
	{pgtype.Float8OID, pgtype.Float8ArrayOID, doubleCodec},
	{pgtype.TextOID, pgtype.TextArrayOID, textCodec},
	{pgtype.VarcharOID, pgtype.VarcharArrayOID, textCodec},
	{pgtype.BPCharOID, pgtype.BPCharArrayOID, textCodec},
	{pgtype.NameOID, pgtype.NameArrayOID, textCodec},
	{pgtype.ByteaOID, pgtype.ByteaArrayOID, byteaCodec},
	{pgtype.UUIDOID, pgtype.UUIDArrayOID, uuidCodec},
	{pgtype.DateOID, pgtype.DateArrayOID, dateCodec},
	{pgtype.TimeOID, pgtype.TimeArrayOID, timeCodec},
	{pgtype.TimestampOID, pgtype.TimestampArrayOID, timestampCodec(avro.LocalTimestampMicros, "")},
	{pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, timestampCodec(avro.TimestampMicros, "+00")},
}

func codecFor(oid uint32, modifier int32) codec {
	for _, t := range mappedTypes {
		switch oid {
		case t.oid:
			return t.codec
		case t.arrayOID:
			return arrayCodec(t.codec)
		}
	}
	if d, ok := decimalOf(modifier); ok {
		switch oid {
		case pgtype.NumericOID:
			return d.codec()
		case pgtype.NumericArrayOID:
			return arrayCodec(d.codec())
		}
	}
	return textCodec
}

func primitive(t avro.Type) avro.Schema { return avro.NewPrimitiveSchema(t, nil) }

func logical(t avro.Type, meaning avro.LogicalType) avro.Schema {
	return avro.NewPrimitiveSchema(t, avro.NewPrimitiveLogicalSchema(meaning))
}

// The branches of every union, as encoded.
const (
	nullBranch  = 0
	valueBranch = 2
)

// readBranch reports whether a value follows.
func readBranch(r *wire.Reader) bool {
	branch := r.Long()
	if branch != 0 && branch != 1 {
		r.Fail()
	}
	return branch == 1
}

func appendBool(dst []byte, v bool) []byte {
	if v {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func readBool(r *wire.Reader) bool {
	b := r.Fixed(1)
	if b == nil || b[0] > 1 {
		r.Fail()
		return false
	}
	return b[0] == 1
}

func encodeBool(dst, text []byte) ([]byte, fit) {
	if string(text) != "t" && string(text) != "f" {
		return dst, unfit
	}
	return appendBool(dst, text[0] == 't'), sameText
}

func decodeBool(dst []byte, r *wire.Reader) []byte {
	if readBool(r) {
		return append(dst, 't')
	}
	return append(dst, 'f')
}

func encodeText(dst, text []byte) ([]byte, fit) {
	if !utf8.Valid(text) {
		return dst, unfit
	}
	return wire.AppendString(dst, text), sameText
}

func decodeText(dst []byte, r *wire.Reader) []byte {
	text := r.Bytes()
	if !utf8.Valid(text) {
		r.Fail()
	}
	return append(dst, text...)
}

// nibbles has the value of each lower-case hexadecimal digit, and 0xFF elsewhere.
var nibbles = func() (table [256]byte) {
	for c := range table {
		table[c] = 0xFF
	}
	for value, c := range "0123456789abcdef" {
		table[c] = byte(value)
	}
	return table
}()

func encodeBytea(dst, text []byte) ([]byte, fit) {
	if len(text) < 2 || len(text)%2 != 0 || string(text[:2]) != `\x` {
		return dst, unfit
	}
	dst = binary.AppendVarint(dst, int64(len(text)/2-1))
	for i := 2; i < len(text); i += 2 {
		high, low := nibbles[text[i]], nibbles[text[i+1]]
		if high|low > 0xF {
			return dst, unfit
		}
		dst = append(dst, high<<4|low)
	}
	return dst, sameText
}

func decodeBytea(dst []byte, r *wire.Reader) []byte {
	return hex.AppendEncode(append(dst, `\x`...), r.Bytes())
}

func encodeUUID(dst, text []byte) ([]byte, fit) {
	const layout = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
	if len(text) != len(layout) {
		return dst, unfit
	}
	for i, c := range text {
		if c != '-' && nibbles[c] > 0xF || (c == '-') != (layout[i] == '-') {
			return dst, unfit
		}
	}
	return wire.AppendString(dst, text), sameText
}
