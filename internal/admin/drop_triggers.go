package admin

// A drop's step for the event triggers, which all of a database's namespaces share.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

const (
	triggersItem   = "the event triggers, with their functions and tables in the schema unbottle"
	triggersShared = "The event triggers stay, since another namespace uses them."
	triggersDenied = "The event triggers stay, since this role may not remove them. After the drop, have an administrator run this in the source:\n" +
		capture.RemovalScript
)

// triggerUse is what any role can see of who uses the triggers.
type triggerUse struct {
	// ours and users are the publications that carry the events: unbottle's own, and those that users made.
	ours, users []string
	// borrowed is set if another namespace's slot has no publication of its own, and so follows a user's.
	borrowed  bool
	mayRemove bool
}

const triggerUseQuery = `
SELECT array_agg(pubname::text) FILTER (WHERE starts_with(pubname, $1)), array_agg(pubname::text) FILTER (WHERE NOT starts_with(pubname, $1)),
  EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND NOT temporary AND starts_with(slot_name, $1)
    AND slot_name::text <> ALL ($2) AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = regexp_replace(slot_name, '_[^_]*_[^_]*$', ''))),
  EXISTS (SELECT FROM pg_namespace WHERE nspname = 'unbottle' AND pg_has_role(nspowner, 'USAGE'))
FROM pg_publication p WHERE puballtables OR EXISTS (SELECT FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid
  WHERE prpubid = p.oid AND relname = 'ddl' AND relnamespace = to_regnamespace('unbottle'))`

// triggerRemovals has one step, or none if the namespace does not use the triggers. state is nil if the marks are lost.
func (n *Namespace) triggerRemovals(ctx context.Context, conn *pgx.Conn, state *wire.State, slots []pgsource.Slot, hasOwn bool) ([]*removal, error) {
	own := pgsource.PublicationName(n.name)
	publication := own
	if state != nil && state.Publication != "" {
		publication = state.Publication
	}
	in, err := capture.Inspect(ctx, conn, publication)
	if err != nil || !in.Present || state != nil && state.Capture == nil && !in.Carried {
		return nil, err
	}
	names := []string{}
	for _, slot := range slots {
		names = append(names, slot.Name)
	}
	var use triggerUse
	if err := conn.QueryRow(ctx, triggerUseQuery, pgsource.PublicationName(""), names).Scan(&use.ours, &use.users, &use.borrowed, &use.mayRemove); err != nil {
		return nil, fmt.Errorf("look at the source's event triggers: %w", err)
	}

	// Nothing says which of the users' publications a namespace follows, so they serve until the last such one goes.
	released := []string{own}
	if (publication != own || !hasOwn) && !use.borrowed {
		released = append(use.users, publication)
	}
	shared := use.borrowed && len(use.users) > 0 || slices.ContainsFunc(use.ours, func(name string) bool { return name != own })
	step := &removal{}
	step.sayOfTriggers(!shared && use.mayRemove, shared)
	step.remove = func(ctx context.Context) (err error) {
		// After a cut-over the database is often read-only by default.
		if _, err := conn.Exec(ctx, "SET default_transaction_read_only = off"); err != nil {
			return fmt.Errorf("remove the event triggers: %w", err)
		}
		var removed, denied bool
		for _, name := range released {
			if removed, err = capture.Remove(ctx, conn, name); errors.Is(err, capture.ErrNotRemoved) {
				denied, err = true, nil
			}
			if removed || err != nil {
				break
			}
		}
		step.sayOfTriggers(removed, shared || !denied)
		return err
	}
	return []*removal{step}, nil
}

// sayOfTriggers says what becomes of the triggers.
func (r *removal) sayOfTriggers(removed, shared bool) {
	switch {
	case removed:
		r.items, r.note = []string{triggersItem}, ""
	case shared:
		r.items, r.note = nil, triggersShared
	default:
		r.items, r.note = nil, triggersDenied
	}
}
