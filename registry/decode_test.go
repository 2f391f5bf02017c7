package registry_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/registry/node"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

const (
	goldenHead = `{"version":1,"id":"00000000000000ab","source":{"system_id":"7301","database":"shop"},"epoch":12,` +
		`"brokers":["k1:9092"],"marks_topic":"shop._marks","schemas_topic":"shop._schemas","requests_topic":"shop._requests"}`
	goldenTable    = `{"version":1,"schema":"public","name":"orders","topic":"shop.public.orders","partitions":6}`
	goldenOddTable = `{"version":1,"schema":"a.b","name":"é/x","topic":"shop.all","partitions":1}`
	goldenProducer = `{"version":1,"host":"db1","pid":42,"epoch":12,"since":"2026-01-02T03:04:05Z"}`
)

func goldenNodes() store.Nodes {
	return store.Nodes{
		".": []byte(goldenHead), "producer": []byte(goldenProducer),
		"public.orders": []byte(goldenTable), "a%2Eb.%C3%A9%2Fx": []byte(goldenOddTable),
	}
}

var golden = registry.Namespace{
	Name: "shop", ID: "00000000000000ab", Source: registry.Source{SystemID: "7301", Database: "shop"}, Brokers: []string{"k1:9092"},
	MarksTopic: "shop._marks", SchemasTopic: "shop._schemas", RequestsTopic: "shop._requests",
	Tables: []registry.Table{
		{TableName: unbottle.TableName{Schema: "a.b", Name: "é/x"}, Topic: "shop.all", Partitions: 1},
		{TableName: unbottle.TableName{Schema: "public", Name: "orders"}, Topic: "shop.public.orders", Partitions: 6},
	},
	Producer: &registry.Producer{Host: "db1", PID: 42, Epoch: 12, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
}

func TestGoldenBytes(t *testing.T) {
	if nodes, err := regwriter.Encode(golden, 12); err != nil || !reflect.DeepEqual(nodes, goldenNodes()) {
		t.Errorf("encoded %q, %v", nodes, err)
	}
	if ns, err := registry.DecodeNamespace("shop", goldenNodes()); err != nil || !reflect.DeepEqual(ns, golden) {
		t.Errorf("decoded %+v, %v", ns, err)
	}
}

func TestUnknownFieldsAndNodesAreIgnored(t *testing.T) {
	nodes := goldenNodes()
	nodes["notes"] = []byte("not JSON")
	nodes["public.orders"] = []byte(`{"colour":"red",` + goldenTable[1:])
	if ns, err := registry.DecodeNamespace("shop", nodes); err != nil || !reflect.DeepEqual(ns, golden) {
		t.Errorf("decoded %+v, %v", ns, err)
	}
}

func TestNewerVersionAsksForAnUpgrade(t *testing.T) {
	for name := range goldenNodes() {
		nodes := goldenNodes()
		nodes[name] = []byte(`{"version":2,"id":7,"topic":[],"pid":"x"}`)
		_, err := registry.DecodeNamespace("shop", nodes)
		if err == nil || retry.Transient(err) || errors.Is(err, node.ErrDamaged) ||
			!strings.Contains(err.Error(), "format version 2, and this build reads up to 1: upgrade") {
			t.Errorf("node %q: got %v", name, err)
		}
	}
}

func TestDamageIsAnError(t *testing.T) {
	for _, data := range []string{"", "null", "{}", `{"version":1}`, goldenTable[:30], goldenOddTable} {
		nodes := goldenNodes()
		nodes["public.orders"] = []byte(data)
		if _, err := registry.DecodeNamespace("shop", nodes); !errors.Is(err, node.ErrDamaged) || !strings.Contains(err.Error(), "public.orders") {
			t.Errorf("%q: got %v", data, err)
		}
	}
}

func TestEncodeRefusesWhatCouldNotBeReadBack(t *testing.T) {
	table := golden.Tables[1]
	notText := table
	notText.Name = "\xff"
	for what, ns := range map[string]registry.Namespace{
		"no id":         {},
		"a table twice": {ID: "1", Tables: []registry.Table{table, table}},
		"no topic":      {ID: "1", Tables: []registry.Table{{TableName: table.TableName}}},
		"invalid UTF-8": {ID: "1", Tables: []registry.Table{notText}},
		"such a source": {ID: "1", Source: registry.Source{Database: "\xff"}},
	} {
		if _, err := regwriter.Encode(ns, 12); err == nil || retry.Transient(err) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(goldenHead), []byte(goldenProducer), "public.orders", []byte(goldenTable))
	f.Add([]byte(goldenHead), []byte(`{"version":1}`), "a%2Eb.%C3%A9%2Fx", []byte(goldenOddTable))
	f.Add([]byte(`{"version":2}`), []byte(`[`), "notes", []byte(`null`))
	f.Fuzz(func(t *testing.T, head, producer []byte, name string, table []byte) {
		ns, err := registry.DecodeNamespace("shop", store.Nodes{store.Head: head, store.Live: producer, name: table})
		if err != nil {
			if retry.Transient(err) {
				t.Fatalf("%v would be retried", err)
			}
			return
		}
		ns.Producer.Since = time.Time{} // Moving it to UTC may leave JSON's range of years.
		nodes, err := regwriter.Encode(ns, 12)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := registry.DecodeNamespace("shop", nodes); err != nil || !reflect.DeepEqual(again, ns) {
			t.Fatalf("%+v came back as %+v, %v", ns, again, err)
		}
	})
}
