package rowcodec

import (
	"encoding/binary"
	"math/bits"

	"github.com/hamba/avro/v2"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// maxPrecision is the most digits that 128 bits hold.
const maxPrecision = 38

// A decimal is a numeric(precision, scale) that Avro's decimal can describe.
type decimal struct{ precision, scale int }

func decimalOf(modifier int32) (decimal, bool) {
	// A negative scale is stored in 11 bits, and so reads as too large here.
	const header = 4
	d := decimal{precision: int((modifier - header) >> 16), scale: int((modifier - header) & 0xFFFF)}
	return d, 1 <= d.precision && d.precision <= maxPrecision && d.scale <= d.precision
}

func (d decimal) codec() codec {
	return codec{avro.NewPrimitiveSchema(avro.Bytes, avro.NewDecimalLogicalSchema(d.precision, d.scale)), d.encode, d.decode}
}

func (d decimal) encode(dst, text []byte) ([]byte, fit) {
	digits, negative := cutSign(text)
	point := len(digits)
	if d.scale > 0 {
		point -= d.scale + 1
	}
	if point < 1 || d.scale > 0 && digits[point] != '.' {
		return dst, unfit
	}
	if digits[0] == '0' && point > 1 || digits[0] != '0' && point > d.precision-d.scale {
		return dst, unfit
	}
	var n int128
	for i, c := range digits {
		if isDigit(c) {
			n = n.appendDigit(c - '0')
		} else if i != point {
			return dst, unfit
		}
	}
	if negative {
		if n == (int128{}) {
			return dst, unfit
		}
		n = n.negate()
	}
	var buf [16]byte
	binary.BigEndian.PutUint64(buf[:], n.high)
	binary.BigEndian.PutUint64(buf[8:], n.low)
	b := buf[:]
	for len(b) > 1 && b[0] == signByte(b[1]) {
		b = b[1:]
	}
	return wire.AppendString(dst, b), sameText
}

func (d decimal) decode(dst []byte, r *wire.Reader) []byte {
	b := r.Bytes()
	if len(b) == 0 || len(b) > 16 {
		r.Fail()
		return dst
	}
	var n int128
	negative := signByte(b[0]) != 0
	if negative {
		n = int128{^uint64(0), ^uint64(0)}
	}
	for _, c := range b {
		n = int128{n.high<<8 | n.low>>56, n.low<<8 | uint64(c)}
	}
	if negative {
		dst, n = append(dst, '-'), n.negate()
	}

	var buf [maxPrecision + 1]byte
	start := len(buf)
	for n != (int128{}) || len(buf)-start <= d.scale {
		start--
		n, buf[start] = n.cutDigit()
		buf[start] += '0'
	}
	point := len(buf) - d.scale
	if buf[start] != '0' && len(buf)-start > d.precision {
		r.Fail()
	}
	if dst = append(dst, buf[start:point]...); d.scale > 0 {
		dst = append(append(dst, '.'), buf[point:]...)
	}
	return dst
}

// signByte is the byte that extends a two's complement number starting with c.
func signByte(c byte) byte { return byte(int8(c) >> 7) }

type int128 struct{ high, low uint64 }

func (n int128) negate() int128 {
	low, borrow := bits.Sub64(0, n.low, 0)
	return int128{-n.high - borrow, low}
}

func (n int128) appendDigit(digit byte) int128 {
	high, low := bits.Mul64(n.low, 10)
	low, carry := bits.Add64(low, uint64(digit), 0)
	return int128{n.high*10 + high + carry, low}
}

func (n int128) cutDigit() (rest int128, digit byte) {
	if n.high == 0 {
		return int128{0, n.low / 10}, byte(n.low % 10)
	}
	low, remainder := bits.Div64(n.high%10, n.low, 10)
	return int128{n.high / 10, low}, byte(remainder)
}
