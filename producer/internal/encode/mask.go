package encode

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// mask turns the source's rows into those that consumers see. Every row passes it before
// it is encoded, measured or named in an error.
type mask struct {
	columns []pgcatalog.Column
	mac     hash.Hash
	// These are reused for each change.
	rows   [2][]pgtext.Cell
	hashes []byte
	sum    [sha256.Size]byte
}

// Hiding returns an encoder for rows with these columns, of which t has the visible ones.
func (t *Table) Hiding(columns []pgcatalog.Column, hashKey []byte) *Table {
	if !slices.ContainsFunc(columns, func(c pgcatalog.Column) bool { return c.Hiding != pgcatalog.Shown }) {
		return t
	}
	hiding := *t
	hiding.mask, hiding.sourceKey = &mask{columns: columns, mac: hmac.New(sha256.New, hashKey)}, nil
	for _, place := range t.key {
		name := t.table.Columns[place].Name
		hiding.sourceKey = append(hiding.sourceKey, slices.IndexFunc(columns, func(c pgcatalog.Column) bool { return c.Name == name }))
	}
	return &hiding
}

// apply returns copies, which are valid until the next call.
func (m *mask) apply(before, after []pgtext.Cell) (_, _ []pgtext.Cell) {
	m.hashes = m.hashes[:0]
	return m.row(0, before), m.row(1, after)
}

func (m *mask) row(which int, cells []pgtext.Cell) []pgtext.Cell {
	if cells == nil {
		return nil
	}
	row := slices.Grow(m.rows[which][:0], len(cells)) // not nil, even if every column is excluded
	for i, cell := range cells {
		switch hiding := m.columns[i].Hiding; {
		case hiding == pgcatalog.Excluded:
			continue
		case hiding == pgcatalog.Hashed && cell.Kind == unbottle.Present:
			m.mac.Reset()
			m.mac.Write(cell.Text)
			from := len(m.hashes)
			m.hashes = hex.AppendEncode(m.hashes, m.mac.Sum(m.sum[:0]))
			cell.Text = m.hashes[from:]
		}
		row = append(row, cell)
	}
	m.rows[which] = row
	return row
}
