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
	ErrSuperseded = errors.New("has a newer producer")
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
		Address: cfg.Address, ZooKeeper: store.ZooKeeperConfig(cfg.ZooKeeper), Kafka: cfg.Kafka, Logger: cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	return &Writer{config: cfg, store: s, writing: make(chan struct{}, 1)}, nil
}

// Open is New and one bounded attempt to connect.
func Open(ctx context.Context, cfg registry.Config) (*Writer, error) {
	d, err := New(cfg)
	if err != nil {
		return nil, err
	}
	if err := d.store.Connect(ctx); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close ends the connection. Let Maintain return first, so that it can withdraw
// the producer.
func (d *Writer) Close() { d.store.Close() }

// Lookup is [registry.Registry.Lookup], on a connection that lasts for the call.
func (d *Writer) Lookup(ctx context.Context, name string) (registry.Namespace, error) {
	reader, err := registry.Open(ctx, d.config)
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
func (d *Writer) Publish(ctx context.Context, ns registry.Namespace, takeOver bool) error {
	return d.write(ctx, ns.Name, func(base store.Snapshot) error {
		d.publishes.Add(1)
		return d.reconcile(ctx, base, ns, takeOver)
	})
}

// Remove deletes a namespace, if it is there, whoever owns it.
func (d *Writer) Remove(ctx context.Context, name string) error {
	return d.write(ctx, name, func(base store.Snapshot) error { return d.store.Remove(ctx, name, base) })
}

// write gives change the namespace as it stands, anew after each conflict.
func (d *Writer) write(ctx context.Context, name string, change func(base store.Snapshot) error) error {
	const maxConflicts, conflictPause = 25, 20 * time.Millisecond
	if err := wire.CheckNamespace(name); err != nil {
		return retry.Permanent(err)
	}
	select {
	case d.writing <- struct{}{}:
		defer func() { <-d.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for conflicts := 0; ; conflicts++ {
		base, err := d.store.Read(ctx, name)
		if err == nil {
			err = change(base)
		}
		if !errors.Is(err, store.ErrConflict) || conflicts == maxConflicts {
			return err
		}
		if err := retry.Sleep(ctx, retry.Jitter(time.Duration(conflicts+1)*conflictPause)); err != nil {
			return err
		}
	}
}

func (d *Writer) reconcile(ctx context.Context, base store.Snapshot, ns registry.Namespace, takeOver bool) error {
	entry := entryOf(ns)
	err := admit(base, &entry, takeOver)
	var want store.Nodes
	if err == nil {
		want, err = entry.Encode()
	}
	if err != nil {
		return fmt.Errorf("register namespace %q at %s: %w", ns.Name, d.store, err)
	}
	if changes := differences(base, want); len(changes) > 0 {
		if err := d.store.Commit(ctx, ns.Name, base, changes); err != nil {
			return err
		}
	}
	if ns.Producer == nil {
		return nil
	}
	return d.store.Renew(ctx, ns.Name)
}

func entryOf(ns registry.Namespace) node.Entry {
	entry := node.Entry{Producer: (*node.Producer)(ns.Producer), Head: node.Head{
		ID: ns.ID, Source: node.Source(ns.Source), Brokers: ns.Brokers,
		MarksTopic: ns.MarksTopic, SchemasTopic: ns.SchemasTopic, RequestsTopic: ns.RequestsTopic,
	}}
	if ns.Producer != nil {
		entry.Head.Epoch = ns.Producer.Epoch
	}
	for _, table := range ns.Tables {
		entry.Tables = append(entry.Tables, node.Table(table))
	}
	return entry
}

// admit decides whether entry may replace base, and carries the epoch over.
func admit(base store.Snapshot, entry *node.Entry, takeOver bool) error {
	if !base.Exists() {
		return nil
	}
	theirs, err := node.DecodeHead(base.Nodes)
	ours := &entry.Head
	switch {
	case takeOver && errors.Is(err, node.ErrDamaged):
	case err != nil:
		return err
	case theirs.Source != ours.Source && !takeOver:
		return retry.Permanentf("it %w, %q of system %q, and the source is %q of system %q: choose another namespace, "+
			"or run `unbottle drop` on this one if its database is gone for good", ErrOwned,
			theirs.Source.Database, theirs.Source.SystemID, ours.Source.Database, ours.Source.SystemID)
	case theirs.ID != ours.ID:
	case entry.Producer == nil:
		ours.Epoch = theirs.Epoch
	case ours.Epoch < theirs.Epoch:
		return fmt.Errorf("it %w, of epoch %d, and this one's is %d; if none has run and Kafka has lost records, "+
			"delete the namespace from the registry", ErrSuperseded, theirs.Epoch, ours.Epoch)
	}
	return nil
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
