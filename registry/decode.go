package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/registry/node"
	"github.com/unbottle/unbottle/internal/registry/store"
)

// decodeNamespace reads the nodes of a namespace that exists.
func decodeNamespace(name string, nodes store.Nodes) (Namespace, error) {
	head, err := node.DecodeHead[Source](nodes)
	if err != nil {
		return Namespace{}, err
	}
	ns := Namespace{
		Name: name, ID: head.ID, Source: head.Source, Brokers: head.Brokers, Tables: []Table{},
		MarksTopic: head.MarksTopic, SchemasTopic: head.SchemasTopic, RequestsTopic: head.RequestsTopic,
	}
	for child := range nodes {
		switch {
		case child == store.Live:
			producer, err := node.Decode[Producer](nodes, child, nil)
			if err != nil {
				return Namespace{}, err
			}
			ns.Producer = &producer
		case child != store.Head && node.IsOurs(child):
			table, err := decodeTable(nodes, child)
			if err != nil {
				return Namespace{}, err
			}
			ns.Tables = append(ns.Tables, table)
		}
	}
	slices.SortFunc(ns.Tables, func(a, b Table) int {
		return cmp.Or(strings.Compare(a.Schema, b.Schema), strings.Compare(a.Name, b.Name))
	})
	return ns, nil
}

func decodeTable(nodes store.Nodes, name string) (Table, error) {
	return node.Decode(nodes, name, func(t Table) error {
		if err := node.CheckTable(t.TableName, t.Topic, t.Partitions); err != nil {
			return err
		}
		if node.OfTable(t.TableName) != name {
			return fmt.Errorf("it describes table %s", t.TableName)
		}
		return nil
	})
}
