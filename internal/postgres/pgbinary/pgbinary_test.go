package pgbinary

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type samples struct{ taken, declined []string }

func allSamples() map[uint32]*samples {
	texts := samples{taken: []string{"", " ", `é\N`, "a\tb\n"}}
	documents := samples{taken: []string{`{"b": 1,  "a":[1.0]}`, "null"}}
	all := map[uint32]*samples{
		pgtype.TextOID: &texts, pgtype.VarcharOID: &texts, pgtype.BPCharOID: &texts, pgtype.JSONOID: &documents, pgtype.JSONBOID: &documents,
		pgtype.BoolOID:  {[]string{"t", "f"}, []string{"true", "", "1"}},
		pgtype.ByteaOID: {[]string{`\x`, `\x005cFF`}, []string{"", "00", `\x0`, `\x00 01`}},
		pgtype.UUIDOID: {
			[]string{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
			[]string{"a0eebc999c0b4ef8bb6d6bb9bd380a11", "g0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc9909c0b04ef80bb6d06bb9bd380a11"},
		},
		pgtype.Int2OID: {[]string{"0", "-32768", "32767"}, []string{"32768", "-32769", "", "1.0"}},
		pgtype.Int4OID: {[]string{"-1", "-2147483648", "2147483647"}, []string{"2147483648", "1_0", " 1"}},
		pgtype.Int8OID: {[]string{"-9223372036854775808", "9223372036854775807"}, []string{"9223372036854775808", "1e3"}},
		pgtype.NumericOID: {
			[]string{"0", "0.000", "-0.00", "1.10", "10000", "9999.9999", "-0.00000001", "100000000.00005", "1."},
			[]string{"NaN", "Infinity", "-Infinity", "1e5", "", "-", ".5", "+1", "1.2.3", "--1", "1.-5", "1_000"},
		},
		pgtype.DateOID: {
			[]string{"2000-01-01", "1999-12-31", "0001-01-01", "9999-12-31", "2024-02-29", "1582-10-10", "infinity"},
			[]string{"0000-01-01", "0001-01-01 BC", "10000-01-01", "2023-02-29", "-infinity", "", "2000-01-01 00:00:00"},
		},
		pgtype.TimestampOID: {
			[]string{"1999-12-31 23:59:59.999999", "0001-01-01 00:00:00", "2021-03-04 05:06:07.8", "infinity"},
			[]string{"2021-03-04", "2021-03-04 05:06:07+00", "2021-03-04 05:06:07.1234567", "2021-03-04 05:06:07,8", "2021-03-04 5:06:07.", "2021-03-04 24:00:00"},
		},
		pgtype.TimestamptzOID: {
			[]string{"1969-12-31 23:59:59.5+00", "9999-12-31 23:59:59.999999+00", "infinity"},
			[]string{"2021-03-04 05:06:07", "2021-03-04 05:06:07+01", "2021-03-04 05:06:07+00 BC", "12021-03-04 05:06:07+00"},
		},
	}
	random := rand.New(rand.NewPCG(1, 2))
	add := func(oid uint32, text string) { all[oid].taken = append(all[oid].taken, text) }
	for range 200 {
		at := time.UnixMicro(random.Int64N(3e17) - 6e16).UTC()
		add(pgtype.DateOID, at.Format(time.DateOnly))
		add(pgtype.TimestamptzOID, at.Format("2006-01-02 15:04:05.999999+00"))
		add(pgtype.NumericOID, fmt.Sprintf("%d.%0*d", int64(random.Uint64())>>random.IntN(64), random.IntN(12), random.Uint32()>>random.IntN(32)))
	}
	return all
}

func TestPostgresReadsTheSameValueFromBothForms(t *testing.T) {
	conn, all := testenv.Database(t).Connect(t).PgConn(), allSamples()
	for oid, encode := range encoders {
		for _, text := range all[oid].taken {
			encoded, ok := encode([]byte("kept"), text)
			require.True(t, ok, text)
			require.Equal(t, "kept", string(encoded[:4]))
			result := conn.ExecParams(t.Context(), "SELECT $1, $2", [][]byte{append([]byte{}, text...), encoded[4:]},
				[]uint32{oid, oid}, []int16{pgtype.TextFormatCode, pgtype.BinaryFormatCode}, nil).Read()
			require.NoError(t, result.Err, text)
			require.Equal(t, string(result.Rows[0][0]), string(result.Rows[0][1]))
		}
	}
}

func TestUnusualValuesAreDeclined(t *testing.T) {
	for oid, samples := range allSamples() {
		for _, text := range samples.declined {
			_, ok := For(oid)(nil, text)
			require.False(t, ok, "%q of type %d", text, oid)
		}
	}
}
