package unbottle

import (
	"cmp"

	"github.com/unbottle/unbottle/internal/format/position"
)

// Position names the next thing to deliver from a namespace. Save it, as text,
// once everything before it is handled. It is tied to its namespace and its
// subscription, and a consumer refuses one that belongs to another.
//
// The zero Position means "nothing delivered yet". Positions are comparable.
type Position position.Opaque

// ParsePosition reads what [Position.String] printed.
func ParsePosition(text string) (Position, error) {
	p, err := position.Parse(text)
	return Position(p), err
}

// String prints the position in about 50 URL-safe characters, and the zero
// Position as "".
func (p Position) String() string { return position.Format(position.Opaque(p)) }

// IsZero reports whether p is the zero Position.
func (p Position) IsZero() bool { return p == Position{} }

// LSN is the source's place at p: every commit before it has been delivered.
func (p Position) LSN() LSN { return LSN(p.fields().LSN) }

// Compare orders two positions of one namespace, returning -1, 0 or +1.
func (p Position) Compare(q Position) int {
	a, b := p.fields(), q.fields()
	return cmp.Or(cmp.Compare(a.Mark, b.Mark), cmp.Compare(a.LSN, b.LSN))
}

// MarshalText implements [encoding.TextMarshaler].
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Position) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePosition(string(text))
	return err
}

func (p Position) fields() position.Fields { return position.Reveal(position.Opaque(p)) }
