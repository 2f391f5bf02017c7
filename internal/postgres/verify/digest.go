package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const (
	// bucketOfRow spreads rows over 4,096 buckets by their hash. A row that differs
	// upsets the bucket of each of its versions, and an equal row has the same
	// bucket on both sides, so those buckets hold all that a merge needs.
	bucketOfRow = "(get_byte(h.hash, 8) * 16 + get_byte(h.hash, 9) / 16)"
	// modulus lets two sums be added without overflow.
	modulus int64 = 1 << 62

	// maxFormatValues keeps within the 100 arguments of a Postgres function.
	maxFormatValues = 99
	// pagesPerStep is how much is read between reports of progress: 32 MB.
	pagesPerStep = 4096
)

// digest sums up a table, whatever the order of its rows.
type digest map[int]bucket

// bucket has a sum of hashes and not their XOR, in which duplicates would cancel.
type bucket struct{ rows, sum int64 }

func (d digest) rows() (rows int64) {
	for _, b := range d {
		rows += b.rows
	}
	return rows
}

func (d digest) disagreements(other digest) []int {
	numbers := slices.AppendSeq(slices.Collect(maps.Keys(d)), maps.Keys(other))
	slices.Sort(numbers)
	return slices.DeleteFunc(slices.Compact(numbers), func(n int) bool { return d[n] == other[n] })
}

// digests has both servers work at once.
func (c *comparison) digests(ctx context.Context, t *table) (source, target digest, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		source, err = t.source.digest(ctx, t.columns, c.advance)
		return err
	})
	group.Go(func() (err error) {
		target, err = t.target.digest(ctx, t.columns, func(int64) {})
		return err
	})
	err = group.Wait()
	return source, target, err
}

func (s *scan) digest(ctx context.Context, columns []string, advance func(rows int64)) (digest, error) {
	steps, err := s.steps(ctx)
	if err != nil {
		return nil, fmt.Errorf("measure it in the %s: %w", s.role, err)
	}
	d := digest{}
	for _, step := range steps {
		var number int
		var part bucket
		before := d.rows()
		rows, _ := s.conn.Query(ctx, `SELECT `+bucketOfRow+`, count(*),
			(sum(('x' || encode(substr(h.hash, 1, 8), 'hex'))::bit(62)::int8) % $1::int8)::int8
			FROM `+s.hashed(columns, step)+` GROUP BY 1`, pgx.QueryExecModeExec, modulus)
		_, err := pgx.ForEachRow(rows, []any{&number, &part.rows, &part.sum}, func() error {
			d[number] = bucket{d[number].rows + part.rows, (d[number].sum + part.sum) % modulus}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("read it in the %s: %w", s.role, err)
		}
		advance(d.rows() - before)
	}
	return d, nil
}

// steps returns conditions that divide the table between them.
func (s *scan) steps(ctx context.Context) ([]string, error) {
	var pages int64
	err := s.conn.QueryRow(ctx, `SELECT coalesce(max(pg_relation_size(leaf)), 0) / current_setting('block_size')::int
		FROM (SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)) AS leaves (leaf)`, s.oid).Scan(&pages)
	steps := []string{""}
	for page := int64(pagesPerStep); page < pages; page += pagesPerStep {
		steps[len(steps)-1] += fmt.Sprintf(" AND ctid < '(%d,0)'", page)
		steps = append(steps, fmt.Sprintf(" AND ctid >= '(%d,0)'", page))
	}
	return steps, err
}

// hashed returns a FROM list of the rows r that meet a further condition, and
// their hashes h.hash.
func (s *scan) hashed(columns []string, condition string) string {
	return "(" + s.query + condition + ") r, sha256(" + s.bytesOf(columns) + ") h (hash)"
}

// bytesOf returns an expression for these columns of r that is the same on any
// server. It uses the types' output functions, which a cast to text may not, and
// quotes them whatever the locale, which a row constructor does not.
func (s *scan) bytesOf(columns []string) string {
	parts := []string{"''"}
	for chunk := range slices.Chunk(columns, maxFormatValues) {
		parts = append(parts, "format('"+strings.Repeat("%L,", len(chunk))+"', "+columnList(chunk, "r")+")")
	}
	return "convert_to(" + strings.Join(parts, " || ") + ", '" + s.encoding + "')"
}
