package wire

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/golden"
)

// keyedMarks has the first chain, a usual commit to four tables, and the ends of each range.
func keyedMarks() map[string]*Mark {
	written := time.Date(2026, 1, 2, 3, 4, 5, 123456000, time.UTC)
	marks := map[string]*Mark{
		"commit": {
			At: 42, Previous: 41, Epoch: 7, Namespace: 0x8c1f0a5be3d94471, Kind: KindStream, From: 0x16B3748, To: 0x16B3A10, Time: written,
			Last: Commit{LSN: 0x16B39E0, XID: 741, Time: 1767323045120000}, StateAt: 8, BaseAt: 8,
			Runs: []Run{
				{Topic: "shop.public.orders", Partition: 2, First: 100, Last: 101, Records: 2, Bytes: 212},
				{Topic: "shop.public.orders", Partition: 3, First: 90, Last: 90, Records: 1, Bytes: 106},
				{Topic: "shop.public.order", First: 7, Last: 7, Records: 1, Bytes: 50, Truncates: true, Synthetic: true},
				{Topic: "shop.public.items", Partition: 1, First: 5000, Last: 5002, Records: 3, Bytes: 330, Synthetic: true},
			},
		},
		"extremes": {
			At: math.MaxInt64, Previous: None, Epoch: math.MaxInt64, Namespace: math.MaxUint64, Kind: KindChunk, From: 1, To: math.MaxUint64,
			Last: Commit{LSN: 1 << 63, XID: math.MaxUint32, Time: math.MaxInt64}, BaseAt: None, Chunks: []Chunk{{Table: orders}},
			Runs: []Run{{
				Topic: strings.Repeat("t", maxTopicBytes), Partition: math.MaxInt32, First: 1, Last: math.MaxInt64, Records: math.MaxInt64, Bytes: math.MaxInt64,
			}},
		},
	}
	for _, m := range chain() {
		marks[string(m.Kind)] = m
	}
	for _, m := range marks {
		m.Version = keyedVersion
	}
	return marks
}

// A golden file has the key in hexadecimal, and the value on the next line.
func TestGoldenKeyedMarks(t *testing.T) {
	for name, want := range keyedMarks() {
		file := "v4/mark-" + name + ".txt"
		key, value := record(t, want)
		golden.Check(t, file, fmt.Sprintf("%x\n%s", key, value))
		digits, text, _ := strings.Cut(golden.Read(t, file), "\n")
		key, err := hex.DecodeString(digits)
		require.NoError(t, err)
		want.Digest = crc32.ChecksumIEEE(slices.Concat(key, []byte(text)))
		got, err := ParseMark(key, []byte(text), want.At)
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
		require.NoError(t, CheckCarriable(value), name)

		// By these two the first release stops.
		var envelope struct{ Version, At int64 }
		require.NoError(t, json.Unmarshal(value, &envelope))
		require.Equal(t, [2]int64{keyedVersion, want.At}, [2]int64{envelope.Version, envelope.At})

		got, err = ParseMark(key, value, want.At-1)
		require.NoError(t, err)
		require.Nil(t, got, "%s counts at another offset", name)
	}
}

func TestAnotherAvroReaderReadsTheKey(t *testing.T) {
	schema, err := avro.Parse(golden.Read(t, "v4/mark-key.avsc"))
	require.NoError(t, err)
	key, value := record(t, keyedMarks()["commit"])
	require.True(t, isBareValue(value, 42), "a usual mark must need no JSON decoder")
	var fields map[string]any
	require.NoError(t, avro.Unmarshal(schema, key, &fields))
	text, err := json.Marshal(fields)
	require.NoError(t, err)
	require.JSONEq(t, `{"namespace":[140,31,10,91,227,217,68,113],"kind":"stream","previous_back":1,"epoch":7,"state_at":8,"base_at":8,
		"to":23804432,"from_back":712,"time":1767323045123456,"last_lsn_back":48,"last_xid":741,"last_time_back":3456,"runs":[
		{"shared":0,"suffix":"shop.public.orders","partition":2,"first":100,"records":2,"bytes":212,"flags":0},
		{"shared":18,"suffix":"","partition":3,"first":90,"records":1,"bytes":106,"flags":0},
		{"shared":17,"suffix":"","partition":0,"first":7,"records":1,"bytes":50,"flags":3},
		{"shared":12,"suffix":"items","partition":1,"first":5000,"records":3,"bytes":330,"flags":2}]}`, string(text))
}

func TestDamagedKeys(t *testing.T) {
	m := keyedMarks()["commit"]
	whole, value := record(t, m)
	m.Runs = nil
	head := m.key()
	head = head[:len(head)-1]
	withRun := func(shared int64, suffix string, longs ...int64) []byte {
		return append(appendLongs(AppendString(appendLongs(slices.Clone(head), 1, shared), suffix), longs...), 0)
	}
	got, err := ParseMark(withRun(0, "t", 0, 5, 1, 9, 4), value, m.At)
	require.NoError(t, err, "an unknown flag is ignored")
	require.Equal(t, []Run{{Topic: "t", First: 5, Last: 5, Records: 1, Bytes: 9}}, got.Runs)

	damaged := map[string][]byte{
		"a byte too many":        append(slices.Clone(whole), 0),
		"shares too much":        withRun(1, "t", 0, 5, 1, 9, 0),
		"shares less than none":  withRun(-1, "t", 0, 5, 1, 9, 0),
		"a long topic":           withRun(0, strings.Repeat("t", maxTopicBytes+1), 0, 5, 1, 9, 0),
		"a partition that wraps": withRun(0, "t", 1<<32, 5, 1, 9, 0),
		"a run that wraps":       withRun(0, "t", 0, math.MaxInt64, 2, 9, 0),
		"more runs than bytes":   appendLongs(slices.Clone(head), 1<<40, 0),
	}
	for length := range whole {
		damaged[fmt.Sprint("cut at ", length)] = whole[:length]
	}
	for name, key := range damaged {
		_, err := ParseMark(key, value, m.At)
		require.ErrorIs(t, err, ErrMalformed, name)
	}
}

func TestAnUnknownKindInAKeyIsNotDamage(t *testing.T) {
	m := keyedMarks()["commit"]
	key, value := record(t, m)
	_, err := ParseMark(appendLongs(key[:8], int64(len(kinds))), value, m.At)
	require.ErrorIs(t, err, ErrNewerFormat)
	require.NotErrorIs(t, err, ErrMalformed)
}

func BenchmarkMark(b *testing.B) {
	for _, version := range []int{1, Version} {
		m := keyedMarks()["commit"]
		m.Version = version
		key, value := record(b, m)
		b.Run(fmt.Sprint("encode/", version), func(b *testing.B) {
			for b.Loop() {
				if _, _, err := m.Encode(); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(fmt.Sprint("parse/", version), func(b *testing.B) {
			for b.Loop() {
				if got, err := ParseMark(key, value, m.At); got == nil {
					b.Fatal(err)
				}
			}
		})
	}
}
