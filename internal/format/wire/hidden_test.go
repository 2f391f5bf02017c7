package wire

import (
	"testing"
	"time"

	"github.com/unbottle/unbottle/internal/format/pgstored"
)

func TestGoldenMarkWithHiddenColumns(t *testing.T) {
	const file, pattern = "v3/mark-hidden.json", "public.orders.card"
	want := &Mark{Version: 3, Kind: KindStream, At: 9, Previous: 8, To: 0x100, Time: time.Date(2024, 5, 17, 9, 41, 7, 0, time.UTC), StateAt: 9, State: &State{
		Hidden: &pgstored.Hidden{Exclude: []string{"public.users.ssn"}, Hash: []string{pattern}, KeyID: "0123456789abcdef", Relations: map[uint32]pgstored.HiddenRelation{
			7: {Name: migrated, Columns: map[int16]pgstored.HiddenColumn{2: {Name: "pan", Patterns: []string{pattern}}}},
		}},
		Tables: []LiveTable{{Table: migrated, Topic: "shop.all", Partitions: 4, Storage: Storage{
			OID: 7, Columns: map[int16]StoredColumn{2: {Name: "pan", Type: 25, Hiding: "hashed"}},
		}}},
	}}
	checkJSONMark(t, file, want)
}
