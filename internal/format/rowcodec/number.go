package rowcodec

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/hamba/avro/v2"

	"github.com/unbottle/unbottle/internal/format/wire"
)

var (
	intCodec    = codec{primitive(avro.Int), encodeInt, decodeInt}
	longCodec   = codec{primitive(avro.Long), encodeLong, decodeLong}
	floatCodec  = codec{primitive(avro.Float), float4.encode, float4.decode}
	doubleCodec = codec{primitive(avro.Double), float8.encode, float8.decode}
)

func isDigit(c byte) bool { return c-'0' <= 9 }

func cutSign(text []byte) (rest []byte, negative bool) {
	if len(text) > 0 && text[0] == '-' {
		return text[1:], true
	}
	return text, false
}

// parseInt accepts only what strconv.AppendInt prints.
func parseInt(text []byte) (int64, bool) {
	digits, negative := cutSign(text)
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var n uint64 // 19 digits cannot overflow it
	for _, c := range digits {
		if !isDigit(c) {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

func encodeInt(dst, text []byte) ([]byte, fit) {
	n, ok := parseInt(text)
	if !ok || n != int64(int32(n)) {
		return dst, unfit
	}
	return binary.AppendVarint(dst, n), sameText
}

func readInt(r *wire.Reader) int64 {
	n := r.Long()
	if n != int64(int32(n)) {
		r.Fail()
		return 0
	}
	return n
}

func decodeInt(dst []byte, r *wire.Reader) []byte { return strconv.AppendInt(dst, readInt(r), 10) }

func encodeLong(dst, text []byte) ([]byte, fit) {
	n, ok := parseInt(text)
	if !ok {
		return dst, unfit
	}
	return binary.AppendVarint(dst, n), sameText
}

func decodeLong(dst []byte, r *wire.Reader) []byte { return strconv.AppendInt(dst, r.Long(), 10) }

// A floatType prints an exponent outside [smallest, limit), as Postgres does.
type floatType struct {
	bits            int
	smallest, limit float64
}

var (
	float4 = &floatType{32, float64(float32(1e-4)), 1e6}
	float8 = &floatType{64, 1e-4, 1e15}
)

// quietNaN is written in place of math.NaN, whose bits Go does not promise.
var quietNaN = math.Float64frombits(0x7FF8 << 48)

func (t *floatType) encode(dst, text []byte) ([]byte, fit) {
	v, err := strconv.ParseFloat(string(text), t.bits)
	if err != nil {
		return dst, unfit
	}
	if math.IsNaN(v) {
		v = quietNaN
	}
	if t.bits == 32 {
		dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(v)))
	} else {
		dst = binary.LittleEndian.AppendUint64(dst, math.Float64bits(v))
	}
	// Postgres never prints a number that lies halfway between two floats, and Go
	// may: what Go prints as 1e+23 is 9.999999999999999e+22 there.
	var buf [32]byte
	if math.IsNaN(v) || math.IsInf(v, 0) || string(t.print(buf[:0], v)) != string(text) {
		return dst, sameValue
	}
	return dst, sameText
}

func (t *floatType) decode(dst []byte, r *wire.Reader) []byte {
	switch b := r.Fixed(int64(t.bits / 8)); len(b) {
	case 4:
		return t.print(dst, float64(math.Float32frombits(binary.LittleEndian.Uint32(b))))
	case 8:
		return t.print(dst, math.Float64frombits(binary.LittleEndian.Uint64(b)))
	}
	return dst
}

func (t *floatType) print(dst []byte, v float64) []byte {
	if size := math.Abs(v); size == 0 || t.smallest <= size && size < t.limit {
		return strconv.AppendFloat(dst, v, 'f', -1, t.bits)
	}
	return strconv.AppendFloat(dst, v, 'e', -1, t.bits)
}
