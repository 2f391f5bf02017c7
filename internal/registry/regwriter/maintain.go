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

// Maintain keeps the registry equal to current() until ctx ends, and then
// withdraws the live producer. It logs failures and goes on, and never takes a
// namespace over.
//
// It calls current every second with no lock held, and does nothing while that
// has no Name. Have current return a new value before giving it to Publish, or
// Maintain may put the old one back.
func (w *Writer) Maintain(ctx context.Context, current func() registry.Namespace) {
	outage := w.store.Outage("updating the registry")
	var live registry.Namespace // the last value that had a producer
	for {
		publishes, ns := w.publishes.Load(), current()
		if ns.Producer != nil {
			live = ns
		}
		if ctx.Err() != nil {
			w.withdraw(context.WithoutCancel(ctx), live)
			return
		}
		if ns.Name != "" {
			err := w.write(ctx, ns.Name, func(base store.Snapshot) error {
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

// withdraw deletes the producer's node, unless it has become a successor's.
func (w *Writer) withdraw(ctx context.Context, ns registry.Namespace) {
	if ns.Producer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	err := w.write(ctx, ns.Name, func(base store.Snapshot) error {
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
