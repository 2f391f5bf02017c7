package pgstored

import "github.com/unbottle/unbottle"

// Hidden says which columns' values must not leave the source. Only the producer reads it.
type Hidden struct {
	// Exclude and Hash are the patterns, with their schemas.
	Exclude []string `json:"exclude,omitempty"`
	Hash    []string `json:"hash,omitempty"`
	// KeyID tells one hash key from another.
	KeyID string `json:"key_id,omitempty"`
	// Relations holds, by OID, what the patterns have ever matched, so that no rename uncovers it.
	Relations map[uint32]HiddenRelation `json:"relations,omitempty"`
}

// HiddenRelation is a table or a partition. The names are the last ones seen, for a
// restored source, which has other numbers.
type HiddenRelation struct {
	Name unbottle.TableName `json:"name"`
	// Columns go by number. Zero stands for any of a relation that has been dropped.
	Columns map[int16]HiddenColumn `json:"columns"`
}

// HiddenColumn has the patterns that hide it.
type HiddenColumn struct {
	Name     string   `json:"name"`
	Patterns []string `json:"patterns"`
}

// HasOtherKey reports whether hashes under the key with this id would be mixed with
// earlier ones. h may be nil.
func (h *Hidden) HasOtherKey(id string) bool {
	return h != nil && h.KeyID != "" && id != "" && h.KeyID != id
}
