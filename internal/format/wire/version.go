package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle/internal/format/pgstored"
)

// Version is the highest version of marks and requests that this release reads.
const Version = 4

// keyedVersion is the first whose marks have a key. Earlier ones are all JSON.
const keyedVersion = 4

// ErrNewerFormat means that a later release wrote something that counts.
var ErrNewerFormat = pgstored.ErrNewerFormat

// fitsVersion1 reports whether the first release may be shown the mark. A new part that
// a reader may ignore changes nothing here. One without which a reader would deliver
// something wrong, or report a loss, needs a new version.
func (m *Mark) fitsVersion1() bool {
	hides := m.State != nil && m.State.Hidden != nil // that producer would publish those columns
	return !hides && m.Migration == nil && !slices.ContainsFunc(m.Runs, Run.HasMessages) && !m.usesBackfills()
}

func (m *Mark) usesBackfills() bool {
	s := m.State
	return m.Kind == KindChunk || m.Seeding || len(m.Joining) > 0 || m.Snapshot != nil && m.OldestMark() < m.At ||
		s != nil && (s.Restating || len(s.Requested)+len(s.Joining)+len(s.Backfills) > 0)
}

// lowestVersion is the lowest whose producers can serve the request.
func (r *Request) lowestVersion() int { return 1 }

// CheckCarriable returns ErrNewerFormat if a mark's value has fields that
// this release would drop by writing the next one. Readers need not ask.
func CheckCarriable(stored []byte) error {
	// Runs, chunks and snapshots describe only their own mark, so nothing carries them on.
	var carried struct {
		Mark
		Runs     json.RawMessage `json:"runs"`
		Chunks   json.RawMessage `json:"chunks"`
		Snapshot json.RawMessage `json:"snapshot"`
	}
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&carried)
	if err == nil {
		return nil
	}
	return fmt.Errorf("the mark at offset %d holds what this release would not carry on (%v), so it was %w",
		carried.At, err, ErrNewerFormat) //nolint:errorlint // the decoder's error only names the field
}

// decode fills the mark. Even after an error it has read the version, the offset
// and the kind.
func (m *Mark) decode(value []byte) error {
	err := json.Unmarshal(value, m)
	if err != nil {
		// Some errors end the decoding, perhaps before these fields.
		envelope := struct {
			Version *int
			At      *int64
			Kind    *MarkKind
		}{&m.Version, &m.At, &m.Kind}
		_ = json.Unmarshal(value, &envelope) // err already says what is wrong
	}
	return err
}
