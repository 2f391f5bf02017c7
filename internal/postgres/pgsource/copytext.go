package pgsource

import (
	"bytes"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// EachRow visits the rows in some lines of COPY's text format. The cells are borrowed.
func EachRow(lines []byte, columns int, visit func([]pgtext.Cell) error) error {
	parser := copyParser{cells: make([]pgtext.Cell, columns), emit: visit}
	for line := range bytes.Lines(lines) {
		if _, err := parser.Write(line); err != nil {
			return err
		}
	}
	return nil
}

// copyParser takes one line at each Write.
type copyParser struct {
	cells     []pgtext.Cell
	unescaped []byte
	emit      func([]pgtext.Cell) error
}

func (p *copyParser) Write(message []byte) (int, error) {
	line, whole := bytes.CutSuffix(message, []byte{'\n'})
	more := len(p.cells) > 0 || len(line) > 0
	p.unescaped = p.unescaped[:0]
	for i := range p.cells {
		var field []byte
		whole = whole && more
		field, line, more = bytes.Cut(line, []byte{'\t'})
		p.cells[i] = p.cell(field)
	}
	if !whole || more {
		return 0, fmt.Errorf("COPY sent %d bytes that are not one row of %d columns", len(message), len(p.cells))
	}
	return len(message), p.emit(p.cells)
}

// copyEscapes are all that COPY TO writes, apart from a doubled backslash.
var copyEscapes = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}

func (p *copyParser) cell(field []byte) pgtext.Cell {
	if bytes.IndexByte(field, '\\') < 0 {
		return pgtext.Cell{Kind: unbottle.Present, Text: field}
	}
	if string(field) == `\N` {
		return pgtext.Cell{Kind: unbottle.Null}
	}
	start := len(p.unescaped)
	for {
		plain, rest, _ := bytes.Cut(field, []byte{'\\'})
		if p.unescaped = append(p.unescaped, plain...); len(rest) == 0 {
			return pgtext.Cell{Kind: unbottle.Present, Text: p.unescaped[start:]}
		}
		escaped := rest[0]
		if copyEscapes[escaped] != 0 {
			escaped = copyEscapes[escaped]
		}
		p.unescaped, field = append(p.unescaped, escaped), rest[1:]
	}
}
