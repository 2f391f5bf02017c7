package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Version is the highest version of marks and requests that this release reads.
// Each is written with the lowest version whose readers understand it, so that
// older readers go on until something new is used.
const Version = 1

// ErrNewerFormat means that a later release wrote something that counts.
var ErrNewerFormat = errors.New("written in a newer format: upgrade unbottle")

// kindVersions gives each kind of mark the version that introduced it.
var kindVersions = map[MarkKind]int{
	KindOpen:     1,
	KindStream:   1,
	KindSnapshot: 1,
}

// lowestVersion is the one place that decides a mark's version. A new part that
// a reader may ignore leaves it alone. One without which a reader would deliver
// something wrong, or report a loss, must raise it here.
func (m *Mark) lowestVersion() int { return kindVersions[m.Kind] }

// lowestVersion is the same for a request.
func (r *Request) lowestVersion() int { return 1 }

// CheckCarriable returns ErrNewerFormat if the mark was stored with fields that
// this release would drop by writing the next one. Readers need not ask.
func (m *Mark) CheckCarriable() error {
	if m.unknownField == nil {
		return nil
	}
	return fmt.Errorf("the mark at offset %d holds what this release would not carry on (%v), so it was %w",
		m.At, m.unknownField, ErrNewerFormat) //nolint:errorlint // the decoder's error only names the field
}

// decode fills the mark, and notes a field that CheckCarriable must report. Even
// after an error it has read the version, the offset and the kind.
func (m *Mark) decode(value []byte) error {
	if decodeKnown(value, m) == nil {
		return nil
	}
	if err := json.Unmarshal(value, m); err != nil {
		// Some errors end the decoding, perhaps before these fields.
		envelope := struct {
			Version *int
			At      *int64
			Kind    *MarkKind
		}{&m.Version, &m.At, &m.Kind}
		_ = json.Unmarshal(value, &envelope) // err already says what is wrong
		return err
	}
	// Runs and snapshots describe only their own mark, so nothing carries them on.
	var carried struct {
		Mark
		Runs     json.RawMessage `json:"runs"`
		Snapshot json.RawMessage `json:"snapshot"`
	}
	m.unknownField = decodeKnown(value, &carried)
	return nil
}

func decodeKnown(value []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}
