package rowcodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// The rows that the keys of an exact map point into.
const (
	beforePath = "before."
	afterPath  = "after."
	keyPath    = ""
)

// Encoder writes the records of one shape of a table. It is safe for concurrent
// use, and allocates only to grow the destination.
type Encoder struct {
	table      unbottle.TableName
	columns    []column
	value, key Schema
}

// NewEncoder compiles an encoder. It keeps no reference to the table.
func NewEncoder(namespace string, table *unbottle.Table) (*Encoder, error) {
	s := shapeOf(namespace, table)
	e := &Encoder{table: table.TableName, columns: s.compile()}
	err := s.check()
	if err == nil {
		e.value, err = valueSchema(s, e.columns)
	}
	if err == nil {
		e.key, err = keySchema(s)
	}
	if err != nil {
		return nil, fmt.Errorf("describe table %s in Avro: %w", table.TableName, err)
	}
	return e, nil
}

// ValueSchema describes a stamp followed by what AppendBody writes.
func (e *Encoder) ValueSchema() Schema { return e.value }

// KeySchema describes what AppendKey writes. It is zero if the table has no key.
func (e *Encoder) KeySchema() Schema { return e.key }

// AppendBody appends every field after the stamp. On error it returns dst as it was.
func (e *Encoder) AppendBody(dst []byte, c *Change) ([]byte, error) {
	body, err := e.appendBody(dst, c)
	if err != nil {
		return dst, fmt.Errorf("encode a row of table %s: %w", e.table, err)
	}
	return body, nil
}

// AppendKey appends the key of a row that has a cell for every column, without
// framing. For a table with no key it appends nothing.
func (e *Encoder) AppendKey(dst []byte, row []pgtext.Cell) ([]byte, error) {
	if e.key.JSON == "" {
		return dst, nil
	}
	var exact columnSet
	key, err := e.appendCells(dst, row, keyPath, true, &exact)
	if err != nil {
		return dst, fmt.Errorf("encode a key of table %s: %w", e.table, err)
	}
	key = e.appendExact(key, row, keyPath, &exact)
	return append(key, 0, nullBranch), nil // the map's end, and the digest
}

func (e *Encoder) appendBody(dst []byte, c *Change) (_ []byte, err error) {
	if err := checkRows(c.Op, c.Before != nil, c.After != nil); err != nil {
		return nil, err
	}
	dst = appendBool(append(binary.AppendVarint(dst, 1), byte(c.Op)), c.KeyChange)

	var exactBefore, exactAfter columnSet
	if c.Before == nil {
		dst = append(dst, nullBranch)
	} else if dst, err = e.appendCells(append(dst, valueBranch), c.Before, beforePath, c.KeyOnly, &exactBefore); err != nil {
		return nil, err
	}
	if c.After == nil {
		dst = append(dst, nullBranch)
	} else if dst, err = e.appendCells(append(dst, valueBranch), c.After, afterPath, false, &exactAfter); err != nil {
		return nil, err
	}
	dst = appendBool(dst, c.KeyOnly && c.Before != nil)
	dst = e.appendUnchanged(dst, c.After)
	dst = e.appendExact(dst, c.Before, beforePath, &exactBefore)
	dst = e.appendExact(dst, c.After, afterPath, &exactAfter)
	return append(dst, 0, nullBranch), nil // the map's end, and the digest
}

// checkRows explains why an operation cannot do with the rows that it has.
func checkRows(op Op, before, after bool) error {
	switch op {
	case Create, Update, Read:
		if !after {
			return fmt.Errorf("operation %q has no new row", op)
		}
	case Delete:
		if !before {
			return errors.New("a delete has no old row")
		}
	case Truncate:
		if before || after {
			return errors.New("a truncation has a row")
		}
	default:
		return fmt.Errorf("unknown operation %q", op)
	}
	return nil
}

// appendCells writes a row's fields, and notes those that need their text too.
func (e *Encoder) appendCells(dst []byte, row []pgtext.Cell, path string, keyOnly bool, exact *columnSet) ([]byte, error) {
	if len(row) != len(e.columns) {
		return nil, fmt.Errorf("the row has %d columns, and the table %d", len(row), len(e.columns))
	}
	for i := range row {
		c, cell := &e.columns[i], &row[i]
		switch {
		case keyOnly && !c.key:
			if path != keyPath {
				dst = append(dst, nullBranch)
			}
		case cell.Kind == unbottle.Present:
			encoded, f := c.encode(append(dst, valueBranch), cell.Text)
			if f != sameText {
				if !utf8.Valid(cell.Text) {
					return nil, fmt.Errorf("column %q holds bytes that are not valid UTF-8: "+
						"correct the value, make the column a bytea, or leave it out of the publication", c.name)
				}
				exact.add(i)
			}
			if f == unfit {
				encoded = append(encoded[:len(dst)], nullBranch)
			}
			dst = encoded
		case cell.Kind == unbottle.Null, path == afterPath:
			dst = append(dst, nullBranch)
		default:
			// Only a new row can list it as unchanged. Here it would read as NULL.
			return nil, fmt.Errorf("column %q is missing from an old row or key", c.name)
		}
	}
	return dst, nil
}

func (e *Encoder) appendUnchanged(dst []byte, row []pgtext.Cell) []byte {
	var count int64
	for i := range row {
		if row[i].Kind == unbottle.Absent {
			count++
		}
	}
	if count > 0 {
		dst = binary.AppendVarint(dst, count)
		for i := range row {
			if row[i].Kind == unbottle.Absent {
				dst = wire.AppendString(dst, e.columns[i].field)
			}
		}
	}
	return append(dst, 0)
}

// appendExact writes one row's block of the exact map, if it needs one.
func (e *Encoder) appendExact(dst []byte, row []pgtext.Cell, path string, exact *columnSet) []byte {
	if exact.count == 0 {
		return dst
	}
	dst = binary.AppendVarint(dst, exact.count)
	for i := range row {
		if exact.has(i) {
			field := e.columns[i].field
			if path == keyPath {
				field = e.columns[i].keyField()
			}
			dst = binary.AppendVarint(dst, int64(len(path)+len(field)))
			dst = wire.AppendString(append(append(dst, path...), field...), row[i].Text)
		}
	}
	return dst
}

// A columnSet is small enough to live on the stack.
type columnSet struct {
	count int64
	bits  [(maxColumns + 7) / 8]byte
}

func (s *columnSet) add(i int) {
	s.bits[i/8] |= 1 << (i % 8)
	s.count++
}

func (s *columnSet) has(i int) bool { return s.bits[i/8]&(1<<(i%8)) != 0 }
