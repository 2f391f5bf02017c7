package marklog

import (
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// Request follows a request for a snapshot through the marks written since.
type Request struct {
	offset int64
	tables []unbottle.TableName // none for all
	copied []wire.CopiedTable
}

// Ask appends a request to replace some tables, or with none to restate all.
func Ask(ctx context.Context, client *kafkaio.Client, topic string, tables []unbottle.TableName) (*Request, error) {
	value, err := (&wire.Request{Tables: tables}).Encode()
	if err != nil {
		return nil, err
	}
	offset, err := client.Append(ctx, topic, nil, value)
	if err != nil {
		return nil, fmt.Errorf("ask for a snapshot, which needs the Write permission on topic %s: %w", topic, err)
	}
	return &Request{offset: offset, tables: tables}, nil
}

// ServedBy takes the chain's next mark, and reports whether the request has been
// served by then. A producer of version 1 takes a request up in the mark that serves it.
func (r *Request) ServedBy(mark *wire.Mark) bool {
	state := mark.State
	if state == nil || state.NextRequest <= r.offset {
		return false
	}
	r.note(mark)
	switch {
	case mark.Seeding || mark.BaseAt == wire.None:
		return false
	case len(r.tables) == 0:
		return !state.Restating
	}
	return !slices.ContainsFunc(state.Requested, r.names)
}

func (r *Request) names(table unbottle.TableName) bool { return slices.Contains(r.tables, table) }

func (r *Request) note(mark *wire.Mark) {
	if mark.Snapshot == nil {
		return
	}
	if mark.BaseAt == mark.At && len(r.tables) == 0 {
		r.copied = mark.Snapshot.Tables
	}
	for _, table := range mark.Snapshot.Tables {
		if r.names(table.Table) && !table.Restated {
			r.copied = append(slices.DeleteFunc(r.copied, func(earlier wire.CopiedTable) bool { return earlier.Table == table.Table }), table)
		}
	}
}

// Copied returns the tables that have been copied for the request. One that was
// removed instead is not among them.
func (r *Request) Copied() []wire.CopiedTable { return r.copied }
