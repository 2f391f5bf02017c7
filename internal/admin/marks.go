package admin

import (
	"context"
	"iter"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// Marks yields the marks that count among so many records from an offset on, or
// among the last ones if the offset is negative. It ends after an error.
func (n *Namespace) Marks(ctx context.Context, offset, count int64) iter.Seq2[*wire.Mark, error] {
	start, end, err := n.kafka.Bounds(ctx, kafkaio.Partition{Topic: wire.MarksTopic(n.name)})
	if err != nil {
		return func(yield func(*wire.Mark, error) bool) { yield(nil, err) }
	}
	if offset < 0 {
		offset = end - count
	}
	offset = max(offset, start)
	return n.marks.Between(ctx, offset, offset+min(count, end-offset))
}
