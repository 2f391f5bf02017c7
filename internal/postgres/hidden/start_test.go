package hidden

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

func users(oid uint32, columns ...string) *pgcatalog.Catalog {
	r := &pgcatalog.Relation{OID: oid, Name: unbottle.TableName{Schema: "public", Name: "users"}, Logged: true}
	for i, name := range columns {
		r.Attributes = append(r.Attributes, pgcatalog.Attribute{Number: int16(i + 1), Name: name})
	}
	return pgcatalog.New(18, []*pgcatalog.Relation{r}, nil, nil)
}

func TestARestoredSourceIsMatchedByTheLastNames(t *testing.T) {
	rules, err := Parse(Options{Exclude: []string{"users.ssn"}})
	require.NoError(t, err)
	all := pgcatalog.Policy{OwnsPublication: true}.Candidates
	memory, err := rules.Start(Past{}, users(1, "id", "ssn"), all)
	require.NoError(t, err)
	memory.Mark(users(1, "id", "tax"))
	past := Past{Hidden: memory.Stored(), OtherSource: true}

	restored := users(1, "tax", "id")
	_, err = rules.Start(past, restored, all)
	require.NoError(t, err)
	require.Equal(t, []pgcatalog.Column{{Name: "tax", Number: 1, Hiding: pgcatalog.Excluded}, {Name: "id", Number: 2}}, all(restored)[0].Columns)

	_, err = rules.Start(past, users(2, "id", "code"), all)
	require.ErrorContains(t, err, "public.users.ssn matches no column")
}
