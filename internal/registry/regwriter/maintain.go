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
func (d *Writer) Maintain(ctx context.Context, current func() registry.Namespace) {
	outage := d.store.Outage("updating the registry")
	var live registry.Namespace // the last value that had a producer
	for {
		publishes, ns := d.publishes.Load(), current()
		if ns.Producer != nil {
			live = ns
		}
		if ctx.Err() != nil {
			d.withdraw(context.WithoutCancel(ctx), live)
			return
		}
		if ns.Name != "" {
			err := d.write(ctx, ns.Name, func(base store.Snapshot) error {
				if d.publishes.Load() != publishes {
					return nil // That Publish may have had a newer value than ours.
				}
				return d.reconcile(ctx, base, ns, false)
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
func (d *Writer) withdraw(ctx context.Context, ns registry.Namespace) {
	if ns.Producer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	err := d.write(ctx, ns.Name, func(base store.Snapshot) error {
		ours, err := entryOf(ns).Encode()
		if err != nil || !bytes.Equal(base.Nodes[store.Live], ours[store.Live]) {
			return err
		}
		return d.store.Commit(ctx, ns.Name, base, store.Nodes{store.Live: nil})
	})
	if err != nil && !errors.Is(err, store.ErrClosed) {
		d.store.Log.Warn("the producer stays in the registry until its node lapses", "namespace", ns.Name, "error", err)
	}
}
