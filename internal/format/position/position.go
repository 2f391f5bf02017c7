// Package position holds the insides of unbottle.Position, which other
// packages of this module reach by conversion and users cannot.
package position

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
)

// Fields says where a consumer goes on: in the mark at offset Mark, with the
// first commit at or after LSN. A snapshot is never half delivered, so a
// position in a snapshot's mark lies after the snapshot.
type Fields struct {
	Namespace    uint64 // the namespace's id, never zero
	Mark         int64
	LSN          uint64
	MarkDigest   uint32 // of the mark's bytes, to notice a rewritten log
	Subscription uint32 // digest of the tables and shard; zero for everything
}

// Opaque hides Fields. Convert it to and from unbottle.Position.
type Opaque struct{ fields Fields }

// Hide wraps the fields.
func Hide(f Fields) Opaque { return Opaque{f} }

// Reveal unwraps them.
func Reveal(o Opaque) Fields { return o.fields }

const (
	prefix     = "ub1_"
	fieldBytes = 32
)

var encoding = base64.RawURLEncoding.Strict()

// Format prints a position; the zero one is the empty string.
func Format(o Opaque) string {
	if o == (Opaque{}) {
		return ""
	}
	f, order := o.fields, binary.BigEndian
	b := order.AppendUint64(make([]byte, 0, fieldBytes+4), f.Namespace)
	b = order.AppendUint64(b, uint64(f.Mark))
	b = order.AppendUint64(b, f.LSN)
	b = order.AppendUint32(b, f.MarkDigest)
	b = order.AppendUint32(b, f.Subscription)
	return prefix + encoding.EncodeToString(order.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

// Parse is the inverse of Format.
func Parse(text string) (Opaque, error) {
	if text = strings.TrimSpace(text); text == "" {
		return Opaque{}, nil
	}
	body, ok := strings.CutPrefix(text, prefix)
	if !ok {
		return Opaque{}, fmt.Errorf("%.80q is not a position of this release, which start with %q: "+
			"copy it again, or upgrade if a later release wrote it", text, prefix)
	}
	order := binary.BigEndian
	b, err := encoding.DecodeString(body)
	if err != nil || len(b) != fieldBytes+4 || crc32.ChecksumIEEE(b[:fieldBytes]) != order.Uint32(b[fieldBytes:]) {
		return Opaque{}, fmt.Errorf("position %.80q is damaged or cut short: copy it again, whole", text)
	}
	return Hide(Fields{
		Namespace:    order.Uint64(b),
		Mark:         int64(order.Uint64(b[8:])),
		LSN:          order.Uint64(b[16:]),
		MarkDigest:   order.Uint32(b[24:]),
		Subscription: order.Uint32(b[28:]),
	}), nil
}
