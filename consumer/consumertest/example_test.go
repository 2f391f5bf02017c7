package consumertest_test

import (
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
)

// show stands for the handler under test.
func show(txn *unbottle.Transaction) {
	for change, err := range txn.Changes() {
		if err != nil {
			fmt.Println("error:", err)
			return
		}
		if total, err := change.After.Text("total"); err == nil {
			fmt.Println(txn.LSN, change.Op, change.Table, total)
		} else {
			fmt.Println(txn.LSN, change.Op, change.Table)
		}
	}
}

func Example() {
	orders := consumertest.Table("orders", "id bigint key", "total numeric(10,2)")
	var source consumertest.Source

	show(source.Snapshot([]*unbottle.Table{orders},
		consumertest.Insert(orders, consumertest.Row{"id": 1, "total": "9.50"})))
	show(source.Commit(
		consumertest.Update(orders, nil, consumertest.Row{"id": 1, "total": "12.00"}),
		consumertest.Delete(orders, consumertest.Row{"id": 1})))
	// Output:
	// 0/100 truncate public.orders
	// 0/100 insert public.orders 9.50
	// 0/200 update public.orders 12.00
	// 0/200 delete public.orders
}
