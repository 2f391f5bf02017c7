package wire

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/unbottle/unbottle"
)

// A namespace and two Postgres names of 63 bytes fit Kafka's 249 characters.
const maxNamespaceLength = 100

var (
	namespacePattern = regexp.MustCompile(`^[a-z0-9-]+$`)
	unsafeInTopic    = regexp.MustCompile(`[^A-Za-z0-9_]`)
)

// CheckNamespace explains why a name cannot be a namespace.
func CheckNamespace(name string) error {
	if !namespacePattern.MatchString(name) || len(name) > maxNamespaceLength {
		return fmt.Errorf("%q cannot be a namespace: use 1 to %d lower-case letters, digits and hyphens",
			name, maxNamespaceLength)
	}
	return nil
}

// MarksTopic holds the chain of marks, on one partition.
func MarksTopic(namespace string) string { return namespace + "._marks" }

// SchemasTopic holds Avro schemas keyed by their framing, on one partition.
func SchemasTopic(namespace string) string { return namespace + "._schemas" }

// RequestsTopic holds requests to the producer, on one partition.
func RequestsTopic(namespace string) string { return namespace + "._requests" }

// SingleTopic holds every table's rows in the single layout.
func SingleTopic(namespace string) string { return namespace + ".all" }

// TableTopic returns the topic that a table gets unless another has taken it.
func TableTopic(namespace string, table unbottle.TableName) string {
	if unsafeInTopic.MatchString(table.Schema + table.Name) {
		return EscapedTableTopic(namespace, table)
	}
	return namespace + "." + table.Schema + "." + table.Name
}

// EscapedTableTopic returns a legal topic that no other table can have.
func EscapedTableTopic(namespace string, table unbottle.TableName) string {
	digest := sha256.Sum256([]byte(table.Schema + "\x00" + table.Name))
	return fmt.Sprintf("%s.%s.%s-%x", namespace,
		unsafeInTopic.ReplaceAllString(table.Schema, "_"), unsafeInTopic.ReplaceAllString(table.Name, "_"), digest[:6])
}

// FoldTopic maps topics that cannot coexist to one text. Kafka takes '.' for
// '_', and a broker's file system may ignore case.
func FoldTopic(topic string) string { return strings.ToLower(strings.ReplaceAll(topic, ".", "_")) }
