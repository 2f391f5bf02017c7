// Package pgtext holds values as Postgres prints them. It is what the code that
// reads rows and the code that encodes them share, so neither imports the other.
package pgtext

import "github.com/unbottle/unbottle"

// Cell is one column of a row. Text is borrowed.
type Cell struct {
	Kind unbottle.Kind
	Text []byte
}
