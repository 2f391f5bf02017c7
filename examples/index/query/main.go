// Query prints the result of a query of one column on the index, for those without sqlite3:
//
//	go run ./index/query index.db "SELECT customer FROM purchases WHERE product = 'tea'"
package main

import (
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "modernc.org/sqlite"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: query FILE SQL")
	}
	if err := query(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func query(file, statement string) error {
	db, err := sql.Open("sqlite", "file:"+file+"?mode=rw&_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.Query(statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var value sql.NullString
		if err := rows.Scan(&value); err != nil {
			return err
		}
		fmt.Println(value.String)
	}
	return rows.Err()
}
