package wire

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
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
	Replay    pgstored.Replay   `json:"replay"`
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
