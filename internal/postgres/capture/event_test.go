package capture

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

func TestEachRow(t *testing.T) {
	var got []string
	visit := func(cells []pgtext.Cell) error {
		line := ""
		for _, cell := range cells {
			if cell.Kind == unbottle.Null {
				line += "NULL "
			} else {
				line += fmt.Sprintf("<%s> ", cell.Text)
			}
		}
		got = append(got, line)
		return nil
	}
	require.NoError(t, EachRow([]byte(`(1,,"")("a,""b"")","\\x","""""")`), visit))
	require.NoError(t, EachRow([]byte(`()`), visit))
	assert.Equal(t, []string{"<1> NULL <> ", `<a,"b")> <\x> <""> `, "NULL "}, got)
	for _, broken := range []string{`(1`, `("a)`, `1)`} {
		assert.Error(t, EachRow([]byte(broken), visit), broken)
	}
}

func TestALaterReleasesEventIsRefused(t *testing.T) {
	_, err := ParseRow([]pgtext.Cell{{}, {Kind: unbottle.Null}, {Kind: unbottle.Present, Text: []byte(`{"version": 2, "tag": 7}`)}})
	assert.ErrorIs(t, err, pgstored.ErrNewerFormat)
}
