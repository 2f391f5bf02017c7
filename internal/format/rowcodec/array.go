package rowcodec

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/hamba/avro/v2"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// An array converts arrays of one dimension that start at 1. Others are unfit.
type array struct{ element codec }

func arrayCodec(element codec) codec {
	a := &array{element}
	return codec{avro.NewArraySchema(nullable(element.schema)), a.encode, a.decode}
}

func (a *array) encode(dst, text []byte) ([]byte, fit) {
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return dst, unfit
	}
	rest := text[1 : len(text)-1]
	if len(rest) == 0 {
		return append(dst, 0), sameText
	}
	start, count, worst := len(dst), int64(0), sameText
	for more := true; more; count++ {
		var f fit
		if len(rest) > 0 && rest[0] == '"' {
			dst, rest, f = a.encodeQuoted(dst, rest[1:])
		} else {
			dst, rest, f = a.encodeBare(dst, rest)
		}
		rest, more = bytes.CutPrefix(rest, []byte{','})
		if f == unfit || !more && len(rest) > 0 {
			return dst, unfit
		}
		worst = min(worst, f)
	}
	var header [binary.MaxVarintLen64]byte
	return append(slices.Insert(dst, start, binary.AppendVarint(header[:0], count)...), 0), worst
}

func (a *array) encodeBare(dst, text []byte) (_, rest []byte, f fit) {
	if end := bytes.IndexByte(text, ','); end >= 0 {
		text, rest = text[:end], text[end:]
	}
	switch {
	case string(text) == "NULL":
		return append(dst, nullBranch), rest, sameText
	case needsQuotes(text):
		return dst, nil, unfit
	}
	dst, f = a.element.encode(append(dst, valueBranch), text)
	return dst, rest, f
}

// encodeQuoted reads from just after an opening quote. It uses the end of dst
// for the unescaped text, and then moves the encoded element over that.
func (a *array) encodeQuoted(dst, text []byte) (_, rest []byte, f fit) {
	start, i := len(dst), 0
	for ; i < len(text) && text[i] != '"'; i++ {
		if text[i] == '\\' {
			if i++; i == len(text) || !needsBackslash(text[i]) {
				return dst, nil, unfit
			}
		}
		dst = append(dst, text[i])
	}
	end := len(dst)
	if i == len(text) || !needsQuotes(dst[start:]) {
		return dst, nil, unfit
	}
	dst, f = a.element.encode(append(dst, valueBranch), dst[start:end])
	return append(dst[:start], dst[end:]...), text[i+1:], f
}

func (a *array) decode(dst []byte, r *wire.Reader) []byte {
	dst = append(dst, '{')
	first := len(dst)
	for n := r.Block(); n > 0; n = r.Block() {
		for ; n > 0 && r.Err() == nil; n-- {
			if len(dst) > first {
				dst = append(dst, ',')
			}
			if !readBranch(r) {
				dst = append(dst, "NULL"...)
				continue
			}
			start := len(dst)
			if dst = a.element.decode(dst, r); needsQuotes(dst[start:]) {
				dst = quoteTail(dst, start)
			}
		}
	}
	return append(dst, '}')
}

// quoteTail puts dst[start:] in quotes.
func quoteTail(dst []byte, start int) []byte {
	end := len(dst)
	dst = append(dst, '"')
	for _, c := range dst[start:end] {
		if needsBackslash(c) {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(append(dst[:start], dst[end:]...), '"')
}

// needsQuotes decides as Postgres does when it prints an array's element.
func needsQuotes(text []byte) bool {
	for _, c := range text {
		switch c {
		case '"', '\\', '{', '}', ',', ' ', '\t', '\n', '\r', '\v', '\f':
			return true
		}
	}
	return len(text) == 0 || len(text) == 4 && bytes.EqualFold(text, []byte("NULL"))
}

func needsBackslash(c byte) bool { return c == '"' || c == '\\' }
