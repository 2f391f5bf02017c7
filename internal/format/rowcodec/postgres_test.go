package rowcodec

import (
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/testenv"
)

type postgresType struct {
	name string
	// native values must be held by the Avro type, and unfit ones must not.
	native, unfit []string
	random        func(*rand.Rand) string
	// number is SQL for the long that Avro must hold for the value v.
	number string
}

func randomDate(rng *rand.Rand) string {
	year := 1 + rng.IntN([...]int{2100, 4000, 290_000}[rng.IntN(3)])
	era := ""
	if year < 4000 && rng.IntN(4) == 0 {
		era = " BC"
	}
	return fmt.Sprintf("%04d-%d-%d%s", year, 1+rng.IntN(12), 1+rng.IntN(28), era)
}

func randomClock(rng *rand.Rand) string {
	return fmt.Sprintf("%d:%d:%d.%s0", rng.IntN(24), rng.IntN(60), rng.IntN(60), randomFrom(rng, "0123456789", 5))
}

func randomFrom(rng *rand.Rand, alphabet string, most int) string {
	from, text := []rune(alphabet), make([]rune, rng.IntN(most+1))
	for i := range text {
		text[i] = from[rng.IntN(len(from))]
	}
	return string(text)
}

func randomInt(bits int) func(*rand.Rand) string {
	return func(rng *rand.Rand) string { return fmt.Sprint(int64(rng.Uint64()) >> (64 - bits + rng.IntN(bits))) }
}

func numericType(precision, scale int) postgresType {
	largest := "0" + strings.Repeat("9", precision-scale) + "." + strings.Repeat("9", scale)
	return postgresType{
		name:   fmt.Sprintf("numeric(%d,%d)", precision, scale),
		native: []string{"0", largest, "-" + largest, fmt.Sprint("1e-", scale), fmt.Sprint("-128e-", scale), fmt.Sprint("128e-", scale)},
		unfit:  []string{"NaN"},
		random: func(rng *rand.Rand) string {
			return fmt.Sprintf("%s0%se-%d", randomFrom(rng, "-", 1), randomFrom(rng, "0123456789", precision), scale)
		},
	}
}

func floatingType(name string, bits, maxExponent int, native ...string) postgresType {
	return postgresType{
		name:   name,
		native: append(native, "NaN", "Infinity", "-Infinity", "0", "-0", "0.0001", "0.00001", "999999", "1e6", "1e14", "1e15", "1e23"),
		random: func(rng *rand.Rand) string {
			v := math.Ldexp(rng.Float64()+1, rng.IntN(2*maxExponent)-maxExponent)
			if rng.IntN(2) == 0 {
				v = float64(rng.IntN(20_000)-10_000) * math.Pow10(rng.IntN(30)-10)
			}
			return strconv.FormatFloat(v, 'g', -1, bits)
		},
	}
}

func postgresTypes() []postgresType {
	randomText := func(rng *rand.Rand) string { return randomFrom(rng, "nuLl\"\\{}, \t\n\r\v\f\x01\u00a0é😀", 4) }
	words := []string{"", "NULL", "null", "nUlL", "a,b", "{}", `"`, `\`, "\ufeff", "\ufffd", "\U0010ffff"}
	timestamp := postgresType{
		native: []string{"4714-11-24 BC", "0001-12-31 23:59:59.999999 BC", "0001-01-01", "1582-10-10 12:00", "1969-12-31 23:59:59.999999",
			"1970-01-01", "2262-04-12", "10000-01-01", "294247-01-10 04:00:54.775807"},
		unfit:  []string{"infinity", "-infinity", "294247-01-10 04:00:54.775808", "294276-12-31 23:59:59.999999"},
		random: func(rng *rand.Rand) string { return randomDate(rng) + " " + randomClock(rng) },
		number: "(v::date - '1970-01-01') * 86400000000::numeric + extract(epoch FROM v::time) * 1000000",
	}
	zoned := timestamp
	timestamp.name, zoned.name = "timestamp", "timestamptz"
	return []postgresType{
		{name: "boolean", native: []string{"t"}, random: func(rng *rand.Rand) string { return fmt.Sprint(rng.IntN(2)) }},
		{name: "smallint", native: []string{"-32768", "32767"}, random: randomInt(16), number: "v"},
		{name: "integer", native: []string{"-2147483648", "2147483647"}, random: randomInt(32), number: "v"},
		{name: "bigint", native: []string{"-9223372036854775808", "9223372036854775807"}, random: randomInt(64), number: "v"},
		floatingType("real", 32, 126, "1e-45", "3.4028235e38", "7.038531e-26", "33554448"),
		floatingType("double precision", 64, 1022, "5e-324", "1.7976931348623157e308", "0.30000000000000004"),
		numericType(3, 0), numericType(10, 2), numericType(20, 0), numericType(38, 0), numericType(38, 19), numericType(38, 38),
		{name: "text", native: words, random: randomText},
		{name: "varchar(4)", native: words, random: randomText},
		{name: "char(5)", native: words, random: randomText},
		{name: "name", native: words, random: randomText},
		{name: "bytea", native: []string{"", `\x00`}, random: func(rng *rand.Rand) string { return fmt.Sprintf(`\x%016x`, rng.Uint64()) }},
		{name: "uuid", random: func(rng *rand.Rand) string { return fmt.Sprintf("%016x%016X", rng.Uint64(), rng.Uint64()) }},
		{name: "date", native: []string{"4714-11-24 BC", "0001-02-29 BC", "1582-10-10", "2000-02-29", "1999-12-31", "5874897-12-31"},
			unfit: []string{"infinity", "-infinity"}, random: randomDate, number: "v - '1970-01-01'"},
		{name: "time", native: []string{"00:00", "23:59:59.999999", "00:00:00.000001"}, unfit: []string{"24:00"},
			random: randomClock, number: "extract(epoch FROM v) * 1000000"},
		timestamp, zoned,
	}
}

// Floats that need their text as well: these, and those that Go prints otherwise.
var nonFinite = regexp.MustCompile("NaN|Infinity")

// Postgres prints each value alone and in arrays. All must come back, and the
// exact map must not be hiding a conversion that fails.
func TestValuesAsPostgresPrintsThem(t *testing.T) {
	conn, err := pgdial.Connect(t.Context(), "source", testenv.Database(t).URL, pgdial.Reading)
	if err != nil {
		t.Fatal(err)
	}
	defer pgdial.Close(conn)

	for seed, pt := range postgresTypes() {
		t.Run(pt.name, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(uint64(seed), 0))
			inputs := append(append([]string{}, pt.unfit...), pt.native...)
			for range 1000 {
				inputs = append(inputs, pt.random(rng))
			}
			for i := range inputs {
				inputs[i] = pgdial.Literal(inputs[i])
			}
			if pt.number == "" {
				pt.number = "NULL"
			}
			reader := conn.PgConn().ExecParams(t.Context(), fmt.Sprintf(`
				SELECT v, ARRAY[v, NULL, v]::%[1]s[], '{}'::%[1]s[], ARRAY[[v], [v]]::%[1]s[], array_fill(v, '{1}', '{0}')::%[1]s[],
					CASE WHEN n > %[4]d THEN round((%[3]s)::numeric) END
				FROM (SELECT n, input::%[1]s AS v FROM unnest(ARRAY[%[2]s]) WITH ORDINALITY u (input, n)) s ORDER BY n`,
				pt.name, strings.Join(inputs, ","), pt.number, len(pt.unfit)), nil, nil, nil, nil)
			result := reader.Read()
			if result.Err != nil || len(result.Rows) != len(inputs) {
				t.Fatalf("got %d rows, %v", len(result.Rows), result.Err)
			}
			table := tableOf("printed")
			for i, f := range result.FieldDescriptions[:5] {
				table.Columns = append(table.Columns, unbottle.Column{Name: fmt.Sprint("c", i), OID: f.DataTypeOID, Modifier: f.TypeModifier})
			}
			e, d := compile(t, table)
			isFloat := pt.name == "real" || pt.name == "double precision"
			printedOtherwise := 0
			for n, printed := range result.Rows {
				var row []pgtext.Cell
				for _, text := range printed[:5] {
					row = append(row, pgtext.Cell{Kind: unbottle.Present, Text: text})
				}
				c := Change{Op: Create, After: row}
				checkDecoded(t, d, encode(t, e, c), c)

				field, got := e.columns[0].encode(nil, printed[0])
				want := sameText
				switch {
				case n < len(pt.unfit):
					want = unfit
				case isFloat && nonFinite.Match(printed[0]):
					want = sameValue
				case isFloat && got == sameValue:
					want = sameValue
					printedOtherwise++
				}
				for i, want := range []fit{want, want, sameText, unfit, unfit} {
					if _, got := e.columns[i].encode(nil, printed[i]); got != want {
						t.Fatalf("%q has fit %d, want %d", printed[i], got, want)
					}
				}
				if r := wire.NewReader(field); printed[5] != nil && fmt.Sprint(r.Long()) != string(printed[5]) {
					t.Fatalf("%q is encoded as %x, want the number %s", printed[0], field, printed[5])
				}
			}
			if isFloat && (printedOtherwise == 0 || printedOtherwise > len(inputs)/20) {
				t.Errorf("%d of %d floats need their text, want only the few halfway cases", printedOtherwise, len(inputs))
			}
		})
	}
}
