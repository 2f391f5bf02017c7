package jvm

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

//go:embed poms/zookeeper.xml
var zooKeeperPOM []byte

// StartZooKeeper starts a standalone server or an ensemble, and returns once
// every node serves clients. Sessions may last from 1 to 60 seconds.
func StartZooKeeper(ctx context.Context, opts Options) (*Cluster, error) {
	return start(ctx, product{
		name:      "ZooKeeper",
		pom:       zooKeeperPOM,
		mainClass: "org.apache.zookeeper.server.quorum.QuorumPeerMain",
		settings:  zooKeeperSettings,
		format:    formatZooKeeper,
		ready:     zooKeeperReady,
	}, opts)
}

func zooKeeperSettings(c *Cluster, n *node) map[string]string {
	settings := map[string]string{
		"dataDir":            n.dataDir(),
		"clientPort":         strconv.Itoa(n.clientPort),
		"clientPortAddress":  "127.0.0.1",
		"admin.enableServer": "false",
		"maxClientCnxns":     "0",
		"tickTime":           "500",
		"initLimit":          "40",
		"syncLimit":          "20",
		"maxSessionTimeout":  "60000",
		"forceSync":          "no",
	}
	if len(c.nodes) > 1 {
		for _, peer := range c.nodes {
			settings[fmt.Sprint("server.", peer.id)] = fmt.Sprintf("%s:%d", daemon.Addr(peer.peerPort), peer.quorumPort)
		}
	}
	return settings
}

func formatZooKeeper(_ context.Context, _ *Cluster, n *node) error {
	return os.WriteFile(filepath.Join(n.dataDir(), "myid"), []byte(strconv.Itoa(n.id)), 0o600)
}

// zooKeeperReady asks for the server's mode, which it has only while it serves.
func zooKeeperReady(ctx context.Context, _ *Cluster, n *node) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", daemon.Addr(n.clientPort))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return err
	}
	status, err := io.ReadAll(conn)
	if err != nil {
		return err
	}
	if !bytes.Contains(status, []byte("Mode: ")) {
		return fmt.Errorf("it answered %q", status)
	}
	return nil
}
