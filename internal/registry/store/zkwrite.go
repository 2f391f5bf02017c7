package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/go-zookeeper/zk"
)

const (
	// maxMultiBytes keeps a request under ZooKeeper's default limit of 1 MiB,
	// past which it just hangs up.
	maxMultiBytes = 512 << 10
	// opBytes covers an operation's header and ACL.
	opBytes    = 128
	anyVersion = -1
)

func (z *zooKeeper) acl() []zk.ACL {
	if z.config.Username == "" {
		return zk.WorldACL(zk.PermAll)
	}
	return append(zk.AuthACL(zk.PermAll), zk.WorldACL(zk.PermRead)...)
}

func (z *zooKeeper) commit(ctx context.Context, name string, base Snapshot, changes Nodes) error {
	var err error
	if base.revision == 0 {
		err = z.createRoot()
	}
	if err == nil {
		_, err = z.write(ctx, name, base, changes)
	}
	return z.explain("write "+z.path(name), err)
}

func (z *zooKeeper) remove(ctx context.Context, name string, base Snapshot) error {
	if base.revision == 0 {
		return nil
	}
	// Emptying Head first hides the namespace while its children go.
	changes := Nodes{}
	for node := range base.Nodes {
		changes[node] = nil
	}
	version, err := z.write(ctx, name, base, changes)
	if err == nil {
		err = z.session.Delete(z.path(name), version)
	}
	return z.explain("remove "+z.path(name), err)
}

// createRoot creates whatever is missing of the chroot and our folder in it.
func (z *zooKeeper) createRoot() error {
	for end, char := range z.root() + "/" {
		if char != '/' || end == 0 {
			continue
		}
		// Looking first needs no right to create in the parent.
		exists, _, err := z.session.Exists(z.root()[:end])
		if errors.Is(err, zk.ErrNoAuth) {
			continue // It is there, and private. What lies below has rights of its own.
		}
		if err == nil && !exists {
			_, err = z.session.Create(z.root()[:end], nil, 0, z.acl())
		}
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
	}
	return nil
}

// write makes the changes in as few transactions as fit, each conditional on
// Head's version, and returns the version that Head ends with.
func (z *zooKeeper) write(ctx context.Context, name string, base Snapshot, changes Nodes) (int32, error) {
	path, after := z.path(name), base.Nodes.with(changes)
	children := slices.DeleteFunc(slices.Sorted(maps.Keys(changes)), func(node string) bool { return node == Head })
	version := int32(base.revision - 1)
	for first := true; first || len(children) > 0; first = false {
		var ops []any
		if first && base.revision == 0 {
			ops, version = append(ops, &zk.CreateRequest{Path: path, Data: after[Head], Acl: z.acl()}), 0
		}
		for size := 0; len(children) > 0 && size < maxMultiBytes; children = children[1:] {
			child := children[0]
			ops = append(ops, z.childOps(path, child, base.Nodes[child] != nil, changes[child])...)
			size += opBytes + len(path) + len(child) + len(changes[child])
		}
		// Coming last, this answers with the Stat that the transaction leaves.
		ops = append(ops, &zk.SetDataRequest{Path: path, Data: after[Head], Version: version})
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		results, err := z.session.Multi(ops...)
		if err != nil {
			delete(z.session.cache, name)
			return 0, err
		}
		version++
		if len(children) == 0 && len(results) == len(ops) {
			z.remember(name, results[len(ops)-1].Stat, after, base.Held || changes[Live] != nil)
		}
	}
	return version, nil
}

// remember spares a writer from reading back what it wrote, unless a child has
// come or gone unseen, as the live node does with its session.
func (z *zooKeeper) remember(name string, stat *zk.Stat, nodes Nodes, held bool) {
	if stat != nil && int(stat.NumChildren) == len(nodes)-1 {
		z.session.cache[name] = cached{*stat, Snapshot{nodes, held && nodes[Live] != nil, revisionOf(stat)}}
	}
}

// revisionOf is never zero, even once the version has wrapped around.
func revisionOf(stat *zk.Stat) int64 { return int64(uint32(stat.Version)) + 1 }

func (z *zooKeeper) childOps(parent, child string, exists bool, data []byte) (ops []any) {
	path := parent + "/" + child
	if exists && data != nil && child != Live {
		return []any{&zk.SetDataRequest{Path: path, Data: data, Version: anyVersion}}
	}
	// Only creating the live node ties it to this session.
	if exists {
		ops = append(ops, &zk.DeleteRequest{Path: path, Version: anyVersion})
	}
	if data != nil {
		create := &zk.CreateRequest{Path: path, Data: data, Acl: z.acl()}
		if child == Live {
			create.Flags = zk.FlagEphemeral
		}
		ops = append(ops, create)
	}
	return ops
}
