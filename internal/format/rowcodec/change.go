package rowcodec

import (
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// Op is a record's operation, as stored.
type Op byte

// The operations of docs/wire-format.md.
const (
	Create   Op = 'c'
	Update   Op = 'u'
	Delete   Op = 'd'
	Read     Op = 'r' // a snapshot's row
	Truncate Op = 't'
)

// Change is what one record says. A nil row is no row; a row of a table with
// no columns is empty but not nil.
type Change struct {
	Op Op
	// KeyChange flags the Delete and the Create that stand for one update.
	KeyChange bool
	// Before has every column, unless KeyOnly is set: then only the key's columns
	// mean anything, and the others are absent.
	Before  []pgtext.Cell
	KeyOnly bool
	// After is absent where a TOAST value is unchanged and Before lacks it too.
	After []pgtext.Cell
}
