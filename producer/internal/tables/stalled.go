package tables

// Which tables do not get to their backfill, or to its end.

import (
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// manySetbacks is more than the steps of one migration mostly cause.
const manySetbacks = 5

// setbacks are the times that a table had to begin again since its last snapshot.
type setbacks struct {
	count  int
	reason string // of the last
	rows   int64  // the most that it got to
}

func (t *Tables) setBack(name unbottle.TableName, reason string) {
	was := t.setbacks[name]
	t.setbacks[name] = setbacks{was.count + 1, reason, max(was.rows, t.backfills[name].Progress.Rows)}
}

// Stalled lists the tables that have been waiting for a writer since before a time, and
// those that keep beginning again.
func (t *Tables) Stalled(before time.Time) (stalled []wire.StalledTable) {
	for name, a := range t.awaited {
		if len(a.writers) > 0 && a.polledAt.Before(before) {
			stalled = append(stalled, wire.StalledTable{Table: name, Reason: fmt.Sprintf(
				"%s may have written to it before it was published: let that end, or end it", a.writers[0])})
		}
	}
	for name, s := range t.setbacks {
		if progress := t.backfills[name].Progress; s.count >= manySetbacks && !progress.Done() && progress.Rows <= s.rows {
			stalled = append(stalled, wire.StalledTable{Table: name, Reason: fmt.Sprintf(
				"its backfill keeps beginning again (%s): mend or pause that, or leave the table out with Config.Exclude", s.reason)})
		}
	}
	return stalled
}
