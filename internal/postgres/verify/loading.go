package verify

import (
	"cmp"
	"context"

	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Loading is why a table that differs may only be on its way.
type Loading string

const (
	// Deferred means that a sink has passed its snapshot, and has yet to write it.
	Deferred Loading = "deferred"
	// Unclaimed means that no sink has written to it. The target cannot tell a table that
	// is joining from one that is left out of the stream.
	Unclaimed Loading = "unclaimed"
)

var loadingRemedies = map[Loading]string{
	Deferred: "it is still being loaded: keep apply running, and verify again once unbottle.deferred no longer lists it",
	Unclaimed: "no sink has loaded it yet: if `unbottle status` shows it as joining, verify again after its snapshot; " +
		"if it is not to be mirrored, leave it out with --exclude",
}

// explainLoading only adds hints, so a failure spoils no report.
func (c *comparison) explainLoading(ctx context.Context) {
	sinks, err := sinkstate.List(ctx, c.Target)
	if err != nil {
		c.Logger.Warn("cannot tell whether tables are still being loaded", "error", err)
		return
	}
	c.report.noteLoading(sinks)
}

func (r *Report) noteLoading(sinks []sinkstate.Sink) {
	owned, deferred := map[string]bool{}, map[string]bool{}
	for _, sink := range sinks {
		for _, table := range sink.Tables {
			owned[table.String()] = true
		}
		for _, d := range sink.Deferred {
			deferred[d.Table.String()] = true
		}
	}
	for i := range r.Tables {
		switch t := &r.Tables[i]; {
		case t.Equal:
		case deferred[cmp.Or(t.Target, t.Table)]:
			t.Loading = Deferred
		case len(owned) > 0 && !owned[cmp.Or(t.Target, t.Table)] && t.TargetRows == 0:
			t.Loading = Unclaimed
		}
	}
}
