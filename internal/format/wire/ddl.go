package wire

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/unbottle/unbottle"
)

// MaxUnpackedBytes bounds the schema changes of one mark, as JSON.
const MaxUnpackedBytes = 256 << 20

// EndOfSchema is the command of a Schema's last change.
const EndOfSchema = "END OF SCHEMA"

// Migration is the DDL of a mark's one transaction, which may have no records.
type Migration struct {
	Commit  Commit `json:"commit"`
	Changes Packed `json:"changes"`
	// Stops has the first effect on each table that leaves wrong whoever ignores Changes.
	Stops []Stop `json:"stops,omitempty"`
	// Removed lists the tables that are no longer published after it.
	Removed []unbottle.TableName `json:"removed,omitempty"`
}

// Stop is a change to a table's rows or names that no record shows.
type Stop struct {
	Table unbottle.TableName  `json:"table"`
	Kind  unbottle.EffectKind `json:"kind"`
}

// Schema is the source's whole schema at a snapshot of all tables.
type Schema struct {
	Changes Packed `json:"changes"`
	// Restated means that the stream has delivered every migration that led to it.
	Restated bool `json:"restated,omitempty"`
}

// Capture is set in the state while the source's event triggers tell what happens to tables.
type Capture struct {
	// Triggers changes if they are touched in any way.
	Triggers string `json:"triggers"`
}

// SchemaChange is an [unbottle.SchemaChange] as stored.
type SchemaChange struct {
	Seq       int64             `json:"seq"`
	Command   string            `json:"command"`
	Statement string            `json:"statement,omitempty"`
	Role      string            `json:"role,omitempty"`
	Effects   []unbottle.Effect `json:"effects,omitempty"`
	Replay    Replay            `json:"replay"`
}

// Replay is how to repeat a schema change on a database that was the source's equal.
type Replay struct {
	// Gap says why that cannot be done, and Skipped why it is not meant to be.
	Gap     string `json:"gap,omitempty"`
	Skipped string `json:"skipped,omitempty"`

	// SQL has single statements, to be run under Settings.
	SQL      []string          `json:"sql,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
	// Roles are those of the source that they may name.
	Roles []string `json:"roles,omitempty"`
	// Privileges is set if they only say who owns or may use something.
	Privileges bool `json:"privileges,omitempty"`
	// Disowned lists the roles of a DROP OWNED, whose privileges are to go as well.
	Disowned []string `json:"disowned,omitempty"`
	// Early is set if they add an enum's label, which does no harm ahead of time.
	Early bool `json:"early,omitempty"`
	// Replaced lists the tables whose rows are sent again after it.
	Replaced []unbottle.TableName `json:"replaced,omitempty"`
	// Fills has the values that new columns have in old rows. It may list older columns too.
	Fills []Fill `json:"fills,omitempty"`

	// Objects are as the source's catalog had them afterwards, printed by Postgres Major.
	Objects []Object `json:"objects,omitempty"`
	Major   int      `json:"major,omitempty"`
	// Raced is set if they may lack what other DDL did that committed first.
	Raced bool `json:"raced,omitempty"`
	// Restates names the kinds of part that SQL may not get right, and that are then to
	// be taken from the objects' shapes.
	Restates []string `json:"restates,omitempty"`
}

// Fill is a column's value in the rows that are older than it, for a table or a partition.
type Fill struct {
	Table  unbottle.TableName `json:"table"`
	Column string             `json:"column"`
	Value  *string            `json:"value"` // nil for NULL
}

// Object is a thing in the catalog. Type, Names and Args are for pg_get_object_address.
type Object struct {
	Type     string   `json:"type"`
	Names    []string `json:"names"`
	Args     []string `json:"args,omitempty"`
	Identity string   `json:"identity"`
	// Created is set if the statement made it.
	Created bool `json:"created,omitempty"`
	// Shape has the definition of each of its parts, such as "column id".
	Shape map[string]string `json:"shape,omitempty"`
}

// Packed is schema changes as JSON values, one after another, under gzip.
type Packed []byte

// Packer makes a Packed. The zero Packer is empty.
type Packer struct {
	packed   bytes.Buffer
	writer   *gzip.Writer
	unpacked int
}

// Add fails if the changes have outgrown a mark.
func (p *Packer) Add(change *SchemaChange) error {
	if p.unpacked == 0 {
		if p.writer == nil {
			p.writer = gzip.NewWriter(nil)
		}
		p.writer.Reset(&p.packed)
	}
	encoded, err := json.Marshal(change)
	if err != nil {
		return err
	}
	if p.unpacked += len(encoded) + 1; p.unpacked > MaxUnpackedBytes || p.packed.Len() > MaxMarkBytes/2 {
		return fmt.Errorf("the schema changes take over %d MB, or %d MB compressed", MaxUnpackedBytes>>20, MaxMarkBytes>>21)
	}
	_, err = p.writer.Write(append(encoded, '\n'))
	return err
}

// Empty reports whether nothing has been added since the last Take.
func (p *Packer) Empty() bool { return p.unpacked == 0 }

// Take returns what has been added, which must be something, and empties the Packer.
func (p *Packer) Take() Packed {
	_ = p.writer.Close() // a bytes.Buffer takes every write
	packed := p.packed.Bytes()
	p.packed, p.unpacked = bytes.Buffer{}, 0
	return packed
}

// Unpack returns the changes as consumers get them.
func (p Packed) Unpack() (changes []unbottle.SchemaChange, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(p))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	limited := &io.LimitedReader{R: reader, N: MaxUnpackedBytes + 1}
	for decoder := json.NewDecoder(limited); ; {
		var c struct {
			SchemaChange
			Replay json.RawMessage `json:"replay"`
		}
		switch err := decoder.Decode(&c); {
		case limited.N == 0:
			return nil, fmt.Errorf("%w: its schema changes are too large", ErrMalformed)
		case err == io.EOF:
			return changes, nil
		case err != nil:
			return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		changes = append(changes, unbottle.SchemaChange{
			Seq: c.Seq, Command: c.Command, Statement: c.Statement, Role: c.Role, Effects: c.Effects, Replay: c.Replay,
		})
	}
}
