package watermark_test

import (
	"fmt"

	"github.com/unbottle/unbottle/watermark"
)

func Example() {
	orders := watermark.Partition{Topic: "orders", Number: 0}
	items := watermark.Partition{Topic: "items", Number: 0}
	tracker := watermark.New(0x100, orders, items)
	show := func() {
		slowest, _ := tracker.Slowest()
		fmt.Println("complete below", tracker.Frontier(), "and waiting for", slowest.Topic)
	}

	tracker.Advance(orders, 0x130) // a record of the commit at 0/130
	show()
	tracker.Advance(items, 0x120)
	show()
	tracker.Advance(items, 0x150) // a heartbeat
	show()
	// Output:
	// complete below 0/100 and waiting for items
	// complete below 0/120 and waiting for items
	// complete below 0/130 and waiting for orders
}
