package consumertest_test

import (
	"errors"
	"fmt"

	"github.com/unbottle/unbottle/consumer/consumertest"
)

func ExampleFail() {
	orders := consumertest.Table("orders", "id bigint key")
	var source consumertest.Source

	txn := source.Commit(consumertest.Insert(orders, consumertest.Row{"id": 1}), consumertest.Fail(errors.New("the rest is lost")))
	for change, err := range txn.Changes() {
		if err != nil {
			fmt.Println("error:", err)
			return
		}
		fmt.Println(change.Op, change.Table)
	}
	// Output:
	// insert public.orders
	// error: the rest is lost
}
