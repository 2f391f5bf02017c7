package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Snapshot asks the producer to replace some tables, or with none to restate all,
// and returns the mark that served the request.
func (n *Namespace) Snapshot(ctx context.Context, tables []unbottle.TableName) (*wire.Mark, error) {
	head, state, err := n.existingHead(ctx)
	if err != nil {
		return nil, err
	}
	var live []string
	for _, table := range state.Tables {
		live = append(live, table.Table.String())
	}
	for _, table := range tables {
		if !slices.Contains(live, table.String()) {
			return nil, fmt.Errorf("namespace %q does not publish a table %s%s", n.name, table, suggest.Near(table.String(), live))
		}
	}
	request, err := (&wire.Request{Tables: tables}).Encode()
	if err != nil {
		return nil, err
	}
	offset, err := n.kafka.Append(ctx, wire.RequestsTopic(n.name), nil, request)
	if err != nil {
		return nil, err
	}

	follower := n.marks.Follow(head)
	for said := (time.Time{}); ; {
		if time.Since(said) > 10*time.Second {
			n.sayWaiting(ctx)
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
			if mark.Kind == wire.KindSnapshot && mark.State.NextRequest > offset {
				return mark, nil
			}
		}
	}
}

func (n *Namespace) sayWaiting(ctx context.Context) {
	if entry, err := n.registry.Lookup(ctx, n.name); err == nil && entry.Producer == nil {
		n.log.Warn("no producer is running; the snapshot will be taken once one is")
	} else {
		n.log.Info("waiting for the snapshot; the producer's log shows the progress")
	}
}
