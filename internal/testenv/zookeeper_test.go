package testenv_test

import (
	"io"
	"log"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func connectZooKeeper(t *testing.T, addr string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect([]string{addr}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func createNode(t *testing.T, addr, path string) {
	t.Helper()
	_, err := connectZooKeeper(t, addr).Create(path, nil, 0, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
}

func wantNode(t *testing.T, addr, path string, want bool) {
	t.Helper()
	exists, _, err := connectZooKeeper(t, addr).Exists(path)
	require.NoError(t, err)
	if exists != want {
		t.Fatalf("%s exists on %s: got %v, want %v", path, addr, exists, want)
	}
}

func TestZooKeeperStoresNodes(t *testing.T) {
	path := "/" + testenv.Namespace(t)
	createNode(t, testenv.ZooKeeper(t), path)
	wantNode(t, testenv.ZooKeeper(t), path, true)
}

func TestZooKeeperKeepsDataUntilWiped(t *testing.T) {
	server := testenv.ZooKeeperEnsemble(t, 1, nil)
	addr := server.Addrs()[0]
	createNode(t, addr, "/kept")
	server.Kill(0)
	server.Start(0)
	wantNode(t, addr, "/kept", true)
	server.Wipe(0)
	server.Start(0)
	wantNode(t, addr, "/kept", false)
}

func TestZooKeeperEnsembleReplicates(t *testing.T) {
	ensemble := testenv.ZooKeeperEnsemble(t, 3, nil)
	createNode(t, ensemble.Addrs()[0], "/replicated")
	ensemble.Wipe(2)
	ensemble.Kill(1)
	ensemble.Kill(0)
	ensemble.Start(0) // It has no majority yet, and must not wait for one.
	ensemble.Start(1)
	ensemble.Start(2)
	wantNode(t, ensemble.Addrs()[2], "/replicated", true)
}
