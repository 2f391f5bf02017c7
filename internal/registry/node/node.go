// Package node is the stored form of the registry: one small, versioned JSON
// document for a namespace, for each of its tables, and for its live producer.
//
// The documents of tables and producers are package registry's own types. That
// package reads them and regwriter writes them, both by the rules here.
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
)

// version rises only when older readers would misread a node. They ignore
// fields and nodes that they do not know.
const version = 1

// ErrDamaged marks a node that no version of unbottle can have written.
var ErrDamaged = errors.New("is damaged")

// Head is a namespace's own node. Source is always registry.Source, which cannot
// be imported from here.
type Head[Source any] struct {
	ID     string `json:"id"`
	Source Source `json:"source"`
	// Epoch is the highest that has published under this ID. It outlives the
	// producer's node, to keep out a predecessor that wakes up.
	Epoch         int64    `json:"epoch"`
	Brokers       []string `json:"brokers"`
	MarksTopic    string   `json:"marks_topic"`
	SchemasTopic  string   `json:"schemas_topic"`
	RequestsTopic string   `json:"requests_topic"`
}

// Check refuses a head that is not whole.
func (h Head[Source]) Check() error {
	if h.ID == "" {
		return errors.New("it has no id")
	}
	return nil
}

// CheckTable refuses a table that is not whole.
func CheckTable(name unbottle.TableName, topic string, partitions int32) error {
	if name.Schema == "" || name.Name == "" || topic == "" || partitions < 1 {
		return errors.New("it lacks a schema, a name, a topic or partitions")
	}
	return nil
}

// IsOurs reports whether this format has a use for a node of that name.
func IsOurs(name string) bool { return name == store.Live || strings.Contains(name, ".") }

// OfTable names a table's node in characters that any store takes.
func OfTable(table unbottle.TableName) string {
	return escape(table.Schema) + "." + escape(table.Name)
}

func escape(name string) string {
	var escaped []byte
	for _, c := range []byte(name) {
		if c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		}
	}
	return string(escaped)
}

// Encode returns a document as it is stored. Equal documents give equal bytes.
func Encode[Document any](doc Document) ([]byte, error) {
	fields, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"version":%d,%s`, version, fields[1:]), nil
}

// Decode reads the node of that name. What check refuses is damaged; it may be nil.
func Decode[Document any](nodes store.Nodes, name string, check func(Document) error) (doc Document, err error) {
	// The version comes first, as a newer format may give fields other types.
	var header struct {
		Version int64 `json:"version"`
	}
	err = json.Unmarshal(nodes[name], &header)
	switch {
	case err != nil:
	case header.Version > version:
		return doc, retry.Permanentf("%s has format version %d, and this build reads up to %d: upgrade unbottle",
			describe(name), header.Version, version)
	case header.Version < 1:
		err = errors.New("it has no format version")
	default:
		err = json.Unmarshal(nodes[name], &doc)
	}
	if err == nil && check != nil {
		err = check(doc)
	}
	if err != nil {
		return doc, retry.Permanentf("%s %w (%w): delete it, and the producer will write it again", describe(name), ErrDamaged, err)
	}
	return doc, nil
}

// DecodeHead reads the namespace's own node.
func DecodeHead[Source any](nodes store.Nodes) (Head[Source], error) {
	return Decode(nodes, store.Head, Head[Source].Check)
}

func describe(name string) string {
	if name == store.Head {
		return "the namespace's node"
	}
	return fmt.Sprintf("node %q", name)
}
