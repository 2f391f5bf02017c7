package admin

import (
	"context"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/pattern"
	"github.com/unbottle/unbottle/internal/retry"
)

// Snapshot asks the producer to replace some tables, or with none to restate all,
// and returns the mark by which the request was served. Since tables may end apart,
// its Snapshot is made to list those that were copied for the request.
func (n *Namespace) Snapshot(ctx context.Context, choice pattern.Choice) (*wire.Mark, error) {
	head, state, err := n.existingHead(ctx)
	if err != nil {
		return nil, err
	}
	var live, tables []unbottle.TableName
	for _, table := range state.WithTopics() {
		live = append(live, table.Table)
	}
	if !choice.IsAll() {
		if tables, err = choice.Among(n.name, live); err != nil {
			return nil, err
		}
	}
	request, err := marklog.Ask(ctx, n.kafka, wire.RequestsTopic(n.name), tables)
	if err != nil {
		return nil, err
	}

	follower := n.marks.Follow(head)
	for said := (time.Time{}); ; {
		if time.Since(said) > 10*time.Second {
			n.sayWaiting(ctx, head)
			said = time.Now()
		}
		var marks []*wire.Mark
		err := retry.Forever(ctx, n.log, "reading the marks", func() (err error) {
			marks, err = follower.Next(ctx, time.Second)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, mark := range marks {
			if head = mark; request.ServedBy(mark) {
				mark.Snapshot = &wire.Snapshot{Tables: request.Copied()}
				return mark, nil
			}
		}
	}
}

func (n *Namespace) sayWaiting(ctx context.Context, head *wire.Mark) {
	if entry, err := n.registry.Lookup(ctx, n.name); err == nil && entry.Producer == nil {
		n.log.Warn("no producer is running; the snapshot will be taken once one is")
	} else {
		n.log.Info("waiting for the snapshot", n.marks.DescribeBackfills(ctx, head)...)
	}
}
