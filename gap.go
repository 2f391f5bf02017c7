package unbottle

import (
	"fmt"
	"strings"
)

// GapError stops a consumer of changes only, or of messages, where some of them may be
// missing. Nothing can bring them back. The consumer goes on if its OnGap returns nil.
type GapError struct {
	// Tables may lack changes. AllTables is set instead if any table may.
	Tables    []TableName
	AllTables bool
	// Prefixes may lack messages.
	Prefixes []string
	// The commits in question are at or after From, and before To. From is zero if nothing
	// bounds them, and To if the gap goes on. Some changes of that range may have been delivered.
	From, To LSN
	// Reason is for people to read.
	Reason string
}

func (e *GapError) Error() string {
	const shown = 10
	var names, missing []string
	for _, table := range e.Tables[:min(shown, len(e.Tables))] {
		names = append(names, table.String())
	}
	if len(e.Tables) > shown {
		names = append(names, fmt.Sprintf("%d more", len(e.Tables)-shown))
	}
	if e.AllTables {
		names = append(names, "any table")
	}
	if len(names) > 0 {
		missing = append(missing, "changes to "+strings.Join(names, ", "))
	}
	if len(e.Prefixes) > 0 {
		missing = append(missing, fmt.Sprintf("messages with the prefixes %q", e.Prefixes))
	}
	span := fmt.Sprintf("from %s to %s", e.From, e.To)
	if e.To == 0 {
		span = fmt.Sprintf("from %s on", e.From)
	} else if e.From == 0 {
		span = fmt.Sprintf("before %s", e.To)
	}
	return fmt.Sprintf("%s may be missing %s: %s; to go on without them, use consumer.Config.OnGap",
		strings.Join(missing, " and "), span, e.Reason)
}
