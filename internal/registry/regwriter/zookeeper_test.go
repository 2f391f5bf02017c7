package regwriter_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
	"github.com/unbottle/unbottle/registry"
)

// plainClient is what someone with ZooKeeper's own tools has.
func plainClient(t *testing.T) *zk.Conn {
	conn, _, err := zk.Connect([]string{testenv.ZooKeeper(t)}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func TestLayoutUnderAChroot(t *testing.T) {
	t.Parallel()
	chroot := "/" + testenv.Namespace(t) + "/cdc"
	cfg, conn := registry.Config{Address: "zk://" + testenv.ZooKeeper(t) + chroot}, plainClient(t)
	d, r, ns := writer(t, cfg), reader(t, cfg), shop("chrooted", 1, "orders")
	require.NoError(t, d.Publish(t.Context(), ns, false))
	path := chroot + "/unbottle/chrooted"
	children, _, err := conn.Children(path)
	if slices.Sort(children); err != nil || !slices.Equal(children, []string{"producer", "public.orders"}) {
		t.Fatalf("the children are %q, %v", children, err)
	}
	outside := reader(t, registry.Config{Address: "zk://" + testenv.ZooKeeper(t)})
	if _, err := outside.Lookup(t.Context(), ns.Name); !errors.Is(err, registry.ErrNotFound) {
		t.Errorf("outside the chroot: %v", err)
	}

	require.NoError(t, conn.Delete(path+"/public.orders", -1))
	require.NoError(t, d.Publish(t.Context(), ns, false))
	wantRegistered(t, r, ns)

	// A second session takes the live node over, though its bytes are the same.
	second := writer(t, cfg)
	require.NoError(t, second.Publish(t.Context(), ns, false))
	d.Close()
	wantRegistered(t, r, ns)
	second.Close()
	wantRegistered(t, r, stopped(ns))

	require.NoError(t, writer(t, cfg).Remove(t.Context(), ns.Name))
	if exists, _, err := conn.Exists(path); err != nil || exists {
		t.Errorf("after Remove the node exists: %v, %v", exists, err)
	}
	// An administrator may create the node beforehand, to set its ACL.
	_, err = conn.Create(path, nil, 0, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
	if all, err := r.List(t.Context()); err != nil || len(all) > 0 {
		t.Errorf("an empty node is listed as %v, %v", all, err)
	}
	require.NoError(t, writer(t, cfg).Publish(t.Context(), ns, false))
	wantRegistered(t, r, ns)
}

func TestOnlyDifferencesCrossTheWire(t *testing.T) {
	t.Parallel()
	proxy, name := faultproxy.New(t, testenv.ZooKeeper(t)), testenv.Namespace(t)
	d, tables := writer(t, registry.Config{Address: "zk://" + proxy.Addr + "/" + name}), numbered("t%04d", 1001)
	require.NoError(t, d.Publish(t.Context(), shop(name, 1, tables[:1000]...), false))
	before := proxy.Bytes()
	for range 2 {
		require.NoError(t, d.Publish(t.Context(), shop(name, 1, tables[1:]...), false))
	}
	if spent := proxy.Bytes() - before; spent > 4000 {
		t.Errorf("swapping one table of 1,000 took %d bytes", spent)
	}
}

func TestDigestACLs(t *testing.T) {
	t.Parallel()
	chroot := "/" + testenv.Namespace(t)
	as := func(user, password string) registry.Config {
		return registry.Config{
			Address:   "zk://" + testenv.ZooKeeper(t) + chroot,
			ZooKeeper: registry.ZooKeeperConfig{Username: user, Password: password},
		}
	}
	ns := shop("shop", 1, "orders")
	require.NoError(t, writer(t, as("cdc", "hunter2")).Publish(t.Context(), ns, false))
	for phrase, cfg := range map[string]registry.Config{"without credentials": as("", ""), `refuses user "cdc"`: as("cdc", "hunter3")} {
		d := writer(t, cfg)
		for _, err := range []error{
			d.Publish(t.Context(), ns, true), d.Publish(t.Context(), shop("other", 1), false), d.Remove(t.Context(), "shop"),
		} {
			if wantPermanent(t, err, phrase, "password"); strings.Contains(err.Error(), "hunter") {
				t.Errorf("%q holds the password", err)
			}
		}
	}
	stranger := plainClient(t)
	for _, path := range []string{"", "/unbottle", "/unbottle/shop", "/unbottle/shop/producer", "/unbottle/shop/public.orders"} {
		if _, err := stranger.Set(chroot+path, nil, -1); !errors.Is(err, zk.ErrNoAuth) {
			t.Errorf("a stranger's write to %q: %v", path, err)
		}
	}
	wantRegistered(t, reader(t, as("", "")), ns)
	require.NoError(t, writer(t, as("cdc", "hunter2")).Remove(t.Context(), "shop"))
}

// selfSigned returns a certificate for 127.0.0.1, and a PEM file with it and its key.
func selfSigned(t *testing.T) (tls.Certificate, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "zookeeper"
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})...)
	file := filepath.Join(t.TempDir(), "zookeeper.pem")
	require.NoError(t, os.WriteFile(file, both, 0o600))
	cert, err := tls.X509KeyPair(both, both)
	require.NoError(t, err)
	return cert, file
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	cert, file := selfSigned(t)
	port, err := daemon.FreePort()
	require.NoError(t, err)
	testenv.ZooKeeperEnsemble(t, 1, map[string]string{
		"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
		"secureClientPort":  strconv.Itoa(port), "secureClientPortAddress": "127.0.0.1",
		"ssl.keyStore.location": file, "ssl.trustStore.location": file,
	})
	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	with := func(config *tls.Config) registry.Config {
		return registry.Config{Address: "zk://" + daemon.Addr(port), ZooKeeper: registry.ZooKeeperConfig{TLS: config}}
	}
	cfg, ns := with(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}}), shop("shop", 1, "orders")
	d := writer(t, cfg)
	testenv.Eventually(t, patience, "the secure port to open", func() bool { return d.Publish(t.Context(), ns, false) == nil })
	wantRegistered(t, reader(t, cfg), ns)

	_, err = registry.Open(t.Context(), with(&tls.Config{RootCAs: x509.NewCertPool()}))
	wantPermanent(t, err, "unknown authority")
	for what, config := range map[string]*tls.Config{"no TLS": nil, "no client certificate": {RootCAs: roots}} {
		if _, err := registry.Open(t.Context(), with(config)); err == nil || !strings.Contains(err.Error(), "TLS settings") {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestAChrootUnderAPrivateParent(t *testing.T) {
	t.Parallel()
	server, parent := testenv.ZooKeeper(t), "/"+testenv.Namespace(t)
	owner, _, err := zk.Connect([]string{server}, patience, zk.WithLogInfo(false))
	require.NoError(t, err)
	defer owner.Close()
	require.NoError(t, owner.AddAuth("digest", []byte("operator:secret")))
	_, err = owner.Create(parent, nil, 0, zk.AuthACL(zk.PermAll))
	require.NoError(t, err)

	cfg, ns := registry.Config{Address: "zk://" + server + parent + "/cdc"}, shop("shop", 1, "orders")
	w := writer(t, cfg)
	wantPermanent(t, w.Publish(t.Context(), ns, false), "ACLs refuse")
	_, err = owner.Create(parent+"/cdc", nil, 0, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
	require.NoError(t, w.Publish(t.Context(), ns, false))
	wantRegistered(t, reader(t, cfg), ns)
	require.NoError(t, w.Remove(t.Context(), ns.Name))
}
