package regwriter

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/unbottle/unbottle/internal/registry/node"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// Encode returns a namespace's nodes, with that epoch in its head. It refuses
// what could not be read back.
func Encode(ns registry.Namespace, epoch int64) (nodes store.Nodes, err error) {
	nodes = store.Nodes{}
	if nodes[store.Head], err = encodeHead(ns, epoch); err != nil {
		return nil, retry.Permanentf("the namespace cannot be registered: %w", err)
	}
	if ns.Producer != nil {
		if nodes[store.Live], err = encodeProducer(*ns.Producer); err != nil {
			return nil, retry.Permanentf("the producer cannot be registered: %w", err)
		}
	}
	for _, table := range ns.Tables {
		name := node.OfTable(table.TableName)
		if nodes[name] != nil {
			return nil, retry.Permanentf("table %s is listed twice", table.TableName)
		}
		if nodes[name], err = encodeTable(table); err != nil {
			return nil, retry.Permanentf("table %s cannot be registered: %w", table.TableName, err)
		}
	}
	return nodes, nil
}

func encodeHead(ns registry.Namespace, epoch int64) ([]byte, error) {
	head := node.Head[registry.Source]{
		ID: ns.ID, Source: ns.Source, Epoch: epoch, Brokers: ns.Brokers,
		MarksTopic: ns.MarksTopic, SchemasTopic: ns.SchemasTopic, RequestsTopic: ns.RequestsTopic,
	}
	if err := cmp.Or(head.Check(), checkText(ns.Source.Database)); err != nil {
		return nil, err
	}
	return node.Encode(head)
}

func encodeProducer(producer registry.Producer) ([]byte, error) {
	producer.Since = producer.Since.UTC()
	return node.Encode(producer)
}

func encodeTable(t registry.Table) ([]byte, error) {
	if err := cmp.Or(node.CheckTable(t.TableName, t.Topic, t.Partitions), checkText(t.Schema+"."+t.Name)); err != nil {
		return nil, err
	}
	return node.Encode(t)
}

// checkText refuses a name that JSON would silently alter.
func checkText(name string) error {
	if !utf8.ValidString(name) {
		return fmt.Errorf("the name %q is not valid UTF-8", name)
	}
	return nil
}
