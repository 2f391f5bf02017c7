package unbottle_test

import (
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
)

// rowCounts is a Handler that knows how many rows each table has.
type rowCounts map[string]int

func (r rowCounts) Insert(c unbottle.Change) error   { r[c.Table.Name]++; return nil }
func (r rowCounts) Update(unbottle.Change) error     { return nil }
func (r rowCounts) Delete(c unbottle.Change) error   { r[c.Table.Name]--; return nil }
func (r rowCounts) Truncate(c unbottle.Change) error { r[c.Table.Name] = 0; return nil }

func ExampleTransaction_Dispatch() {
	orders := consumertest.Table("orders", "id bigint key")
	snapshot := new(consumertest.Source).Snapshot([]*unbottle.Table{orders},
		consumertest.Insert(orders, consumertest.Row{"id": 1}), consumertest.Insert(orders, consumertest.Row{"id": 2}))

	counts := rowCounts{"orders": 40}
	if err := snapshot.Dispatch(counts); err != nil {
		fmt.Println(err)
	}
	fmt.Println(counts)
	// Output: map[orders:2]
}
