package catalogwatch

import (
	"context"

	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// noteUpstream passes on which tables of the source are mirrors, so that a sink can
// refuse to write their rows back. A sink claims a table in the commit that makes it,
// so this must follow any look at the catalog.
func (w *Watcher) noteUpstream(ctx context.Context) error {
	upstream, grants, err := sinkstate.ReadUpstream(ctx, w.conn)
	if err != nil && retry.Transient(err) {
		return err
	}
	unknown := err != nil || grants != "" // no reason to stop publishing
	if unknown && !w.warnedOfUpstream {
		w.log.Warn("cannot see which tables of the source are mirrors, so nothing stops a sink from writing their rows back", "error", err, "sql", grants)
	}
	w.warnedOfUpstream = unknown
	if !unknown {
		w.tables.SetUpstream(upstream)
	}
	return nil
}
