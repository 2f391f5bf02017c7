package regwriter_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/goleak"

	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/registry"
)

func TestZooKeeperRestartsAndIsWiped(t *testing.T) {
	t.Parallel()
	server, log := testenv.ZooKeeperEnsemble(t, 1, nil), &logs{}
	cfg := registry.Config{Address: "zk://" + server.Addrs()[0] + "/prod/cdc", Logger: log.logger()}
	ns, r := shop("shop", 1, "orders"), reader(t, cfg)
	w := watch(t, r, "shop")
	w.want(t, registry.Namespace{}, registry.ErrNotFound)

	server.Kill(0)
	stop := maintain(t, writer(t, cfg), func() registry.Namespace { return ns })
	for outage, fail := range []func(int){func(int) {}, server.Kill, server.Wipe} {
		fail(0)
		log.await(t, "updating the registry failed", outage+1)
		log.await(t, "watching the registry failed", outage+1)
		server.Start(0)
		log.await(t, "updating the registry works again", outage+1)
		log.await(t, "watching the registry works again", outage+1)
		wantRegistered(t, r, ns)
	}
	if lines := log.count("failed"); lines > 12 {
		t.Errorf("three outages logged %d failures", lines)
	}
	stop()
	w.await(t, stopped(ns))
}

func TestZooKeeperSessionExpires(t *testing.T) {
	t.Parallel()
	server := testenv.ZooKeeperEnsemble(t, 1, map[string]string{"maxSessionTimeout": "3000"}).Addrs()[0]
	proxy, ns := faultproxy.New(t, server), shop("shop", 1, "orders")
	w := watch(t, reader(t, registry.Config{Address: "zk://" + server}), "shop")
	d := writer(t, registry.Config{Address: "zk://" + proxy.Addr, Logger: new(logs).logger()})
	maintain(t, d, func() registry.Namespace { return ns })
	w.await(t, ns)
	proxy.SetFrozen(true)
	w.await(t, stopped(ns))
	proxy.SetFrozen(false)
	w.await(t, ns)
}

func TestKafkaRestarts(t *testing.T) {
	t.Parallel()
	first, log := testenv.FakeKafka(t), &logs{}
	address, err := net.ResolveTCPAddr("tcp", first.ListenAddrs()[0])
	require.NoError(t, err)
	cfg, ns := registry.Config{Address: "kafka://" + address.String(), Logger: log.logger()}, shop("shop", 1, "orders")
	r := reader(t, cfg)
	w := watch(t, r, "shop")
	stop := maintain(t, writer(t, cfg), func() registry.Namespace { return ns })
	w.await(t, ns)
	first.Close()
	log.await(t, "updating the registry failed", 1)
	log.await(t, "watching the registry failed", 1)
	testenv.FakeKafka(t, kfake.Ports(address.Port)) // with no data
	log.await(t, "updating the registry works again", 1)
	wantRegistered(t, r, ns)
	stop()
	w.await(t, stopped(ns))
}

func silentServer(t *testing.T) string {
	return serve(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
}

func TestOpenGivesUpOnASilentServer(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"zk://", "kafka://"} {
		t.Run(scheme[:len(scheme)-3], func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			server := silentServer(t)
			_, err := registry.Open(ctx, registry.Config{Address: scheme + server})
			if err == nil || ctx.Err() != nil || !retry.Transient(err) || !strings.Contains(err.Error(), server) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestOneGoodZooKeeperIsEnough(t *testing.T) {
	t.Parallel()
	hangsUp := serve(t, func(net.Conn) {})
	hosts := []string{silentServer(t), silentServer(t), hangsUp, testenv.ZooKeeper(t)}
	r := reader(t, registry.Config{Address: "zk://" + strings.Join(hosts, " , ") + ",/" + testenv.Namespace(t)})
	if all, err := r.List(t.Context()); err != nil || len(all) > 0 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestAnotherProtocolIsNotTakenForZooKeeper(t *testing.T) {
	t.Parallel()
	web := serve(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err := registry.Open(t.Context(), registry.Config{Address: "zk://" + web})
	wantPermanent(t, err, web, "not ZooKeeper's")
}

// This test counts goroutines, so it does not run in parallel.
func TestFrozenZooKeeperHoldsNothingUp(t *testing.T) {
	proxy := faultproxy.New(t, testenv.ZooKeeper(t))
	before := goleak.IgnoreCurrent()
	r := reader(t, registry.Config{Address: "zk://" + proxy.Addr})
	proxy.SetFrozen(true)
	for range 2 { // the call that is stuck, and one queued behind it
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := r.Lookup(ctx, "shop")
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || len(proxy.Conns()) != 1 {
			t.Fatalf("got %v, want to return while the connection still hangs", err)
		}
	}
	r.Close()
	testenv.Eventually(t, time.Second, "the connection to end", func() bool { return len(proxy.Conns()) == 0 })
	proxy.Cut()
	testenv.RequireNoLeak(t, time.Second, before)
}
