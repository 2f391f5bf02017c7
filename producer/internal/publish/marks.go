package publish

import (
	"context"

	"github.com/unbottle/unbottle/producer/internal/batch"
)

// appendMarks appends one mark at a time, until ctx ends or one does not count.
func (p *Publisher) appendMarks(ctx context.Context) error {
	for {
		var draft *batch.Draft
		select {
		case draft = <-p.drafts:
		case <-ctx.Done():
			return ctx.Err()
		}
		mark := draft.Mark()
		if err := p.cfg.Marks.Append(ctx, mark); err != nil {
			return err
		}
		p.cfg.OnMarked(mark, draft.End().Confirm, draft.Transactions)
		if marked := draft.End().Marked; marked != nil {
			marked <- mark
		}
	}
}
