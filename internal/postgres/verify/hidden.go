package verify

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// HMAC by its definition, since pgcrypto may not be installed. format uses the type's
// output function, and num_nulls, unlike IS NULL, does not look inside a composite.
const hashOfColumn = `CASE num_nulls(%[1]s) WHEN 0 THEN encode(sha256(decode(current_setting('unbottle.outer_pad'), 'hex') ||
	sha256(decode(current_setting('unbottle.inner_pad'), 'hex') || convert_to(format('%%s', %[1]s), '%[2]s'))), 'hex') END AS %[1]s`

// lendKey gives the hash key to the session as parameters, which pg_stat_activity does not show.
func (s *side) lendKey(ctx context.Context, key []byte) error {
	if key == nil {
		return nil
	}
	if len(key) > sha256.BlockSize {
		sum := sha256.Sum256(key)
		key = sum[:]
	}
	pad := func(with byte) string {
		padded := bytes.Repeat([]byte{with}, sha256.BlockSize)
		for i, b := range key {
			padded[i] ^= b
		}
		return fmt.Sprintf("%x", padded)
	}
	const set = "SELECT set_config('unbottle.inner_pad', $1, true), set_config('unbottle.outer_pad', $2, true)"
	return s.conn.PgConn().ExecParams(ctx, set, [][]byte{[]byte(pad(0x36)), []byte(pad(0x5c))}, nil, nil, nil).Read().Err
}

// visibleNames names the columns that consumers get.
func (t *table) visibleNames() (names []string) {
	for _, c := range t.published.Columns {
		if c.Hiding != pgcatalog.Excluded {
			names = append(names, c.Name)
		}
	}
	return names
}

// sourceList selects the compared columns as they are published.
func (t *table) sourceList(source *side) string {
	list := make([]string, len(t.columns))
	for i, name := range t.columns {
		list[i] = pgdial.Quote(name)
		if slices.ContainsFunc(t.published.Columns, func(c pgcatalog.Column) bool { return c.Name == name && c.Hiding == pgcatalog.Hashed }) {
			list[i] = fmt.Sprintf(hashOfColumn, list[i], source.encoding)
		}
	}
	return strings.Join(list, ", ")
}
