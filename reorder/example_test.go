package reorder_test

import (
	"fmt"
	"log"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/reorder"
	"github.com/unbottle/unbottle/watermark"
)

// Two partitions are each in commit order, and are read at different speeds.
func Example() {
	messages := []struct {
		partition  int32
		commit     unbottle.LSN
		xid        uint32
		seq, total int64
		value      string // empty for a heartbeat
	}{
		{0, 0x10, 700, 1, 2, "insert item 1"},
		{0, 0x20, 701, 0, 1, "update item 1"},
		{1, 0x10, 700, 0, 2, "insert order 1"},
		{partition: 1, commit: 0x30},
		{partition: 0, commit: 0x30},
	}

	tracker := watermark.New(0, watermark.Partition{Topic: "shop", Number: 0}, watermark.Partition{Topic: "shop", Number: 1})
	buffer := reorder.New[uint32](reorder.Config{}) // the header is the XID
	defer buffer.Close()
	for _, m := range messages {
		if m.value != "" {
			txn, err := buffer.Hold(m.commit)
			if err != nil {
				log.Fatal(err)
			}
			txn.Header = m.xid
			txn.Total = m.total
			if err := txn.Add(reorder.Record{Seq: m.seq, Body: []byte(m.value)}, len(m.value)); err != nil {
				log.Fatal(err)
			}
		}
		tracker.Advance(watermark.Partition{Topic: "shop", Number: m.partition}, m.commit)
		if err := printReleased(buffer, tracker.Frontier()); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// transaction 700 at 0/10
	//   insert order 1
	//   insert item 1
	// transaction 701 at 0/20
	//   update item 1
}

func printReleased(buffer *reorder.Buffer[uint32], frontier unbottle.LSN) error {
	for {
		txn, err := buffer.Release(frontier)
		if txn == nil {
			return err
		}
		fmt.Println("transaction", txn.Header, "at", txn.LSN())
		for record, err := range txn.Records() {
			if err != nil {
				txn.Close()
				return err
			}
			fmt.Printf("  %s\n", record.Body)
		}
		txn.Close()
	}
}
