package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is the cause of every error about bytes that break the format.
var ErrMalformed = errors.New("malformed record")

// Reader reads Avro's primitives from bytes that it does not trust. It never
// allocates. After the first failure every read returns zero, so callers check
// Err once at the end.
type Reader struct {
	data   []byte
	at     int // cheaper to move than a slice's pointer
	failed bool
}

// NewReader reads from b.
func NewReader(b []byte) Reader { return Reader{data: b} }

// Long reads an Avro int or long.
func (r *Reader) Long() int64 {
	if at := r.at; at < len(r.data) && r.data[at] < 0x80 {
		r.at++
		return unzigzag(uint64(r.data[at]))
	}
	var zigzag uint64
	for at, shift := r.at, uint(0); at < len(r.data) && shift < 64; at, shift = at+1, shift+7 {
		b := r.data[at]
		zigzag |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 && (shift < 63 || b <= 1) {
			r.at = at + 1
			return unzigzag(zigzag)
		}
	}
	r.Fail()
	return 0
}

func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// Fixed returns the next n bytes, which alias the input, or nil on failure.
func (r *Reader) Fixed(n int64) []byte {
	if n < 0 || n > int64(len(r.data)-r.at) {
		r.Fail()
		return nil
	}
	start := r.at
	r.at += int(n)
	return r.data[start:r.at:r.at]
}

// Bytes reads Avro bytes or a string. The result aliases the input.
func (r *Reader) Bytes() []byte { return r.Fixed(r.Long()) }

// Block reads the header of a block of an array or map and returns its number
// of items, which is zero at the end. Items take at least one byte each.
func (r *Reader) Block() int64 {
	n := r.Long()
	if n < 0 {
		n = -n
		r.Long() // the block's size in bytes
	}
	if n < 0 || n > int64(len(r.data)-r.at) {
		r.Fail()
		return 0
	}
	return n
}

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.data[r.at:] }

// Fail records that the input is malformed.
func (r *Reader) Fail() { r.at, r.failed = len(r.data), true }

// Err returns ErrMalformed if any read failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// AppendString appends an Avro string or bytes. Longs are binary.AppendVarint.
func AppendString[T string | []byte](dst []byte, s T) []byte {
	return append(binary.AppendVarint(dst, int64(len(s))), s...)
}
