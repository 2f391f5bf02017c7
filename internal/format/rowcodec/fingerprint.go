package rowcodec

import (
	"fmt"

	"github.com/hamba/avro/v2"
	"github.com/hamba/avro/v2/pkg/crc64"
)

// fingerprint follows the Avro specification. hamba/avro's own keeps logical
// types in the canonical form, so other implementations would not match it.
func fingerprint(schema avro.Schema) uint64 {
	hash := crc64.New()
	hash.Write(appendCanonical(nil, schema))
	return hash.Sum64()
}

// appendCanonical writes the Parsing Canonical Form of the kinds of schema that
// this package builds. Avro's names need no escaping in JSON.
func appendCanonical(dst []byte, schema avro.Schema) []byte {
	switch s := schema.(type) {
	case *avro.RecordSchema:
		dst = fmt.Appendf(dst, `{"name":%q,"type":"record","fields":[`, s.FullName())
		for i, field := range s.Fields() {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = fmt.Appendf(dst, `{"name":%q,"type":`, field.Name())
			dst = append(appendCanonical(dst, field.Type()), '}')
		}
		return append(dst, "]}"...)
	case *avro.UnionSchema:
		dst = append(dst, '[')
		for i, branch := range s.Types() {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendCanonical(dst, branch)
		}
		return append(dst, ']')
	case *avro.ArraySchema:
		return append(appendCanonical(append(dst, `{"type":"array","items":`...), s.Items()), '}')
	case *avro.MapSchema:
		return append(appendCanonical(append(dst, `{"type":"map","values":`...), s.Values()), '}')
	case *avro.RefSchema:
		return fmt.Appendf(dst, "%q", s.Schema().FullName())
	}
	return fmt.Appendf(dst, "%q", schema.Type())
}
