package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/retry"
)

// zooKeeper keeps Head in /unbottle/<name> and the other nodes as its children.
// Every commit rewrites Head, so Head's version guards them all, and its Stat
// tells whether any has changed.
type zooKeeper struct {
	address  address
	config   Config
	open     context.Context
	session  *session
	sessions sync.WaitGroup
}

// cached is a namespace as it was while its Head had this Stat.
type cached struct {
	stat     zk.Stat
	snapshot Snapshot
}

// watches are a namespace's one-shot watches. They cannot be removed, so all
// watchers share them, and each is set again only once it has fired.
type watches struct{ head, children <-chan zk.Event }

func (z *zooKeeper) root() string { return z.address.chroot + "/unbottle" }

func (z *zooKeeper) path(name string) string { return z.root() + "/" + name }

func (z *zooKeeper) connect(ctx context.Context) (err error) {
	if z.session == nil || z.session.ended.Err() != nil {
		z.session, err = z.dial(ctx)
	}
	return err
}

func (z *zooKeeper) close() { z.sessions.Wait() }

// renew has nothing to do: the session's pings keep the live node.
func (*zooKeeper) renew(context.Context, string) error { return nil }

func (z *zooKeeper) names(context.Context) ([]string, error) {
	if err := z.catchUp(); err != nil {
		return nil, err
	}
	names, _, err := z.session.Children(z.root())
	if errors.Is(err, zk.ErrNoNode) {
		return nil, nil
	}
	return names, z.explain("list "+z.root(), err)
}

// catchUp waits until our server has all that the leader has.
func (z *zooKeeper) catchUp() error {
	_, err := z.session.Sync(z.root())
	return z.explain("read "+z.root(), err)
}

func (z *zooKeeper) read(ctx context.Context, name string) (Snapshot, error) {
	if err := z.catchUp(); err != nil {
		return Snapshot{}, err
	}
	snapshot, err := z.readSettled(ctx, name)
	return snapshot, z.explain("read "+z.path(name), err)
}

// readSettled reads the children between two looks at Head.
func (z *zooKeeper) readSettled(ctx context.Context, name string) (Snapshot, error) {
	// A writer that never pauses must not starve readers. After this many tries
	// they take children from several commits, so long as Head says the same.
	const exactTries = 3
	var last cached
	for try := 0; ; try++ {
		head, stat, err := z.session.Get(z.path(name))
		if errors.Is(err, zk.ErrNoNode) {
			delete(z.session.cache, name)
			return Snapshot{}, nil
		} else if err != nil {
			return Snapshot{}, err
		}
		if known, ok := z.session.cache[name]; ok && known.stat == *stat {
			return known.snapshot, nil
		}
		if try >= exactTries && bytes.Equal(head, last.snapshot.Nodes[Head]) {
			return last.snapshot, nil
		}
		last = cached{*stat, Snapshot{Nodes: Nodes{Head: head}, revision: revisionOf(stat)}}
		if err := z.readChildren(ctx, name, &last.snapshot); err != nil {
			return Snapshot{}, err
		}
		z.session.cache[name] = last
	}
}

func (z *zooKeeper) readChildren(ctx context.Context, name string, into *Snapshot) error {
	const requestsInFlight = 64
	children, _, err := z.session.Children(z.path(name))
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	var mu sync.Mutex
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(requestsInFlight)
	for _, child := range children {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error {
			data, stat, err := z.session.Get(z.path(name) + "/" + child)
			if errors.Is(err, zk.ErrNoNode) {
				return nil
			} else if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			into.Nodes[child] = append([]byte{}, data...) // never nil, which would mean deleted
			if child == Live {
				into.Held = stat.EphemeralOwner == z.session.SessionID()
			}
			return nil
		})
	}
	return errors.Join(group.Wait(), ctx.Err())
}

func (z *zooKeeper) watch(name string) (func(context.Context), error) {
	s, path := z.session, z.path(name)
	w := s.watches[name]
	var err error
	if spent(w.head) {
		_, _, w.head, err = s.ExistsW(path)
	}
	if err == nil && spent(w.children) {
		// A missing node takes no such watch, but its creation fires the other.
		if _, _, w.children, err = s.ChildrenW(path); errors.Is(err, zk.ErrNoNode) {
			err = nil
		}
	}
	s.watches[name] = w
	return func(ctx context.Context) {
		select {
		case <-w.head:
		case <-w.children:
		case <-s.ended.Done():
		case <-ctx.Done():
		}
	}, z.explain("watch "+path, err)
}

// spent reports whether a watch is unset or has fired, which closes it.
func spent(watch <-chan zk.Event) bool {
	select {
	case <-watch:
		return true
	default:
		return watch == nil
	}
}

// explain adds the remedy to an error of the client. It keeps nil as it is.
func (z *zooKeeper) explain(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoAuth) && z.config.Username == "":
		return retry.Permanentf("%s: ZooKeeper's ACLs refuse that without credentials: "+
			"give the user and password that the nodes were created with", action)
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed):
		return retry.Permanentf("%s: ZooKeeper refuses user %q: check the user and the password, "+
			"or grant that user rights on the node and its parent", action, z.config.Username)
	case errors.Is(err, zk.ErrNotEmpty), errors.Is(err, zk.ErrBadVersion),
		errors.Is(err, zk.ErrNodeExists), errors.Is(err, zk.ErrNoNode):
		return fmt.Errorf("%s: %w (%w)", action, ErrConflict, err)
	case errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrInvalidPath), errors.Is(err, zk.ErrBadArguments),
		errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return retry.Permanentf("%s at %s: %w; check the chroot, which must be a persistent node", action, z.address, err)
	}
	return retry.Againf("%s at %s: %w; check that ZooKeeper is running and admits this client", action, z.address, err)
}
