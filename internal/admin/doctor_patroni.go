package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// slotMatcher is an entry of Patroni's ignore_slots. An empty field matches all.
type slotMatcher struct {
	Name     string `json:"name,omitempty"`
	Type     string `json:"type"`
	Database string `json:"database"`
	Plugin   string `json:"plugin"`
}

// covers reports whether m matches every slot of that kind, whatever its name:
// each new first snapshot comes with a slot of a new name.
func (m slotMatcher) covers(kind slotMatcher) bool {
	matches := func(pattern, value string) bool { return pattern == "" || pattern == value }
	return m.Name == "" && matches(m.Type, kind.Type) && matches(m.Database, kind.Database) && matches(m.Plugin, kind.Plugin)
}

// checkPatroni warns if Patroni runs the source and may drop the producer's slot,
// as it does with any idle slot that it was not told of.
func (e *examination) checkPatroni(ctx context.Context, conn *pgx.Conn) error {
	ours := slotMatcher{Type: "logical", Plugin: "pgoutput"}
	var managed, mayRead bool
	err := conn.QueryRow(ctx, `
		SELECT current_database(), EXISTS (SELECT FROM pg_stat_activity WHERE application_name ~ '^Patroni( heartbeat| restapi)?$'),
		       has_function_privilege('pg_read_file(text, bigint, bigint, boolean)', 'EXECUTE')`).Scan(&ours.Database, &managed, &mayRead)
	if err != nil {
		return fmt.Errorf("look for Patroni on the source: %w", err)
	}
	if !managed {
		return nil
	}
	lacks := "This role cannot see its configuration, so check that ignore_slots has"
	if mayRead {
		if ignored, err := readIgnoredSlots(ctx, conn); err == nil {
			if slices.ContainsFunc(ignored, func(m slotMatcher) bool { return m.covers(ours) }) {
				return nil
			}
			lacks = "Its ignore_slots lacks"
		}
	}
	entry, err := json.Marshal(ours)
	e.add(Warning, "Patroni runs the source, and may drop the slot whenever the producer is not connected. "+
		"%s the entry %s: add it with `patronictl edit-config`", lacks, entry)
	return err
}

// readIgnoredSlots reads the copy of its configuration that Patroni keeps beside the data.
func readIgnoredSlots(ctx context.Context, conn *pgx.Conn) ([]slotMatcher, error) {
	var config struct {
		IgnoreSlots []slotMatcher `json:"ignore_slots"`
	}
	err := conn.QueryRow(ctx, "SELECT pg_read_file('patroni.dynamic.json', 0, 1 << 20, false)::json").Scan(&config)
	return config.IgnoreSlots, err
}
