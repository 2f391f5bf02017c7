package marklog

import (
	"context"
	"fmt"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// DescribeBackfills returns attributes for a log line that say how far the backfills
// open at a mark have come, and why one is stalled. It has none if it cannot tell:
// the wait that the line is about reports its own errors.
func (l *Log) DescribeBackfills(ctx context.Context, mark *wire.Mark) (attributes []any) {
	state, err := l.StateWithProgress(ctx, mark)
	if err != nil {
		return nil
	}
	var rows, written, pages int64
	var copying int
	for _, backfill := range state.Backfills {
		p := backfill.Progress
		rows, written, pages = rows+p.Rows, written+min(p.NextPage, p.Pages), pages+p.Pages
		if !p.Done() {
			copying++
		}
	}
	if len(state.Backfills) > 0 {
		attributes = append(attributes, "tables_left", copying, "rows", rows)
	}
	if pages > 0 {
		attributes = append(attributes, "done", fmt.Sprintf("%d%%", 100*written/pages))
	}
	if len(state.Stalled) > 0 {
		attributes = append(attributes, "stalled", state.Stalled[0].Table.String(), "reason", state.Stalled[0].Reason)
	}
	return attributes
}
