// Package store keeps each namespace's nodes in ZooKeeper or in Kafka, and
// changes them by compare-and-swap. It does not know what the nodes say.
//
// A Store connects when a call needs it to, and again after a connection has
// failed. Errors that retrying cannot cure are marked with retry.Permanent.
package store

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/retry"
)

// Nodes with a meaning to the store. Any other is a plain child of Head.
const (
	// Head is the namespace's own node, without which it does not exist.
	Head = "."
	// Live is the node that vanishes by itself once its writer is gone.
	Live = "producer"
)

const connectTimeout = 4 * time.Second

var (
	// ErrConflict means that a write met another: read again and start over.
	ErrConflict = retry.Againf("another process is changing the registry")
	// ErrClosed is what calls return after Close.
	ErrClosed = retry.Permanentf("the registry is closed")
)

// Config says where a store is and how to connect. See registry.Config.
type Config struct {
	Address string
	// Username, Password and TLS are for ZooKeeper.
	Username, Password string
	TLS                *tls.Config
	Kafka              []kgo.Opt
	Logger             *slog.Logger
}

// Nodes maps the names of a namespace's nodes to their JSON. Among changes, nil
// deletes a node.
type Nodes map[string][]byte

// with returns a copy that has the changes made.
func (n Nodes) with(changes Nodes) Nodes {
	merged := Nodes{}
	maps.Copy(merged, n)
	maps.Copy(merged, changes)
	maps.DeleteFunc(merged, func(_ string, data []byte) bool { return data == nil })
	return merged
}

// Snapshot is a namespace as it was read. Do not modify it.
type Snapshot struct {
	Nodes Nodes
	// Held is set if Live is there and this Store keeps it alive.
	Held bool
	// revision is a back end's condition for a write; zero if it has no trace
	// of the namespace.
	revision int64
}

// Exists reports whether the namespace is registered.
func (s Snapshot) Exists() bool { return len(s.Nodes[Head]) > 0 }

// Differs reports whether two snapshots say different things.
func (s Snapshot) Differs(other Snapshot) bool {
	return (s.Exists() || other.Exists()) && !maps.EqualFunc(s.Nodes, other.Nodes, bytes.Equal)
}

// backend is called by one goroutine at a time, each time after connect.
type backend interface {
	// connect does nothing if there is a working connection.
	connect(ctx context.Context) error
	names(ctx context.Context) ([]string, error)
	read(ctx context.Context, name string) (Snapshot, error)
	commit(ctx context.Context, name string, base Snapshot, changes Nodes) error
	remove(ctx context.Context, name string, base Snapshot) error
	renew(ctx context.Context, name string) error
	// watch returns a function, free to run beside other calls, that blocks
	// until the namespace may have changed or its context ends.
	watch(name string) (func(context.Context), error)
	close()
}

// Store is safe for concurrent use.
type Store struct {
	// Log is the configured logger, or the default.
	Log *slog.Logger

	address address
	backend backend
	turn    chan struct{} // held while the back end is in use
	open    context.Context
	shut    context.CancelFunc
}

// New checks the configuration without connecting.
func New(cfg Config) (*Store, error) {
	addr, err := parseAddress(cfg.Address)
	if err != nil {
		return nil, err
	}
	if (cfg.Username == "") != (cfg.Password == "") || strings.Contains(cfg.Username, ":") {
		return nil, retry.Permanentf("the ZooKeeper credentials are malformed: give both a user, without a colon, and a password")
	}
	s := &Store{Log: cfg.Logger, address: addr, turn: make(chan struct{}, 1)}
	if s.Log == nil {
		s.Log = slog.Default()
	}
	s.open, s.shut = context.WithCancel(context.Background())
	if addr.scheme == zooKeeperScheme {
		s.backend = &zooKeeper{address: addr, config: cfg, open: s.open}
	} else {
		s.backend = newKafka(addr.hosts, cfg.Kafka, s.Log)
	}
	return s, nil
}

// String returns the address, which holds no secret.
func (s *Store) String() string { return s.address.String() }

// Close ends the calls in progress and the connection.
func (s *Store) Close() {
	s.shut()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.backend.close()
}

// bind returns a context that Close ends too.
func (s *Store) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.open, cancel)
	return ctx, func() { stop(); cancel() }
}

// call runs op on the connected back end. ZooKeeper's requests cannot be
// cancelled, so op has a goroutine that the caller can walk away from. That
// keeps the turn, so an abandoned write cannot overtake a later call.
func call[T any](ctx context.Context, s *Store, op func(context.Context) (T, error)) (T, error) {
	var none, result T
	bound, release := s.bind(ctx)
	defer release()
	select {
	case s.turn <- struct{}{}:
	case <-bound.Done():
		return none, s.interruption(ctx)
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-s.turn }()
		err := s.interruption(ctx)
		if err == nil {
			err = s.backend.connect(bound)
		}
		if err == nil {
			result, err = op(bound)
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || s.interruption(ctx) == nil {
			return result, err
		}
	case <-bound.Done():
	}
	return none, s.interruption(ctx)
}

func (s *Store) interruption(ctx context.Context) error {
	if s.open.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

func (s *Store) do(ctx context.Context, op func(context.Context) error) error {
	_, err := call(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, op(ctx) })
	return err
}

// Connect makes one bounded attempt to connect.
func (s *Store) Connect(ctx context.Context) error {
	return s.do(ctx, func(context.Context) error { return nil })
}

// Names lists the namespaces, in no order. Some may turn out not to exist.
func (s *Store) Names(ctx context.Context) ([]string, error) {
	return call(ctx, s, s.backend.names)
}

// Read returns a namespace's nodes, with every write that ended before the call.
func (s *Store) Read(ctx context.Context, name string) (Snapshot, error) {
	return call(ctx, s, func(ctx context.Context) (Snapshot, error) { return s.backend.read(ctx, name) })
}

// Next waits until the namespace differs from last.
func (s *Store) Next(ctx context.Context, name string, last Snapshot) (Snapshot, error) {
	bound, release := s.bind(ctx)
	defer release()
	for {
		// Watching before reading leaves no gap for a change to fall into.
		wait, err := call(ctx, s, func(context.Context) (func(context.Context), error) { return s.backend.watch(name) })
		if err != nil {
			return Snapshot{}, err
		}
		now, err := s.Read(ctx, name)
		if err != nil || now.Differs(last) {
			return now, err
		}
		wait(bound)
	}
}

// Commit makes the changes if nobody has written to the namespace since base
// was read, and returns ErrConflict otherwise. After any error, read to learn
// what was written.
func (s *Store) Commit(ctx context.Context, name string, base Snapshot, changes Nodes) error {
	return s.do(ctx, func(ctx context.Context) error { return s.backend.commit(ctx, name, base, changes) })
}

// Remove deletes the namespace, on the same terms as Commit.
func (s *Store) Remove(ctx context.Context, name string, base Snapshot) error {
	return s.do(ctx, func(ctx context.Context) error { return s.backend.remove(ctx, name, base) })
}

// Renew keeps a Live node that this Store holds from expiring. Call it every
// second or so, after a Read; it writes only when that is due.
func (s *Store) Renew(ctx context.Context, name string) error {
	return s.do(ctx, func(ctx context.Context) error { return s.backend.renew(ctx, name) })
}
