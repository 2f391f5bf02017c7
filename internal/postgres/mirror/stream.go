package mirror

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Stream is what a sink's source tells of itself, if anything.
type Stream struct {
	Namespace string
	Tables    []unbottle.TableName
	// Slot is the namespace's replication slot.
	Slot     string
	Upstream sinkstate.Upstream
	// SchemaChanges is set if it has them.
	SchemaChanges bool
}

// SameOrigin reports whether the rows of two streams come the same way.
func (s Stream) SameOrigin(other Stream) bool {
	return s.Slot == other.Slot && maps.EqualFunc(s.Upstream, other.Upstream, slices.Equal)
}

// echoes lists the tables whose rows the stream would bring back to the database
// that published them, and so send round for ever.
func (s Stream) echoes(ctx context.Context, conn *pgx.Conn) (problems []Problem, err error) {
	rows, _ := conn.Query(ctx, `SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		WHERE database = pg_catalog.current_database() AND slot_name::text = ANY ($1) ORDER BY 1`,
		append(slices.Collect(maps.Keys(s.Upstream)), s.Slot))
	slots, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("list the target's replication slots: %w", err)
	}
	for _, slot := range slots {
		if slot == s.Slot {
			problems = append(problems, Problem{Text: "the target is the source itself, since it has the namespace's slot " + slot +
				": name another database; if this one is a copy of the source's disk, drop that slot in it with pg_drop_replication_slot"})
			continue
		}
		problems = append(problems, Problem{Text: fmt.Sprintf("the source mirrors %s from this very target, through its slot %s, so each row would go round for ever: "+
			"mirror a table in one direction only, with consumer.Config.Tables; to reverse the direction, stop the sink that writes to the source, "+
			"and run `unbottle position --release` on that database", list(s.Upstream[slot], unbottle.TableName.String), slot)})
	}
	return problems, nil
}

// Trace refuses a stream whose rows came from the target, and otherwise records where
// they come from. Enrol does so at first; call it whenever that changes.
func (t *Target) Trace(ctx context.Context, stream Stream) error {
	problems, err := stream.echoes(ctx, t.session.Conn)
	if err != nil {
		return err
	}
	if len(problems) > 0 {
		return refusal(problems)
	}
	return t.session.RecordUpstream(ctx, stream.Slot, stream.Upstream)
}
