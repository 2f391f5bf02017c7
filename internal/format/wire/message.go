package wire

import (
	"fmt"
	"strings"

	"github.com/unbottle/unbottle"
)

// MessagesTable is the table that messages are stored as inserts into, with the columns
// prefix and content. Postgres lets nobody make a schema of this name.
var MessagesTable = unbottle.TableName{Schema: "pg_logical", Name: "messages"}

// MessagesLabel is its name in a stamp's counts.
const MessagesLabel = "pg_logical.messages"

// MessagesTopic holds the messages, in either layout, on its first partition.
func MessagesTopic(namespace string) string { return namespace + "._messages" }

// HasMessages reports whether the run is on a MessagesTopic.
func (r Run) HasMessages() bool {
	_, rest, _ := strings.Cut(r.Topic, ".")
	return rest == "_messages"
}

// Messages is in the state of a namespace that has ever carried any.
type Messages struct {
	// Prefixes are those that it carries now.
	Prefixes []string `json:"prefixes,omitempty"`
}

// Prefixes returns those of the messages that are carried.
func (s *State) Prefixes() []string {
	if s.Messages == nil {
		return nil
	}
	return s.Messages.Prefixes
}

// CheckPrefixes refuses what would match no message that its user means.
func CheckPrefixes(prefixes []string) error {
	for _, prefix := range prefixes {
		if prefix == "" || strings.ContainsAny(prefix, "*?") {
			return fmt.Errorf("%q cannot choose messages: write each prefix in full, as pg_logical_emit_message is given it, with no wildcard", prefix)
		}
	}
	return nil
}
