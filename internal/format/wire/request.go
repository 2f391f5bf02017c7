package wire

import (
	"encoding/json"
	"fmt"

	"github.com/unbottle/unbottle"
)

// Request asks the producer for a snapshot. It is taken up by the first state
// whose NextRequest is past it, and served by the snapshots from that mark on.
type Request struct {
	Version int `json:"version"` // the lowest that can serve it, set by Encode
	// Tables are read again to replace what consumers have. If there are none, all
	// tables are restated for new consumers.
	Tables []unbottle.TableName `json:"tables,omitempty"`
}

// Encode sets the request's version, and returns the request as stored.
func (r *Request) Encode() ([]byte, error) {
	r.Version = r.lowestVersion()
	return json.Marshal(r)
}

// ParseRequest reads a record of _requests. It returns nil for a stranger's
// record, and ErrNewerFormat for a request that only a later release can serve.
func ParseRequest(value []byte) (*Request, error) {
	var request Request
	// A field of the wrong type is an error, but the version is still read.
	wellFormed := json.Unmarshal(value, &request) == nil
	switch {
	case request.Version > Version:
		return nil, fmt.Errorf("a request of version %d is %w", request.Version, ErrNewerFormat)
	case !wellFormed, request.Version < 1:
		return nil, nil
	}
	return &request, nil
}
