package shape

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCompare(t *testing.T) {
	source := map[string]string{"column a": "numeric(10,2)", "default a": "(1)::numeric", "default b": "1", "index i": "x", "column c": "text"}
	target := map[string]string{"column a": "numeric(10,3)", "default a": "1", "default b": "2", "index extra": "x", "column c": "text", "constraint k": "CHECK (true)"}
	const (
		column   = "its column a is numeric(10,2) in the source and numeric(10,3) in the target only the target has its constraint k (CHECK (true)) "
		lastPart = "the target lacks its index i (x)"
	)
	assert.Equal(t, "["+column+"its default b is 1 in the source and 2 in the target "+lastPart+"]", fmt.Sprint(Compare(source, target, true)))
	assert.Equal(t, "["+column+lastPart+"]", fmt.Sprint(Compare(source, target, false)))
}
