package regwriter_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/registry"
)

func TestEveryBackEnd(t *testing.T) {
	t.Parallel()
	for backEnd, address := range map[string]func(*testing.T) string{
		"zookeeper": func(t *testing.T) string { return "zk://" + testenv.ZooKeeper(t) },
		"kafka":     func(t *testing.T) string { return "kafka://" + strings.Join(testenv.Kafka(t), ", ") + "," },
		"kfake":     func(t *testing.T) string { return "kafka://" + testenv.FakeKafka(t).ListenAddrs()[0] },
	} {
		for story, test := range map[string]func(*testing.T, registry.Config, string){
			"publish": testPublish, "list": testList, "owner": testOwner, "race": testRace, "epochs": testEpochs,
			"watch": testWatch, "maintain": testMaintain, "stale": testStaleMaintain, "large": testLarge,
			"unreadable": testUnreadable, "close": testClose,
		} {
			t.Run(backEnd+"/"+story, func(t *testing.T) {
				t.Parallel()
				test(t, registry.Config{Address: address(t)}, testenv.Namespace(t))
			})
		}
	}
}

func testPublish(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	resized := shop(name, 1, "items", "users")
	resized.Tables[0].Partitions, resized.Brokers = 12, []string{"k2:9092"}
	for _, ns := range []registry.Namespace{
		shop(name, 1), shop(name, 1, "\x01", "..", "A/b.c", "items", "producer", "日本 😀"), resized, stopped(resized),
	} {
		require.NoError(t, d.Publish(t.Context(), ns, false))
		wantRegistered(t, r, ns)
	}
	if got, err := d.Lookup(t.Context(), name); err != nil || !reflect.DeepEqual(got, stopped(resized)) {
		t.Errorf("the writer finds %+v, %v", got, err)
	}
	for range 2 {
		require.NoError(t, d.Remove(t.Context(), name))
		if _, err := r.Lookup(t.Context(), name); !errors.Is(err, registry.ErrNotFound) {
			t.Fatalf("after Remove: %v", err)
		}
	}
	require.NoError(t, d.Publish(t.Context(), shop(name, 0), false))
	wantRegistered(t, r, shop(name, 0))
	wantPermanent(t, d.Publish(t.Context(), shop("../x", 1), false), "cannot be a namespace")
}

func testList(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	bank, outlet, gone := shop(name+"-bank", 1, "orders"), shop(name+"-outlet", 1, "orders"), shop(name+"-gone", 1)
	bank.Source.Database = "bank"
	for _, ns := range []registry.Namespace{outlet, gone, bank} {
		require.NoError(t, d.Publish(t.Context(), ns, false))
	}
	require.NoError(t, d.Remove(t.Context(), gone.Name))
	all, _ := r.List(t.Context()) // Another test may have left an unreadable namespace.
	all = slices.DeleteFunc(all, func(ns registry.Namespace) bool { return !strings.HasPrefix(ns.Name, name) })
	if !reflect.DeepEqual(all, []registry.Namespace{bank, outlet}) {
		t.Errorf("listed %+v", all)
	}
	_, err := r.Lookup(t.Context(), name+"-outelt")
	if !errors.Is(err, registry.ErrNotFound) || !strings.Contains(err.Error(), `did you mean "`+outlet.Name) {
		t.Errorf("got %v", err)
	}
	wantPermanent(t, watch(t, r, name+"-BANK").next(t).err, "cannot be a namespace", `did you mean "`+bank.Name)
}

func testOwner(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	first, rival := shop(name, 5, "orders"), shop(name, 1, "accounts")
	rival.ID, rival.Source.Database = "2", "bank"
	require.NoError(t, d.Publish(t.Context(), first, false))
	err := writer(t, cfg).Publish(t.Context(), rival, false)
	if wantPermanent(t, err, `"shop"`, `"bank"`, "choose another namespace"); !errors.Is(err, regwriter.ErrOwned) {
		t.Errorf("got %v", err)
	}
	wantRegistered(t, r, first)

	anew := shop(name, 0, "items")
	anew.ID = "3"
	require.NoError(t, d.Publish(t.Context(), anew, false))
	wantRegistered(t, r, anew)
	require.NoError(t, writer(t, cfg).Publish(t.Context(), rival, true))
	wantRegistered(t, r, rival)
}

func testRace(t *testing.T, cfg registry.Config, name string) {
	claims, results := make([]registry.Namespace, 6), make([]error, 6)
	var racers sync.WaitGroup
	start := make(chan struct{})
	for i := range claims {
		claims[i] = shop(name, 1, fmt.Sprint("t", i))
		claims[i].Source.SystemID = fmt.Sprint(i)
		d, err := regwriter.Open(t.Context(), cfg)
		require.NoError(t, err)
		t.Cleanup(d.Close)
		racers.Go(func() {
			<-start
			results[i] = d.Publish(t.Context(), claims[i], false)
		})
	}
	close(start)
	racers.Wait()
	winner := slices.Index(results, nil)
	for i, err := range results {
		if i != winner && !errors.Is(err, regwriter.ErrOwned) || winner < 0 {
			t.Fatalf("want one winner and the others refused, got %v", results)
		}
	}
	wantRegistered(t, reader(t, cfg), claims[winner])
}

func testEpochs(t *testing.T, cfg registry.Config, name string) {
	zombie, successor, r := writer(t, cfg), writer(t, cfg), reader(t, cfg)
	old, current := shop(name, 3, "old"), shop(name, 8, "new")
	require.NoError(t, zombie.Publish(t.Context(), old, false))
	require.NoError(t, successor.Publish(t.Context(), current, false))
	maintain(t, zombie, func() registry.Namespace { return old })() // It must not withdraw its successor.
	for _, want := range []registry.Namespace{current, stopped(current)} {
		wantRegistered(t, r, want)
		if err := zombie.Publish(t.Context(), old, true); !errors.Is(err, regwriter.ErrSuperseded) {
			t.Fatalf("got %v", err)
		}
		wantRegistered(t, r, want)
		require.NoError(t, successor.Publish(t.Context(), stopped(current), false))
	}
}

func testWatch(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	watchers := []watcher{watch(t, r, name), watch(t, r, name)}
	see := func(ns registry.Namespace, err error) {
		t.Helper()
		for _, w := range watchers {
			w.want(t, ns, err)
		}
	}
	resized := shop(name, 1, "orders")
	resized.Tables[0].Partitions++
	see(registry.Namespace{}, registry.ErrNotFound)
	for _, ns := range []registry.Namespace{shop(name, 1, "orders"), resized, stopped(resized)} {
		require.NoError(t, d.Publish(t.Context(), ns, false))
		see(ns, nil)
	}
	require.NoError(t, d.Remove(t.Context(), name))
	see(registry.Namespace{}, registry.ErrNotFound)
	require.NoError(t, d.Publish(t.Context(), resized, false))
	see(resized, nil)
}

func testMaintain(t *testing.T, cfg registry.Config, name string) {
	var current atomic.Value
	current.Store(shop(name, 1))
	w := watch(t, reader(t, cfg), name)
	stop := maintain(t, writer(t, cfg), func() registry.Namespace { return current.Load().(registry.Namespace) })
	w.await(t, shop(name, 1))
	require.NoError(t, writer(t, cfg).Remove(t.Context(), name))
	current.Store(shop(name, 2, "orders"))
	w.await(t, shop(name, 2, "orders"))
	stop()
	w.want(t, stopped(shop(name, 2, "orders")), nil)
}

// A Publish slips in between Maintain's look at the value and its write.
func testStaleMaintain(t *testing.T, cfg registry.Config, name string) {
	d, r, fresh := writer(t, cfg), reader(t, cfg), shop(name, 1, "orders")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rounds := 0
	d.Maintain(ctx, func() registry.Namespace {
		if rounds++; rounds == 1 {
			require.NoError(t, d.Publish(ctx, fresh, false))
			return shop(name, 1)
		}
		wantRegistered(t, r, fresh)
		cancel()
		return fresh
	})
}

// More than fits one ZooKeeper request, or a Kafka record of the default size.
func testLarge(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	ns := shop(name, 1, numbered("%04d"+strings.Repeat(" ", 59), 1000)...)
	for i := range ns.Tables {
		ns.Tables[i].Topic = strings.Repeat("t", 900)
	}
	require.NoError(t, d.Publish(t.Context(), ns, false))
	wantRegistered(t, r, ns)
	require.NoError(t, d.Remove(t.Context(), name))
	if _, err := r.Lookup(t.Context(), name); !errors.Is(err, registry.ErrNotFound) {
		t.Fatalf("after Remove: %v", err)
	}
}

func testUnreadable(t *testing.T, cfg registry.Config, name string) {
	d, r := writer(t, cfg), reader(t, cfg)
	raw, err := store.New(store.Config{Address: cfg.Address})
	require.NoError(t, err)
	defer raw.Close()
	plant := func(node, data string) {
		base, err := raw.Read(t.Context(), name)
		require.NoError(t, err)
		require.NoError(t, raw.Commit(t.Context(), name, base, store.Nodes{node: []byte(data)}))
	}
	ns := shop(name, 1, "orders")
	require.NoError(t, d.Publish(t.Context(), ns, false))
	plant("public.orders", `"junk"`)
	_, err = r.Lookup(t.Context(), name)
	wantPermanent(t, err, `"public.orders" is damaged`)
	require.NoError(t, d.Publish(t.Context(), ns, false))
	wantRegistered(t, r, ns)

	plant(store.Head, `{"version":2}`)
	_, err = r.List(t.Context())
	for _, err := range []error{err, watch(t, r, name).next(t).err, d.Publish(t.Context(), ns, true)} {
		wantPermanent(t, err, name, "format version 2", "upgrade")
	}
	require.NoError(t, d.Remove(t.Context(), name))
}

func testClose(t *testing.T, cfg registry.Config, name string) {
	r := reader(t, cfg)
	ctx, cancel := context.WithCancel(t.Context())
	var errs []error
	for _, err := range r.Watch(ctx, name) {
		errs = append(errs, err)
		cancel()
	}
	if cancel(); len(errs) != 2 || !errors.Is(errs[1], context.Canceled) {
		t.Errorf("a cancelled watch yielded %v", errs)
	}
	w := watch(t, r, name)
	w.want(t, registry.Namespace{}, registry.ErrNotFound)
	r.Close()
	w.want(t, registry.Namespace{}, store.ErrClosed)
	_, err := r.List(t.Context())
	wantPermanent(t, err, "closed")
}
