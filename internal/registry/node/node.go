// Package node is the stored form of the registry: one small JSON document for
// a namespace, for each of its tables, and for its live producer.
package node

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/registry/store"
	"github.com/unbottle/unbottle/internal/retry"
)

// version rises only when older readers would misread a node. They ignore
// fields and nodes that they do not know.
const version = 1

// ErrDamaged marks a node that no version of unbottle can have written.
var ErrDamaged = errors.New("is damaged")

// Head is a namespace's own node.
type Head struct {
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

// Source is a registry.Source.
type Source struct {
	SystemID string `json:"system_id"`
	Database string `json:"database"`
}

// Table is a registry.Table.
type Table struct {
	unbottle.TableName
	Topic      string `json:"topic"`
	Partitions int32  `json:"partitions"`
}

// Producer is a registry.Producer.
type Producer struct {
	Host  string    `json:"host"`
	PID   int       `json:"pid"`
	Epoch int64     `json:"epoch"`
	Since time.Time `json:"since"`
}

// Entry is all of a namespace's nodes.
type Entry struct {
	Head     Head
	Tables   []Table
	Producer *Producer
}

type document interface{ check() error }

func (h Head) check() error {
	if h.ID == "" {
		return errors.New("it has no id")
	}
	return checkText(h.Source.Database)
}

func (t Table) check() error {
	if t.Schema == "" || t.Name == "" || t.Topic == "" || t.Partitions < 1 {
		return errors.New("it lacks a schema, a name, a topic or partitions")
	}
	return checkText(t.Schema + "." + t.Name)
}

// checkText refuses a name that JSON would silently alter.
func checkText(name string) error {
	if !utf8.ValidString(name) {
		return fmt.Errorf("the name %q is not valid UTF-8", name)
	}
	return nil
}

func (Producer) check() error { return nil }

// IsOurs reports whether this format has a use for a node of that name.
func IsOurs(name string) bool { return name == store.Live || strings.Contains(name, ".") }

// tableNode names a table's node in characters that any store takes.
func tableNode(table unbottle.TableName) string {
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

// Encode returns the entry's nodes. Equal entries give equal bytes.
func (e Entry) Encode() (store.Nodes, error) {
	documents := map[string]document{store.Head: e.Head}
	if e.Producer != nil {
		producer := *e.Producer
		producer.Since = producer.Since.UTC()
		documents[store.Live] = producer
	}
	for _, table := range e.Tables {
		name := tableNode(table.TableName)
		if err := table.check(); err != nil {
			return nil, retry.Permanentf("table %s cannot be registered: %w", table.TableName, err)
		} else if documents[name] != nil {
			return nil, retry.Permanentf("table %s is listed twice", table.TableName)
		}
		documents[name] = table
	}
	nodes := store.Nodes{}
	for name, doc := range documents {
		fields, err := json.Marshal(doc)
		if err = cmp.Or(err, doc.check()); err != nil {
			return nil, retry.Permanentf("%s cannot be registered: %w", describe(name), err)
		}
		nodes[name] = fmt.Appendf(nil, `{"version":%d,%s`, version, fields[1:])
	}
	return nodes, nil
}

// Decode reads the nodes of a namespace that exists. Tables come sorted.
func Decode(nodes store.Nodes) (Entry, error) {
	head, err := DecodeHead(nodes)
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Head: head}
	for name := range nodes {
		switch {
		case name == store.Live:
			producer, err := decode[Producer](nodes, name)
			if err != nil {
				return Entry{}, err
			}
			entry.Producer = &producer
		case name != store.Head && IsOurs(name):
			table, err := decode[Table](nodes, name)
			if err == nil && tableNode(table.TableName) != name {
				err = damaged(name, fmt.Errorf("it describes table %s", table.TableName))
			}
			if err != nil {
				return Entry{}, err
			}
			entry.Tables = append(entry.Tables, table)
		}
	}
	slices.SortFunc(entry.Tables, func(a, b Table) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
	})
	return entry, nil
}

// DecodeHead reads only the namespace's own node.
func DecodeHead(nodes store.Nodes) (Head, error) { return decode[Head](nodes, store.Head) }

func decode[D document](nodes store.Nodes, name string) (doc D, err error) {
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
		if err = json.Unmarshal(nodes[name], &doc); err == nil {
			err = doc.check()
		}
	}
	if err != nil {
		return doc, damaged(name, err)
	}
	return doc, nil
}

func damaged(name string, cause error) error {
	return retry.Permanentf("%s %w (%w): delete it, and the producer will write it again", describe(name), ErrDamaged, cause)
}

func describe(name string) string {
	if name == store.Head {
		return "the namespace's node"
	}
	return fmt.Sprintf("node %q", name)
}
