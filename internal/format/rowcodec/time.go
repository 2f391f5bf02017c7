package rowcodec

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/hamba/avro/v2"

	"github.com/unbottle/unbottle/internal/format/wire"
)

const (
	secondsPerDay = 24 * 60 * 60
	microsPerDay  = secondsPerDay * 1_000_000
	beforeChrist  = " BC"
)

var (
	dateCodec = codec{logical(avro.Int, avro.Date), encodeDate, decodeDate}
	timeCodec = codec{logical(avro.Long, avro.TimeMicros), encodeTime, decodeTime}
)

func encodeDate(dst, text []byte) ([]byte, fit) {
	days, ok := parseDate(bytes.CutSuffix(text, []byte(beforeChrist)))
	if !ok || days != int64(int32(days)) {
		return dst, unfit
	}
	return binary.AppendVarint(dst, days), sameText
}

func decodeDate(dst []byte, r *wire.Reader) []byte {
	dst, era := appendDate(dst, readInt(r))
	return append(dst, era...)
}

func encodeTime(dst, text []byte) ([]byte, fit) {
	micros, ok := parseClock(text)
	if !ok {
		return dst, unfit
	}
	return binary.AppendVarint(dst, micros), sameText
}

func decodeTime(dst []byte, r *wire.Reader) []byte {
	micros := r.Long()
	if micros < 0 || micros >= microsPerDay {
		r.Fail()
		return dst
	}
	return appendClock(dst, micros)
}

// timestampCodec converts timestamps whose clock is followed by zone.
func timestampCodec(meaning avro.LogicalType, zone string) codec {
	encode := func(dst, text []byte) ([]byte, fit) {
		text, bc := bytes.CutSuffix(text, []byte(beforeChrist))
		text, zoned := bytes.CutSuffix(text, []byte(zone))
		date, clock, _ := bytes.Cut(text, []byte{' '})
		days, dateOK := parseDate(date, bc)
		micros, clockOK := parseClock(clock)
		// Postgres counts from 2000, so its last 30 years overflow a count from 1970.
		if !zoned || !dateOK || !clockOK || days < math.MinInt64/microsPerDay || days > (math.MaxInt64-micros)/microsPerDay {
			return dst, unfit
		}
		return binary.AppendVarint(dst, days*microsPerDay+micros), sameText
	}
	decode := func(dst []byte, r *wire.Reader) []byte {
		v := r.Long()
		days, micros := v/microsPerDay, v%microsPerDay
		if micros < 0 {
			days, micros = days-1, micros+microsPerDay
		}
		dst, era := appendDate(dst, days)
		dst = appendClock(append(dst, ' '), micros)
		return append(append(dst, zone...), era...)
	}
	return codec{logical(avro.Long, meaning), encode, decode}
}

// parseDate returns days since 1970. It accepts only what appendDate prints.
func parseDate(text []byte, bc bool) (days int64, ok bool) {
	n := len(text) - len("-01-01")
	if n < 4 || n > 7 || n > 4 && text[0] == '0' || text[n] != '-' || text[n+3] != '-' {
		return 0, false
	}
	year, month, day := parseDigits(text[:n]), parseDigits(text[n+1:n+3]), parseDigits(text[n+4:])
	if year < 1 || month < 1 || month > 12 || day < 1 {
		return 0, false
	}
	if bc {
		year = 1 - year
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	return date.Unix() / secondsPerDay, day <= 28 || date.Day() == day
}

// appendDate also returns the era, which Postgres prints at the value's end.
func appendDate(dst []byte, days int64) (_ []byte, era string) {
	year, month, day := time.Unix(days*secondsPerDay, 0).UTC().Date()
	if year < 1 {
		year, era = 1-year, beforeChrist
	}
	if year >= 10000 {
		dst = strconv.AppendInt(dst, int64(year/10000), 10)
	}
	dst = appendPair(appendPair(dst, year/100%100), year%100)
	dst = appendPair(append(dst, '-'), int(month))
	return appendPair(append(dst, '-'), day), era
}

// parseClock returns microseconds since midnight. It accepts only what
// appendClock prints, so not 24:00:00.
func parseClock(text []byte) (micros int64, ok bool) {
	const whole, longest = len("00:00:00"), len("00:00:00.000001")
	if len(text) < whole || len(text) > longest || text[2] != ':' || text[5] != ':' {
		return 0, false
	}
	hour, minute, second, fraction := parseDigits(text[:2]), parseDigits(text[3:5]), parseDigits(text[6:8]), 0
	if len(text) > whole {
		if fraction = parseDigits(text[whole+1:]); text[whole] != '.' || fraction%10 == 0 {
			return 0, false
		}
		for range longest - len(text) {
			fraction *= 10
		}
	}
	ok = hour|minute|second|fraction >= 0 && hour < 24 && minute < 60 && second < 60
	return int64(hour*3600+minute*60+second)*1_000_000 + int64(fraction), ok
}

func appendClock(dst []byte, micros int64) []byte {
	seconds, fraction := int(micros/1_000_000), int(micros%1_000_000)
	dst = appendPair(dst, seconds/3600)
	dst = appendPair(append(dst, ':'), seconds/60%60)
	dst = appendPair(append(dst, ':'), seconds%60)
	if fraction == 0 {
		return dst
	}
	dst = appendPair(appendPair(appendPair(append(dst, '.'), fraction/10000), fraction/100%100), fraction%100)
	return bytes.TrimRight(dst, "0")
}

// parseDigits reads a few digits, or returns -1.
func parseDigits(text []byte) (n int) {
	for _, c := range text {
		if !isDigit(c) {
			return -1
		}
		n = n*10 + int(c-'0')
	}
	return n
}

func appendPair(dst []byte, n int) []byte { return append(dst, '0'+byte(n/10), '0'+byte(n%10)) }
