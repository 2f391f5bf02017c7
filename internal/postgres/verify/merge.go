package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// row is a row as text, in which NULL is nil. Key and hash are in hexadecimal.
type row struct {
	key, hash []byte
	values    [][]byte
}

// compareKeys agrees with the ORDER BY of a cursor. Shorter keys come first, so
// that 9 is before 10.
func compareKeys(a, b *row) int {
	return cmp.Or(cmp.Compare(len(a.key), len(b.key)), bytes.Compare(a.key, b.key))
}

func (r *row) clone() *row {
	values := make([][]byte, len(r.values))
	for i, value := range r.values {
		values[i] = bytes.Clone(value)
	}
	return &row{bytes.Clone(r.key), bytes.Clone(r.hash), values}
}

// cursor streams one side's rows by key, and then by hash.
type cursor struct {
	role    string
	results *pgconn.ResultReader
	// row is borrowed until the next step. It is nil at the end or after an error.
	row *row
	err error
}

func (s *scan) cursor(ctx context.Context, t *table, buckets []int) *cursor {
	numbers := make([]string, len(buckets))
	for i, number := range buckets {
		numbers[i] = strconv.Itoa(number)
	}
	// A bytea sorts by its bytes, whatever the collation.
	key := s.bytesOf(t.key)
	selected := "octet_length(" + key + "), " + key + ", h.hash"
	if len(t.columns) > 0 {
		selected += ", " + columnList(t.columns, "r")
	}
	query := "SELECT " + selected + " FROM " + s.hashed(t.columns, "") +
		" WHERE " + bucketOfRow + " = ANY ('{" + strings.Join(numbers, ",") + "}'::int[]) ORDER BY 1, 2, 3"
	return &cursor{role: s.role, results: s.conn.PgConn().ExecParams(ctx, query, nil, nil, nil, nil), row: &row{}}
}

func (c *cursor) step() {
	if c.results.NextRow() {
		values := c.results.Values()
		*c.row = row{values[1], values[2], values[3:]}
		return
	}
	c.row = nil
	if _, err := c.results.Close(); err != nil {
		c.err = fmt.Errorf("sort it in the %s: %w", c.role, err)
	}
}

// merge adds the rows that differ within these buckets to the result.
func (c *comparison) merge(ctx context.Context, t *table, buckets []int, result *TableReport) error {
	ctx, cancel := context.WithCancel(ctx)
	opened := make(chan *cursor)
	go func() { opened <- t.target.cursor(ctx, t, buckets) }() // so that both sort at once
	source, target := t.source.cursor(ctx, t, buckets), <-opened
	defer func() {
		cancel() // or after an error the other side would be read to its end
		_, _ = source.results.Close()
		_, _ = target.results.Close()
	}()

	source.step()
	target.step()
	for source.err == nil && target.err == nil && (source.row != nil || target.row != nil) {
		mergeStep(source, target, len(t.key) > 0, func(source, target *row) { result.add(t, source, target) })
	}
	if err := errors.Join(source.err, target.err); err != nil {
		return err
	}
	if len(result.Rows) == 0 {
		return errors.New("it gave other rows when read again, as a view or foreign table can: leave it out with --exclude")
	}
	return nil
}

// mergeStep moves past the first row on one side or both, and reports it if it
// differs, with nil for a side that lacks it.
func mergeStep(source, target *cursor, keyed bool, differs func(source, target *row)) {
	var byKey, byHash int
	switch {
	case target.row == nil:
		byKey = -1
	case source.row == nil:
		byKey = 1
	default:
		byKey, byHash = compareKeys(source.row, target.row), bytes.Compare(source.row.hash, target.row.hash)
		if !keyed {
			byKey = byHash
		}
	}
	switch {
	case byKey < 0:
		differs(source.row, nil)
		source.step()
	case byKey > 0:
		differs(nil, target.row)
		target.step()
	case byHash == 0:
		source.step()
		target.step()
	default:
		unequal := target.row.clone()
		target.step()
		// A target without the key's constraint may yet have the row under that key.
		if byHash > 0 && target.row != nil && slices.Equal(target.row.key, unequal.key) {
			differs(nil, unequal)
			return
		}
		differs(source.row, unequal)
		source.step()
	}
}
