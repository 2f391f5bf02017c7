package unbottle_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
)

func ExampleRow_Scan() {
	articles := consumertest.Table("articles", "id bigint key", "author_name text", "note text", "body text")
	txn := new(consumertest.Source).Commit( // an update that left the large body alone
		consumertest.Update(articles, nil, consumertest.Row{"id": 300, "author_name": "Ada", "note": nil}))
	var row unbottle.Row
	for change, err := range txn.Changes() {
		if err != nil {
			log.Fatal(err)
		}
		row = change.After
	}

	var id int64
	var note, body *string
	if err := errors.Join(row.Scan("id", &id), row.Scan("note", &note)); err != nil {
		fmt.Println(err)
	}
	fmt.Println("id:", id)
	fmt.Println("note is NULL:", note == nil)
	fmt.Println("body was not sent:", errors.Is(row.Scan("body", &body), unbottle.ErrNotSent))
	// Output:
	// id: 300
	// note is NULL: true
	// body was not sent: true
}

func ExampleRow_ScanStruct() {
	articles := consumertest.Table("articles", "id bigint key", "author_name text", "note text", "body text")
	txn := new(consumertest.Source).Commit( // an update that left the large body alone
		consumertest.Update(articles, nil, consumertest.Row{"id": 300, "author_name": "Ada", "note": nil}))
	var row unbottle.Row
	for change, err := range txn.Changes() {
		if err != nil {
			log.Fatal(err)
		}
		row = change.After
	}

	var stored struct {
		ID     int64
		Author string `db:"author_name"`
		Body   string `db:"body,keep"`
	}
	stored.Body = "as it was inserted"
	if err := row.ScanStruct(&stored); err != nil {
		fmt.Println(err)
	}
	fmt.Printf("%+v\n", stored)
	// Output: {ID:300 Author:Ada Body:as it was inserted}
}
