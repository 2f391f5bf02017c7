package wire

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
)

// NamespaceID tells a namespace from an earlier one of the same name. It is
// random and not zero.
type NamespaceID uint64

func (id NamespaceID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// MarshalText writes hexadecimal digits, since JSON numbers lose precision.
func (id NamespaceID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (id *NamespaceID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = NamespaceID(n)
	return err
}

// State is all that a producer must know to carry on, restated whole in every
// mark that changes it. It is never modified once it is in a mark.
type State struct {
	Source   Source `json:"source"`
	Timeline uint32 `json:"timeline"`
	// Slot is empty until it has been made.
	Slot        string `json:"slot,omitempty"`
	Publication string `json:"publication"`
	// OwnsPublication is set if the producer made the publication and keeps it.
	OwnsPublication bool `json:"owns_publication,omitempty"`
	// Everything is set while every table is published from its birth.
	Everything  bool `json:"everything,omitempty"`
	SingleTopic bool `json:"single_topic,omitempty"`
	// Capture is set from the first snapshot that has the schema.
	Capture *Capture `json:"capture,omitempty"`
	// Messages is set from the first epoch that carries any.
	Messages *Messages `json:"messages,omitempty"`
	// Gaps are those that a snapshot mark is yet to report.
	Gaps []Gap `json:"gaps,omitempty"`
	// Patterns are those that Tables fulfil. The first release did not store them.
	Patterns *Patterns `json:"patterns,omitempty"`
	// Hidden is set while columns are excluded or hashed.
	Hidden *pgstored.Hidden `json:"hidden,omitempty"`
	// NextRequest is the first offset of _requests that has not been taken up. Those
	// before it are served, or are owed as Requested or Restating.
	NextRequest int64                `json:"next_request"`
	Requested   []unbottle.TableName `json:"requested,omitempty"`
	Restating   bool                 `json:"restating,omitempty"`
	// Tables are those that consumers have. Joining are those whose records are
	// written only for a snapshot to come.
	Tables    []LiveTable    `json:"tables"`
	Joining   []LiveTable    `json:"joining,omitempty"`
	Backfills []Backfill     `json:"backfills,omitempty"`
	Stalled   []StalledTable `json:"stalled,omitempty"`
	// LeftOut is for people to read.
	LeftOut []LeftOutTable `json:"left_out,omitempty"`
	// Upstream is set if the source is itself a mirror. It lists, for each replication
	// slot, the tables whose rows came through it.
	Upstream map[string][]unbottle.TableName `json:"upstream,omitempty"`
}

// WithTopics lists the tables that consumers have, and then the other joining ones.
func (s *State) WithTopics() []LiveTable {
	known := map[unbottle.TableName]bool{}
	for _, table := range s.Tables {
		known[table.Table] = true
	}
	joining := slices.DeleteFunc(slices.Clone(s.Joining), func(table LiveTable) bool { return known[table.Table] })
	return slices.Concat(s.Tables, joining)
}

// LeftOutTable is a table that a user may expect and that is not published.
type LeftOutTable struct {
	Table unbottle.TableName `json:"table"`
	// Cause is a word, and Reason a sentence with the remedy.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
	// OID is set for a table that was live and has left the publication.
	OID uint32 `json:"oid,omitempty"`
}

// Source identifies a database.
type Source struct {
	SystemID string `json:"system_id"`
	Database string `json:"database"`
	// OID tells the database from one that was made later under the same name.
	OID uint32 `json:"oid"`
}

// LiveTable is a table whose changes are published.
type LiveTable struct {
	Table        unbottle.TableName `json:"table"`
	Topic        string             `json:"topic"`
	Partitions   int32              `json:"partitions"`
	FullIdentity bool               `json:"full_identity,omitempty"`
	Storage      Storage            `json:"storage"`
}

// Storage is how the source's catalog described a table when its rows were
// last known to match the stream. Comparing it with the catalog reveals rows
// that changed without being logged. Only the producer reads it.
//
// The catalog is ahead of the stream. So a part that has changed is "settled" at
// a position of the WAL: it is as described for every commit from there on.
type Storage struct {
	OID uint32 `json:"oid"`
	// Leaves holds the table itself, or each of its leaf partitions, by OID.
	Leaves map[uint32]StoredLeaf `json:"leaves"`
	// Columns holds, by number, every column published since the last snapshot.
	Columns map[int16]StoredColumn `json:"columns"`
	// Attributes counts all columns, also the dropped and the unpublished.
	Attributes int `json:"attributes"`
	// Key names the columns that tell rows apart.
	Key []string `json:"key,omitempty"`
	// Definition changes whenever any column is altered.
	Definition string `json:"definition"`

	// Whole changes with how the table's root is published, and is empty if it is not.
	Whole string `json:"whole,omitempty"`
	// KeyWriter is the transaction that made the key's index.
	KeyWriter    string       `json:"key_writer,omitempty"`
	KeySettledAt unbottle.LSN `json:"key_settled_at,omitzero"`
	// Dropped counts the dropped columns.
	Dropped        int          `json:"dropped,omitempty"`
	DropsSettledAt unbottle.LSN `json:"drops_settled_at,omitzero"`
	// Types holds the enums and composites that the columns use, by OID.
	Types map[uint32]StoredType `json:"types,omitempty"`
	// LostTypesAt is where a column had been dropped whose type may have been altered first.
	LostTypesAt unbottle.LSN `json:"lost_types_at,omitzero"`
	// ReprintedAt is the last commit whose DDL, as the triggers told, changed how some of its values print.
	ReprintedAt unbottle.LSN `json:"reprinted_at,omitzero"`
}

// StoredLeaf is a relation that holds rows.
type StoredLeaf struct {
	File  uint32 `json:"file"`            // relfilenode
	Toast uint32 `json:"toast,omitempty"` // the TOAST table's OID
	// Membership changes with how the leaf is attached and published.
	Membership string `json:"membership"`
	// Schemas changes if it leaves a published schema, even if it comes back.
	Schemas string `json:"schemas,omitempty"`
	// SettledAt is set for a new partition whose changes are sent as its root's.
	SettledAt unbottle.LSN `json:"settled_at,omitzero"`
	// Name and Bounds are set for a partition, if the namespace carries DDL.
	Name   unbottle.TableName        `json:"name,omitzero"`
	Bounds []unbottle.PartitionBound `json:"bounds,omitempty"`
}

// StoredColumn is a published column.
type StoredColumn struct {
	Name string `json:"name"`
	Type uint32 `json:"type"`
	// Writer is the transaction that last wrote its row of the catalog. The first
	// release did not store it, nor any other field that may be omitted here.
	Writer    string       `json:"writer,omitempty"`
	SettledAt unbottle.LSN `json:"settled_at,omitzero"`
	// Hiding is "excluded" or "hashed" if consumers do not have its values.
	Hiding string `json:"hiding,omitempty"`
	// Modifier and Dropped are set if the namespace carries DDL.
	Modifier int32 `json:"modifier,omitempty"`
	Dropped  bool  `json:"dropped,omitempty"`
}

// StoredType is an enum's labels or a composite's attributes.
type StoredType struct {
	Members int    `json:"members"`
	Digest  string `json:"digest"`
	// Before SettledAt, only the first Settled members are known to be as they are now.
	Settled   int          `json:"settled,omitempty"`
	SettledAt unbottle.LSN `json:"settled_at,omitzero"`
}
