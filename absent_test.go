package unbottle_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

func TestTextSaysWhyThereIsNone(t *testing.T) {
	text, err := article.Text("author_name")
	require.NoError(t, err)
	require.Equal(t, "Ada", text)
	for column, want := range map[string]error{"note": unbottle.ErrNull, "body": unbottle.ErrNotSent, "bdoy": unbottle.ErrNoColumn} {
		_, err := article.Text(column)
		for _, cause := range []error{unbottle.ErrNull, unbottle.ErrNotSent, unbottle.ErrNoColumn} {
			require.Equal(t, errors.Is(want, cause), errors.Is(err, cause), "%s: %v", column, err)
		}
		require.Equal(t, column != "note", errors.Is(err, unbottle.ErrAbsent))
	}
	_, err = unbottle.Row{}.Text("id")
	require.ErrorIs(t, err, unbottle.ErrAbsent)
	require.NotErrorIs(t, err, unbottle.ErrNotSent)
}

func TestKeepDoesNotHideARename(t *testing.T) {
	require.ErrorIs(t, article.ScanStruct(&struct {
		Notes string `db:"notes,keep"`
	}{}), unbottle.ErrNoColumn)
	require.NoError(t, article.ScanStruct(&struct {
		Notes string `db:"notes,optional"`
	}{}))
}
