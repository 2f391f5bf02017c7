// Package wire defines what unbottle stores in Kafka: framing, stamps, marks,
// requests and topic names. It does no I/O. docs/wire-format.md describes the
// same for other languages; whatever was released must stay readable.
package wire

import (
	"encoding/binary"
	"fmt"
)

// SingleObjectPrefix frames a record as Avro's single-object encoding does,
// given the CRC-64-AVRO fingerprint of its schema's canonical form.
func SingleObjectPrefix(fingerprint uint64) []byte {
	return binary.LittleEndian.AppendUint64([]byte{0xC3, 0x01}, fingerprint)
}

// ConfluentPrefix frames a record with its id in a schema registry.
func ConfluentPrefix(id uint32) []byte { return binary.BigEndian.AppendUint32([]byte{0}, id) }

// CutPrefix splits either framing from the Avro data behind it.
func CutPrefix(value []byte) (prefix, rest []byte, err error) {
	switch {
	case len(value) >= 10 && value[0] == 0xC3 && value[1] == 0x01:
		return value[:10], value[10:], nil
	case len(value) >= 5 && value[0] == 0:
		return value[:5], value[5:], nil
	}
	return nil, nil, fmt.Errorf("%w: it has neither single-object nor Confluent framing", ErrMalformed)
}
