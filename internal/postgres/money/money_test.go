package money_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/money"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestMoneyIsFoundInsideOtherTypes(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, `
		CREATE DOMAIN price AS money;
		CREATE TYPE item AS (name text, prices price[]);
		CREATE TYPE price_range AS RANGE (subtype = money);
		CREATE TYPE former AS (n int, price money);
		ALTER TYPE former DROP ATTRIBUTE price`)
	conn := db.Connect(t)
	for name, want := range map[string]bool{
		"money": true, "money[]": true, "price": true, "item[]": true, "price_range": true, "price_multirange": true,
		"numeric[]": false, "int4range": false, "former": false,
	} {
		var oid uint32
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT to_regtype($1)::oid", name).Scan(&oid))
		held, err := money.HeldBy(t.Context(), conn, []uint32{oid})
		require.NoError(t, err)
		require.Equal(t, want, held, name)
	}
}
