package verify

import (
	"context"
	"fmt"

	"github.com/unbottle/unbottle/internal/postgres/money"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// compareMoney says why equal amounts in a table would not be worth the same on
// both sides, or returns "".
func (c *comparison) compareMoney(ctx context.Context, t *table) (string, error) {
	if held, err := money.HeldBy(ctx, c.source.conn, pgcatalog.TypeOIDs(t.published.Columns)); err != nil || !held {
		return "", err
	}
	source, err := money.CurrencyOf(ctx, c.source.conn)
	if err != nil {
		return "", err
	}
	target, err := money.CurrencyOf(ctx, c.target.conn)
	if err != nil || source.Unit == target.Unit {
		return "", err
	}
	return fmt.Sprintf("the source reads money by %s, and the target by %s: "+
		"give the target's database the source's, with ALTER DATABASE", source, target), nil
}
