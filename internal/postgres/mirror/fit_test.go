package mirror

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/testenv"
)

// For each type of the source: its hardest value, the types that hold it, and those
// that are not proved to.
var fits = []struct{ source, value, holds, mayNot string }{
	{"numeric(10,2)", "-99999999.99", "numeric; numeric(14,6); cents; text; varchar", "numeric(10,3); numeric(12,1); float8; bigint; money; cents[]"},
	{"numeric", "1.0000000000000000000001", "text", "numeric(1000,500); cents"},
	{"numeric(9,0)", "-999999999", "int; bigint", "smallint; oid"},
	{"numeric(10,0)", "9999999999", "bigint", "int"},
	{"int", "-2147483648", "bigint; float8; numeric; numeric(12,2); varchar(11)", "smallint; real; numeric(9,0); cents; varchar(10); oid; boolean"},
	{"bigint", "-9223372036854775807", "numeric(19,0)", "int; float8; numeric(18,0)"},
	{"real", "1.1754944e-38", "float8", "numeric(10,2); int"},
	{"float8", "0.30000000000000004", "text", "real; numeric"},
	{"date", "2020-01-01", "timestamp(0)", "timestamptz; time"},
	{"timestamp", "2020-01-01 12:30:00.000001", "timestamp(6)", "date; timestamp(5); timestamptz"},
	{"timestamptz(3)", "2020-01-01 12:30:00.001+05", "timestamptz; timestamptz(4)", "timestamptz(2); timestamp"},
	{"timetz", "12:30:00.000001+05", "timetz(6)", "time; timetz(0)"},
	{"interval", "1 year 1 day 00:00:00.000001", "interval(6)", "interval(3); interval day; interval day to second"},
	{"interval day to second(2)", "1 day 00:00:00.01", "interval; interval(2); interval day to second", "interval day to minute; interval(1)"},
	{"text", "a  ", "varchar; citext", "varchar(1000); char(3); bpchar; name; json; text[]; mood"},
	{"varchar(3)", "a  ", "varchar(4); text", "varchar(2); char(3)"},
	{"char(3)", "a", "varchar(3); bpchar; text", "char(2); char(4); varchar(2)"},
	{"bit(3)", "101", "varbit; varbit(3)", "bit(4); varbit(2)"},
	{"uuid", "12c977c0-aa18-40ec-ad6b-ce4d7a3876ee", "varchar(36)", "varchar(35); bytea"},
	{"jsonb", `{"a": 1}`, "json", "varchar(100)"},
	{"json", `{"b":1,"b":2}`, "text", "jsonb"},
	{"inet", "192.0.2.7/24", "text", "cidr"},
	{"numeric(10,2)[]", "{0.01}", "cents[]; numeric[]; text; text[]; prices", "numeric(10,1)[]; numeric; int[]"},
	{"int[]", "{2147483647}", "bigint[]", "smallint[]; real[]; int2vector"},
	{"public.mood", "glad", "mood; temper; text", "feeling; varchar(100)"},
	{"elsewhere.thing[]", "", "text; text[]", "mood[]; int"},
}

func TestOnlyTypesThatKeepEveryValueHold(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, `CREATE EXTENSION citext; CREATE DOMAIN cents AS numeric(10,2); CREATE DOMAIN prices AS cents[];
		CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE feeling AS ENUM ('glad'); CREATE DOMAIN temper AS mood`)
	ctx, conn := t.Context(), db.Connect(t)
	for _, c := range fits {
		var columns []string
		for _, name := range strings.Split(c.holds+"; "+c.mayNot, "; ") {
			columns = append(columns, quote(name)+" "+name)
		}
		db.Query(t, "DROP TABLE IF EXISTS t; CREATE TABLE t ("+strings.Join(columns, ", ")+")")
		source := ct.Table("t", "v "+c.source)
		target, err := describe(ctx, conn, source.TableName)
		require.NoError(t, err)
		m := migration{ctx: ctx, conn: conn, options: Options{Log: slog.New(slog.DiscardHandler)}, source: source, target: target}

		var holding []string
		for _, stored := range target.Columns {
			holds, err := m.holds(&stored, source.Columns[0])
			require.NoError(t, err)
			if holds {
				holding = append(holding, stored.Name)
			}
			if holds && c.value != "" { // Postgres must agree
				sent := "'" + c.value + "'::" + c.source
				var same bool
				require.NoError(t, conn.QueryRow(ctx, "SELECT concat("+sent+") = concat(concat("+sent+")::"+stored.Name+"::"+c.source+")").Scan(&same))
				require.True(t, same, "%s in %s", c.source, stored.Name)
			}
		}
		require.Equal(t, c.holds, strings.Join(holding, "; "), c.source)
	}
}
