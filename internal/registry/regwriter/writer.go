// Package regwriter writes the registry that package registry reads.
//
// Every write is a compare-and-swap on the whole namespace, so what was checked
// before it (the owner, the epoch) still holds when it lands.
package regwriter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/registry/node"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

var (
	// ErrOwned means that a namespace is registered to another database. It is
	// permanent.
	ErrOwned = errors.New("belongs to another database")
	// ErrSuperseded means that a producer of a higher epoch has published. It
	// is not permanent: starting over gives a producer a higher epoch still.
	ErrSuperseded = retry.Againf("has a newer producer")
)

// Writer is a registry that can be written. It is safe for concurrent use.
type Writer struct {
	config registry.Config
	store  *store.Store
	// writing is held for the length of a write.
	writing chan struct{}
	// publishes rises whenever Publish is about to write.
	publishes atomic.Int64
}

// New checks the configuration without connecting. Each call connects if need be.
func New(cfg registry.Config) (*Writer, error) {
	s, err := store.New(store.Config{
		Address: cfg.Address, Kafka: cfg.Kafka, Logger: cfg.Logger,
		Username: cfg.ZooKeeper.Username, Password: cfg.ZooKeeper.Password, TLS: cfg.ZooKeeper.TLS,
	})
	if err != nil {
		return nil, err
	}
	return &Writer{config: cfg, store: s, writing: make(chan struct{}, 1)}, nil
}

// Open is New and one bounded attempt to connect.
func Open(ctx context.Context, cfg registry.Config) (*Writer, error) {
	w, err := New(cfg)
	if err != nil {
		return nil, err
	}
	if err := w.store.Connect(ctx); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close ends the connection.
func (w *Writer) Close() { w.store.Close() }

// Lookup is [registry.Registry.Lookup], on a connection that lasts for the call.
func (w *Writer) Lookup(ctx context.Context, name string) (registry.Namespace, error) {
	reader, err := registry.Open(ctx, w.config)
	if err != nil {
		return registry.Namespace{}, err
	}
	defer reader.Close()
	return reader.Lookup(ctx, name)
}

// Publish makes the registry say exactly ns, writing only what differs.
//
// It refuses with [ErrOwned] a namespace of another Source, unless takeOver is
// set, and with [ErrSuperseded] a Producer whose epoch is lower than one that
// has published under the same ID. Without a Producer there is no epoch to
// check. The Producer lapses with this Writer, or on Kafka unless Publish or
// Maintain renews it.
func (w *Writer) Publish(ctx context.Context, ns registry.Namespace, takeOver bool) error {
	return w.write(ctx, ns.Name, func(ctx context.Context, base store.Snapshot) error {
		w.publishes.Add(1)
		return w.reconcile(ctx, base, ns, takeOver)
	})
}

// Remove deletes a namespace, if it is there, whoever owns it.
func (w *Writer) Remove(ctx context.Context, name string) error {
	return w.write(ctx, name, func(ctx context.Context, base store.Snapshot) error {
		return w.store.Remove(ctx, name, base)
	})
}

// write gives change the namespace as it stands, anew after each conflict.
func (w *Writer) write(ctx context.Context, name string, change func(ctx context.Context, base store.Snapshot) error) error {
	const maxConflicts, conflictPause = 25, 20 * time.Millisecond
	if err := wire.CheckNamespace(name); err != nil {
		return retry.Permanent(err)
	}
	select {
	case w.writing <- struct{}{}:
		defer func() { <-w.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for conflicts := 0; ; conflicts++ {
		base, err := w.store.Read(ctx, name)
		if err == nil {
			lingering, release := linger(ctx)
			err = change(lingering, base)
			release()
		}
		if !errors.Is(err, store.ErrConflict) || conflicts == maxConflicts {
			return err
		}
		if err := retry.Sleep(ctx, retry.Jitter(time.Duration(conflicts+1)*conflictPause)); err != nil {
			return err
		}
	}
}

// linger outlasts the cancellation of ctx a little. A write that was abandoned on its
// way could land after the Withdraw that is meant to undo it.
func linger(ctx context.Context) (lingering context.Context, release func()) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(withdrawTimeout, cancel) })
	unbind := func() {}
	if deadline, has := ctx.Deadline(); has {
		lingering, unbind = context.WithDeadline(lingering, deadline)
	}
	return lingering, func() { unbind(); stop(); cancel() }
}

func (w *Writer) reconcile(ctx context.Context, base store.Snapshot, ns registry.Namespace, takeOver bool) error {
	epoch, err := admit(base, ns, takeOver)
	var want store.Nodes
	if err == nil {
		want, err = Encode(ns, epoch)
	}
	if err != nil {
		return fmt.Errorf("register namespace %q at %s: %w", ns.Name, w.store, err)
	}
	if changes := differences(base, want); len(changes) > 0 {
		if err := w.store.Commit(ctx, ns.Name, base, changes); err != nil {
			return err
		}
	}
	if ns.Producer == nil {
		return nil
	}
	return w.store.Renew(ctx, ns.Name)
}

// admit decides whether ns may replace base, and returns the epoch for its head.
func admit(base store.Snapshot, ns registry.Namespace, takeOver bool) (epoch int64, err error) {
	if ns.Producer != nil {
		epoch = ns.Producer.Epoch
	}
	if !base.Exists() {
		return epoch, nil
	}
	theirs, err := node.DecodeHead[registry.Source](base.Nodes)
	switch {
	case takeOver && errors.Is(err, node.ErrDamaged):
	case err != nil:
		return 0, err
	case theirs.Source != ns.Source && !takeOver:
		return 0, retry.Permanentf("it %w, %q of system %q, and the source is %q of system %q: choose another namespace, "+
			"or run `unbottle drop` on this one if its database is gone for good", ErrOwned,
			theirs.Source.Database, theirs.Source.SystemID, ns.Source.Database, ns.Source.SystemID)
	case theirs.ID != ns.ID:
	case ns.Producer == nil:
		return theirs.Epoch, nil
	case epoch < theirs.Epoch:
		return 0, fmt.Errorf("it %w, of epoch %d, and this one's is %d; if none has run and Kafka has lost records, "+
			"delete the namespace from the registry", ErrSuperseded, theirs.Epoch, epoch)
	}
	return epoch, nil
}

// differences returns the changes that turn base into want.
func differences(base store.Snapshot, want store.Nodes) store.Nodes {
	changes := store.Nodes{}
	for name := range base.Nodes {
		if want[name] == nil && node.IsOurs(name) {
			changes[name] = nil
		}
	}
	for name, data := range want {
		// A live node that another session holds would lapse with that session.
		if !bytes.Equal(base.Nodes[name], data) || name == store.Live && !base.Held {
			changes[name] = data
		}
	}
	return changes
}
