package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
)

// MaxMarkBytes bounds a mark, and so the number of tables: about 50,000.
const MaxMarkBytes = 32 << 20

// None stands in a mark for the offset of a mark that does not exist.
const None = -1

// MarkKind says what a mark is for.
type MarkKind string

const (
	// KindOpen starts an epoch. From equals To, and State is set.
	KindOpen MarkKind = "open"
	// KindStream covers the commits in [From, To), of which there may be none.
	KindStream MarkKind = "stream"
	// KindChunk covers rows of backfills. Chunks is set, and
	// no commit in [From, To) has records.
	KindChunk MarkKind = "chunk"
	// KindSnapshot gives the whole content of some tables at To. State and Snapshot
	// are set. No commit in [From, To) has records. In version 1, a reseeding's To
	// may be anywhere, even before From.
	KindSnapshot MarkKind = "snapshot"
)

// Mark states that the changes of all transactions with From ≤ commit LSN < To
// are exactly the records in Runs. It counts only if it landed at offset At.
type Mark struct {
	Version   int          `json:"version"` // see Encode
	At        int64        `json:"at"`
	Previous  int64        `json:"previous"` // the counted mark before this one, or None
	Epoch     int64        `json:"epoch"`    // the writer's open mark
	Namespace NamespaceID  `json:"namespace"`
	Kind      MarkKind     `json:"kind"`
	From      unbottle.LSN `json:"from"` // the previous mark's To
	To        unbottle.LSN `json:"to"`
	Time      time.Time    `json:"time"`          // when it was written
	Last      Commit       `json:"last,omitzero"` // the last transaction received before To
	Runs      []Run        `json:"runs,omitempty"`

	// StateAt is the newest mark with a State, and BaseAt the newest snapshot of
	// all tables, or None. Either may be this mark. They spare readers a scan.
	StateAt int64 `json:"state_at"`
	BaseAt  int64 `json:"base_at"`

	// Seeding is set from a new slot's start until the snapshot of all tables. Such a
	// mark matters only to that snapshot's fold, and its To may be before its From.
	Seeding bool `json:"seeding,omitempty"`
	// Joining lists the tables that consumers do not have yet. Their records are for
	// the fold, and are not delivered.
	Joining []unbottle.TableName `json:"joining,omitempty"`
	// Stale lists the tables that await a snapshot during this mark's transactions.
	Stale []unbottle.TableName `json:"stale,omitempty"`
	// Incomplete lists tables that may lack rows until Stale is empty again, and
	// that need no snapshot: one of the stale ones may have been their partition.
	Incomplete []unbottle.TableName `json:"incomplete,omitempty"`
	// Altered lists tables whose columns have changed with no snapshot.
	Altered  []AlteredTable `json:"altered,omitempty"`
	State    *State         `json:"state,omitempty"`
	Chunks   []Chunk        `json:"chunks,omitempty"` // at most one for a table
	Snapshot *Snapshot      `json:"snapshot,omitempty"`
	// Migration is set if the mark's one transaction has DDL.
	Migration *Migration          `json:"migration,omitempty"`
	Sequences []unbottle.Sequence `json:"sequences,omitempty"`

	// Digest is the checksum of the stored key and value, set by ParseMark.
	Digest uint32 `json:"-"`
}

// Commit identifies a source transaction.
type Commit struct {
	LSN  unbottle.LSN `json:"lsn"`
	XID  uint32       `json:"xid"`
	Time int64        `json:"time"` // microseconds since 1970
}

// Run is a stretch of one partition in which every offset holds a record of
// the mark. Other writers' records split runs, and so are never inside one. A
// mark's runs on one partition are in offset order.
type Run struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	First     int64  `json:"first"`
	Last      int64  `json:"last"`
	Records   int64  `json:"records"` // Last - First + 1
	Bytes     int64  `json:"bytes"`   // of keys and values, uncompressed
	// Truncates is set if the run holds a truncation, which every shard needs.
	Truncates bool `json:"truncates,omitempty"`
	// Synthetic is set if its records restate a table, and are no changes that the source logged.
	Synthetic bool `json:"synthetic,omitempty"`
}

// AlteredTable names a table's new schema by its key in _schemas.
type AlteredTable struct {
	Table  unbottle.TableName `json:"table"`
	Prefix []byte             `json:"prefix"`
}

// Snapshot says which tables a snapshot mark replaces and removes.
type Snapshot struct {
	Tables  []CopiedTable        `json:"tables"`
	Removed []unbottle.TableName `json:"removed,omitempty"`
	// Schema is set in a snapshot of all tables, if the namespace carries DDL.
	Schema *Schema `json:"schema,omitempty"`
	// Gaps has every table of which the stream may lack changes, if Accounted is set.
	// Earlier releases kept no such account.
	Gaps      []Gap `json:"gaps,omitempty"`
	Accounted bool  `json:"accounted,omitempty"`
}

// Gap says that some changes to a table, committed at From or later, may not be in the stream.
type Gap struct {
	Table  unbottle.TableName `json:"table"`
	From   unbottle.LSN       `json:"from,omitzero"`
	Reason string             `json:"reason"`
	// Under is set if they are all there, under this other name.
	Under unbottle.TableName `json:"under,omitzero"`
}

// CopiedTable is one table of a snapshot. It may have no rows.
type CopiedTable struct {
	Table  unbottle.TableName `json:"table"`
	Topic  string             `json:"topic"`
	Prefix []byte             `json:"prefix"` // its schema's key in _schemas
	// BegunAt is that of the backfill whose fold is the table's content. Without it,
	// the content is the Rows records that the table has in this mark's own runs. With
	// it, Rows is how many the chunks had, which is only an estimate of the content.
	BegunAt *int64 `json:"begun_at,omitempty"`
	Rows    int64  `json:"rows"`
	// Restated means that the stream has already delivered exactly these rows, so
	// only a consumer that starts at this mark reads them.
	Restated bool `json:"restated,omitempty"`
}

// Encode returns the mark's record. A mark whose Version is at most 1 gets version 1
// if the first release can read it, and any other gets the current one.
func (m *Mark) Encode() (key, value []byte, err error) {
	switch {
	case !slices.Contains(kinds, m.Kind):
		return nil, nil, fmt.Errorf("a mark cannot be of kind %q", m.Kind)
	case m.Version <= 1 && m.fitsVersion1():
		m.Version = 1
		value, err = json.Marshal(m)
	default:
		m.Version, key = Version, m.key()
		value, err = json.Marshal(&markValue{Mark: m})
	}
	if size := len(key) + len(value); size > MaxMarkBytes {
		err = fmt.Errorf("a mark of %d bytes is over the limit of %d: split the tables between namespaces", size, MaxMarkBytes)
	}
	return key, value, err
}

// ParseMark reads the record at an offset of _marks. It returns nil for one
// that does not count: a mark that landed elsewhere, or a stranger's record.
// If that was really a damaged mark, the next one's Previous gives it away.
func ParseMark(key, value []byte, offset int64) (*Mark, error) {
	m := &Mark{At: None}
	var err error
	switch {
	case len(key)+len(value) > MaxMarkBytes:
	case isBareValue(value, offset):
		m.Version, m.At = keyedVersion, offset
	case json.Valid(value):
		err = m.decode(value)
	}
	if m.Version == keyedVersion {
		err = cmp.Or(m.readKey(key), err)
	}
	switch {
	case m.At != offset || m.Version < 1:
		return nil, nil
	case m.Version > Version:
		return nil, fmt.Errorf("the mark at offset %d has version %d, and this release reads up to %d, so it was %w",
			offset, m.Version, Version, ErrNewerFormat)
	case m.Kind != "" && !slices.Contains(kinds, m.Kind):
		return nil, fmt.Errorf("the mark at offset %d is of the unknown kind %.40q, so it was %w", offset, m.Kind, ErrNewerFormat)
	case err == nil:
		err = m.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	m.Digest = crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
	return m, nil
}

func (m *Mark) check() error {
	switch {
	case m.Kind == "":
		return errors.New("the mark has no kind")
	case m.Previous >= m.At || m.Epoch > m.At || m.StateAt > m.At || m.BaseAt > m.At || m.StateAt < 0:
		return errors.New("the mark points ahead of itself")
	case m.To < m.From && m.Kind != KindSnapshot && !m.Seeding:
		return errors.New("the mark ends before it starts")
	case (m.State != nil) != (m.StateAt == m.At), m.State == nil && m.Kind != KindStream && m.Kind != KindChunk,
		(m.Snapshot != nil) != (m.Kind == KindSnapshot), (len(m.Chunks) > 0) != (m.Kind == KindChunk), m.Seeding && m.Snapshot != nil:
		return errors.New("the mark's parts do not fit its kind")
	case m.Snapshot != nil && slices.ContainsFunc(m.Snapshot.Tables, func(t CopiedTable) bool {
		return t.BegunAt != nil && (*t.BegunAt < 0 || *t.BegunAt >= m.At)
	}):
		return errors.New("the mark's backfill does not begin before it")
	case m.Migration != nil && (m.Kind != KindStream || m.Migration.Commit.LSN < m.From || m.Migration.Commit.LSN >= m.To):
		return errors.New("the mark's migration is not among its commits")
	}
	for _, run := range m.Runs {
		if run.Partition < 0 || run.First < 0 || run.Last < run.First || run.Records != run.Last-run.First+1 ||
			run.Records < 1 || run.Bytes < 0 {
			return fmt.Errorf("the mark's run on %.250q is inconsistent", run.Topic)
		}
	}
	return nil
}

// Follows explains why m is not the next link of the chain after previous.
func (m *Mark) Follows(previous *Mark) error {
	if m.Previous != previous.At || m.From != previous.To || m.Namespace != previous.Namespace {
		return fmt.Errorf("the chain of marks is broken: the mark at %d continues the one at %d from %s, "+
			"but the last one found is at %d and ends at %s", m.At, m.Previous, m.From, previous.At, previous.To)
	}
	return nil
}

// IsBase reports whether it is a snapshot of all that a new consumer needs.
func (m *Mark) IsBase() bool {
	return m.Snapshot != nil && len(m.Snapshot.Tables) == len(m.State.Tables) && (m.State.Capture == nil || m.Snapshot.Schema != nil)
}
