package jvm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/unbottle/unbottle/internal/throwaway/daemon"
)

const startTimeout = 3 * time.Minute

var (
	commonFlags = []string{
		"-Xmx1g",
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}
	// quickStartFlags trade peak speed for less CPU at start and less memory.
	quickStartFlags = []string{"-Xms32m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}
)

// Options configures a cluster. The zero value gives one node on free ports.
type Options struct {
	Nodes int
	// Port is the first node's client port.
	Port int
	// Dir holds a folder for each node, whose data is kept if it has any. The
	// default is a temporary directory, which Stop removes.
	Dir string
	// Settings go into every node's configuration, and override the defaults.
	Settings map[string]string
	// Advertise, if set, turns a broker's client address into the one that clients
	// are told, such as a proxy's.
	Advertise func(addr string) string
	// Listeners are further ones for a single Kafka node, as NAME://HOST:PORT.
	Listeners []string
	// Plugins is a folder of classes for the server to load.
	Plugins string
	// FullSpeed leaves the JIT compiler and the collector at their ordinary
	// settings, as benchmarks need.
	FullSpeed bool
	// Detach lets the nodes outlive this process.
	Detach bool
}

// A product is what differs between Kafka and ZooKeeper.
type product struct {
	name      string
	pom       []byte
	mainClass string
	settings  func(*Cluster, *node) map[string]string
	// format prepares a node's empty data directory.
	format func(context.Context, *Cluster, *node) error
	ready  func(context.Context, *Cluster, *node) error
}

type node struct {
	id  int // from 1
	dir string
	// Nodes replicate over the peer port and elect a leader over the quorum port.
	clientPort, peerPort, quorumPort int
	process                          *daemon.Process
}

func (n *node) configFile() string { return filepath.Join(n.dir, "server.properties") }
func (n *node) dataDir() string    { return filepath.Join(n.dir, "data") }
func (n *node) running() bool      { return n.process != nil && n.process.Running() }

// A Cluster is a set of Kafka or ZooKeeper nodes, numbered from 0, whose ports
// never change. Only Addrs may be called concurrently with other methods.
type Cluster struct {
	product   product
	opts      Options
	dir       string
	java      string
	classpath string
	nodes     []*node
}

func start(ctx context.Context, p product, opts Options) (*Cluster, error) {
	if testing.Testing() && testing.Short() {
		return nil, fmt.Errorf("start %s: -short starts no server: call testenv.NeedsServer first", p.name)
	}
	c := &Cluster{product: p, opts: opts, dir: opts.Dir}
	err := c.create(ctx)
	if err == nil {
		err = c.launch(ctx, c.nodes...)
	}
	if err != nil {
		c.Stop()
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	return c, nil
}

// Addrs returns each node's client address, as host:port.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addrs[i] = daemon.Addr(n.clientPort)
	}
	return addrs
}

// PID returns the process id of node i as last started.
func (c *Cluster) PID(i int) int { return c.nodes[i].process.PID() }

// Kill ends node i with SIGKILL and waits until it is gone.
func (c *Cluster) Kill(i int) {
	if n := c.nodes[i]; n.running() {
		n.process.Kill()
	}
}

// Shutdown ends node i cleanly, and reports whether it did so in time.
func (c *Cluster) Shutdown(i int) bool { return c.nodes[i].process.Stop(syscall.SIGTERM, startTimeout) }

// Configure changes a setting for each node's next start.
func (c *Cluster) Configure(name, value string) (err error) {
	settings := map[string]string{}
	maps.Copy(settings, c.opts.Settings)
	settings[name] = value
	c.opts.Settings = settings
	for _, n := range c.nodes {
		err = errors.Join(err, c.writeConfig(n))
	}
	return err
}

// Wipe kills node i and deletes its data.
func (c *Cluster) Wipe(i int) error {
	c.Kill(i)
	return os.RemoveAll(c.nodes[i].dataDir())
}

// Start starts node i, if it is down, and waits until every running node
// serves clients. While a majority is still down none can, so it does not wait.
func (c *Cluster) Start(ctx context.Context, i int) error {
	if err := c.launch(ctx, c.nodes[i]); err != nil {
		return fmt.Errorf("start %s node %d: %w", c.product.name, i, err)
	}
	return nil
}

// Stop kills every node and removes the directory, if that is temporary.
func (c *Cluster) Stop() {
	for i := range c.nodes {
		c.Kill(i)
	}
	if c.opts.Dir == "" {
		_ = os.RemoveAll(c.dir) // What is left falls to the system's cleaning.
	}
}

// create finds the programs, and gives each node its ports and configuration.
func (c *Cluster) create(ctx context.Context) (err error) {
	if c.java, err = Java(); err != nil {
		return err
	}
	if c.classpath, err = Classpath(ctx, c.product.pom); err != nil {
		return err
	}
	if c.opts.Plugins != "" {
		c.classpath += string(filepath.ListSeparator) + c.opts.Plugins
	}
	if c.dir == "" {
		if c.dir, err = os.MkdirTemp("", "unbottle-"+strings.ToLower(c.product.name)+"-"); err != nil {
			return err
		}
	}
	for i := range max(c.opts.Nodes, 1) {
		n := &node{id: i + 1, dir: filepath.Join(c.dir, fmt.Sprint("node", i))}
		for _, port := range []*int{&n.clientPort, &n.peerPort, &n.quorumPort} {
			if *port, err = daemon.FreePort(); err != nil {
				return err
			}
		}
		c.nodes = append(c.nodes, n)
	}
	if c.opts.Port != 0 {
		c.nodes[0].clientPort = c.opts.Port
	}
	for _, n := range c.nodes {
		err = errors.Join(err, c.writeConfig(n))
	}
	return err
}

func (c *Cluster) writeConfig(n *node) error {
	settings := c.product.settings(c, n)
	maps.Copy(settings, c.opts.Settings)
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	var config []byte
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		config = fmt.Appendf(config, "%s=%s\n", name, escape.Replace(settings[name]))
	}
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(n.configFile(), config, 0o600)
}

// launch starts all the given nodes before it waits for any, as each needs the
// others' votes.
func (c *Cluster) launch(ctx context.Context, nodes ...*node) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, n := range nodes {
		if n.running() {
			continue
		}
		if err := c.spawn(ctx, n); err != nil {
			return err
		}
	}
	running := c.running()
	if 2*len(running) <= len(c.nodes) {
		return nil
	}
	for _, n := range running {
		if err := n.process.Await(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			return c.product.ready(ctx, c, n)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) spawn(ctx context.Context, n *node) (err error) {
	if err := daemon.CheckFree(n.clientPort); err != nil {
		return err
	}
	if !exists(n.dataDir()) {
		if err := os.Mkdir(n.dataDir(), 0o700); err != nil {
			return err
		}
		if err := c.product.format(ctx, c, n); err != nil {
			return errors.Join(err, os.RemoveAll(n.dataDir()))
		}
	}
	n.process, err = daemon.Start(c.command(context.WithoutCancel(ctx), c.product.mainClass, n.configFile()), daemon.Options{
		Log:        filepath.Join(n.dir, "server.log"),
		KillSignal: syscall.SIGKILL,
		Detach:     c.opts.Detach,
	})
	return err
}

func (c *Cluster) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.running() })
}

func (c *Cluster) command(ctx context.Context, class string, args ...string) *exec.Cmd {
	flags := commonFlags
	if !c.opts.FullSpeed {
		flags = slices.Concat(commonFlags, quickStartFlags)
	}
	return exec.CommandContext(ctx, c.java, slices.Concat(flags, []string{"-cp", c.classpath, class}, args)...)
}
