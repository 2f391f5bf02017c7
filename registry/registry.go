// Package registry finds published databases: their brokers, topics, tables and
// live producer, as kept in ZooKeeper or in Kafka.
//
// It only reads, and creates nothing on the servers. A [Registry] is safe for
// concurrent use and reconnects by itself. Every call ends when its context does.
//
// The caller must Close it. The registry describes a namespace and plays no part
// in ordering: to read transactions, use package consumer.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// ErrNotFound means that no producer has registered a namespace, that it was
// dropped, or that the registry has lost its data and is yet to be rebuilt.
var ErrNotFound = errors.New("namespace not found")

// Config says where a registry is and how to connect.
type Config struct {
	// Address is zk://HOSTS[/CHROOT] or kafka://HOSTS, where HOSTS is a list
	// of HOST:PORT with commas. The ports default to 2181 and 9092.
	Address string
	// ZooKeeper applies to a zk:// address.
	ZooKeeper ZooKeeperConfig
	// Kafka holds client options, such as TLS and SASL, for a kafka:// address.
	Kafka []kgo.Opt
	// Logger hears of outages. The default is [slog.Default].
	Logger *slog.Logger
}

// ZooKeeperConfig secures the connection to ZooKeeper. The zero value is
// anonymous and unencrypted.
type ZooKeeperConfig struct {
	// Username and Password log in with the digest scheme. A producer that has
	// them creates nodes that it alone can change and everyone can read.
	// ZooKeeper accepts any password, so a wrong one shows at the first write.
	Username, Password string
	// TLS, if set, encrypts the connection. Its ServerName defaults to the name
	// of each host.
	TLS *tls.Config
}

// Registry is a connection to a registry.
type Registry struct{ store *store.Store }

// Open makes one attempt to connect, of at most about four seconds.
func Open(ctx context.Context, cfg Config) (*Registry, error) {
	s, err := store.New(store.Config{
		Address: cfg.Address, Kafka: cfg.Kafka, Logger: cfg.Logger,
		Username: cfg.ZooKeeper.Username, Password: cfg.ZooKeeper.Password, TLS: cfg.ZooKeeper.TLS,
	})
	if err != nil {
		return nil, err
	}
	if err := s.Connect(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return &Registry{s}, nil
}

// Close ends the connection, and any call or watch in progress.
func (r *Registry) Close() { r.store.Close() }

// List returns the namespaces, sorted by name. If some cannot be read, it
// returns the others along with the error.
func (r *Registry) List(ctx context.Context) ([]Namespace, error) {
	names, err := r.names(ctx)
	if err != nil {
		return nil, err
	}
	namespaces, unreadable := []Namespace{}, []error{}
	for _, name := range names {
		snapshot, err := r.store.Read(ctx, name)
		if err == nil && snapshot.Exists() {
			var ns Namespace
			if ns, err = r.decode(ctx, name, snapshot); err == nil {
				namespaces = append(namespaces, ns)
			}
		}
		unreadable = append(unreadable, err)
		if err != nil && retry.Transient(err) {
			break
		}
	}
	return namespaces, errors.Join(unreadable...)
}

// Lookup returns a namespace, or an error that wraps [ErrNotFound] and names
// the near matches.
func (r *Registry) Lookup(ctx context.Context, name string) (Namespace, error) {
	if err := r.checkName(ctx, name); err != nil {
		return Namespace{}, err
	}
	snapshot, err := r.store.Read(ctx, name)
	if err != nil {
		return Namespace{}, err
	}
	return r.decode(ctx, name, snapshot)
}

// Watch yields a namespace as it is, and again whenever it has changed. Changes
// in quick succession may be seen as one. Each time the namespace is found
// absent, Watch yields [ErrNotFound] once and goes on.
//
// It logs outages and waits them out. Any other error is the last thing it
// yields: the end of ctx, Close, a refusal or a node that cannot be read.
func (r *Registry) Watch(ctx context.Context, name string) iter.Seq2[Namespace, error] {
	const retryPause = 500 * time.Millisecond
	return func(yield func(Namespace, error) bool) {
		if err := r.checkName(ctx, name); err != nil {
			yield(Namespace{}, err)
			return
		}
		outage := r.store.Outage("watching the registry")
		var last store.Snapshot
		var tries retry.Tries
		for first, failed := true, false; ; {
			var now store.Snapshot
			var err error
			if first || failed {
				now, err = r.store.Read(ctx, name)
			} else {
				now, err = r.store.Next(ctx, name, last)
			}
			err = tries.Count(err)
			failed = err != nil
			if failed && (ctx.Err() != nil || !retry.Transient(err)) {
				yield(Namespace{}, err)
				return
			}
			outage.Note(err)
			if failed {
				_ = retry.Sleep(ctx, retry.Jitter(retryPause)) // The next read sees that ctx has ended.
				continue
			}
			if first || now.Differs(last) {
				ns, err := r.decode(ctx, name, now)
				if !yield(ns, err) || err != nil && !errors.Is(err, ErrNotFound) {
					return
				}
			}
			first = false
			last = now
		}
	}
}

// checkName refuses a name that it would be pointless to wait for.
func (r *Registry) checkName(ctx context.Context, name string) error {
	if err := wire.CheckNamespace(name); err != nil {
		return retry.Permanentf("%w%s", err, r.near(ctx, name))
	}
	return nil
}

func (r *Registry) decode(ctx context.Context, name string, snapshot store.Snapshot) (Namespace, error) {
	if !snapshot.Exists() {
		return Namespace{}, fmt.Errorf("%w: no producer has registered %q at %s%s", ErrNotFound, name, r.store, r.near(ctx, name))
	}
	ns, err := decodeNamespace(name, snapshot.Nodes)
	if err != nil {
		return Namespace{}, fmt.Errorf("read namespace %q at %s: %w", name, r.store, err)
	}
	return ns, nil
}

func (r *Registry) names(ctx context.Context) ([]string, error) {
	names, err := r.store.Names(ctx)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return wire.CheckNamespace(name) != nil }), err
}

func (r *Registry) near(ctx context.Context, name string) string {
	names, _ := r.names(ctx) // The error that this adorns matters more.
	return suggest.Near(name, names)
}
