package mirror

import (
	"github.com/unbottle/unbottle"
)

// arrays returns a bulk statement's parameters: an array literal for each.
func (b *Binding) arrays(st *statement, changes []*unbottle.Change) [][]byte {
	arrays := make([][]byte, len(st.args))
	for i, arg := range st.args {
		delimiter := ","
		if c := b.columns[arg.place]; c.ArrayOID != 0 {
			delimiter = c.Delimiter // a semicolon for boxes
		}
		size := 2
		for _, change := range changes {
			size += len(arg.of(change).Text) + len(`NULL,`)
		}
		array := append(make([]byte, 0, size), '{')
		for n, change := range changes {
			if n > 0 {
				array = append(array, delimiter...)
			}
			if value := arg.of(change); value.Kind == unbottle.Present {
				array = append(arrayEscapes.append(append(array, '"'), value.Text), '"')
			} else {
				array = append(array, "NULL"...)
			}
		}
		arrays[i] = append(array, '}')
	}
	return arrays
}

// copyData returns the new rows in COPY's text format.
func (b *Binding) copyData(changes []*unbottle.Change) []byte {
	size := 0
	for _, change := range changes {
		for _, value := range change.After.Values() {
			size += len(value.Text) + len(`\N,`)
		}
	}
	data := make([]byte, 0, size)
	for _, change := range changes {
		values := change.After.Values()
		for _, place := range b.written {
			if values[place].Kind == unbottle.Present {
				data = append(copyEscapes.append(data, values[place].Text), '\t')
			} else {
				data = append(data, "\\N\t"...)
			}
		}
		data[len(data)-1] = '\n'
	}
	return data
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
