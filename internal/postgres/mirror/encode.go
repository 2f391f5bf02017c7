package mirror

import (
	"github.com/unbottle/unbottle"
)

// arrays returns a bulk statement's parameters: an array literal for each. There
// must be a change.
func (b *Binding) arrays(st *statement, changes []*unbottle.Change) [][]byte {
	// Row by row, since the changes lie far apart in memory.
	sizes := make([]int, len(st.args))
	for _, change := range changes {
		for i, arg := range st.args {
			sizes[i] += len(arg.of(change).Text) + len(`NULL,`)
		}
	}
	arrays, delimiters := make([][]byte, len(st.args)), make([]byte, len(st.args))
	for i, arg := range st.args {
		arrays[i], delimiters[i] = append(make([]byte, 0, 1+sizes[i]), '{'), ','
		if c := b.columns[arg.place]; c.ArrayOID != 0 {
			delimiters[i] = c.Delimiter[0] // a semicolon for boxes
		}
	}
	for _, change := range changes {
		for i, arg := range st.args {
			if value := arg.of(change); value.Kind == unbottle.Present {
				arrays[i] = append(arrayEscapes.append(append(arrays[i], '"'), value.Text), '"', delimiters[i])
			} else {
				arrays[i] = append(append(arrays[i], "NULL"...), delimiters[i])
			}
		}
	}
	for _, array := range arrays {
		array[len(array)-1] = '}'
	}
	return arrays
}

// escapes gives, for each byte that needs a backslash, what follows it.
type escapes [256]byte

var (
	arrayEscapes = &escapes{'\\': '\\', '"': '"'}
	copyEscapes  = &escapes{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}
)

func (e *escapes) append(to []byte, text string) []byte {
	plain := 0
	for i := range len(text) {
		if escaped := e[text[i]]; escaped != 0 {
			to, plain = append(append(to, text[plain:i]...), '\\', escaped), i+1
		}
	}
	return append(to, text[plain:]...)
}
