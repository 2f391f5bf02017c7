package admin

import (
	"context"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// checkHidden marks the catalog's hidden columns as a producer would at its start.
func (e *examination) checkHidden(ctx context.Context, catalog *pgcatalog.Catalog, policy pgcatalog.Policy, server pgcatalog.Server) error {
	var past hidden.Past
	if state := e.readState(ctx); state != nil {
		past = hidden.Past{Hidden: state.Hidden, OtherSource: state.Source != wire.Source(server.Source)}
	}
	if past.Hidden.HasOtherKey(e.Hiding.KeyID()) {
		e.add(Problem, "the namespace's columns are hashed with another key: give that one, or run `unbottle produce --reseed`")
	}
	_, err := e.Hiding.Start(past, catalog, policy.Candidates)
	return err
}

// readState returns nil for a new namespace, and if Kafka fails, which its own check reports.
func (e *examination) readState(ctx context.Context) *wire.State {
	if e.entry.Name == "" {
		return nil
	}
	n, err := Open(ctx, e.Config)
	if err != nil {
		return nil
	}
	defer n.Close()
	_, state, _ := n.head(ctx)
	return state
}
