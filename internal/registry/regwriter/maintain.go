package regwriter

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

const (
	maintainEvery = time.Second
	// withdrawTimeout keeps an outage from holding up a producer's exit. The
	// node then lapses by itself.
	withdrawTimeout = 2 * time.Second
)

// Maintain keeps the registry equal to current() until ctx ends. It logs failures
// and goes on, and never takes a namespace over.
//
// It calls current every second with no lock held, and does nothing while that
// has no Name. Have current return a new value before giving it to Publish, or
// Maintain may put the old one back.
func (w *Writer) Maintain(ctx context.Context, current func() registry.Namespace) {
	outage := w.store.Outage("updating the registry")
	for ctx.Err() == nil {
		publishes, ns := w.publishes.Load(), current()
		if ns.Name != "" {
			err := w.write(ctx, ns.Name, func(ctx context.Context, base store.Snapshot) error {
				if w.publishes.Load() != publishes {
					return nil // That Publish may have had a newer value than ours.
				}
				return w.reconcile(ctx, base, ns, false)
			})
			if errors.Is(err, store.ErrClosed) {
				return
			}
			if ctx.Err() == nil {
				outage.Note(err)
			}
		}
		_ = retry.Sleep(ctx, maintainEvery) // The next round sees that ctx has ended.
	}
}

// Withdraw deletes the producer's node, unless it has become a successor's. Call it
// once nothing else writes, also after a Publish that has failed.
func (w *Writer) Withdraw(ns registry.Namespace) {
	ctx, cancel := context.WithTimeout(context.Background(), withdrawTimeout)
	defer cancel()
	err := w.write(ctx, ns.Name, func(ctx context.Context, base store.Snapshot) error {
		ours, err := encodeProducer(*ns.Producer)
		if err != nil || !bytes.Equal(base.Nodes[store.Live], ours) {
			return err
		}
		return w.store.Commit(ctx, ns.Name, base, store.Nodes{store.Live: nil})
	})
	if err != nil && !errors.Is(err, store.ErrClosed) {
		w.store.Log.Warn("the producer stays in the registry until its node lapses", "namespace", ns.Name, "error", err)
	}
}
