package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMarkGetsVersion1OnlyIfItMay(t *testing.T) {
	for _, c := range []struct {
		mark         *Mark
		before, want int
	}{
		{chain()[2], 0, 1},
		{chain()[2], 1, 1},
		{chain()[2], 2, Version},
		{backfillMarks()["chunk"], 1, Version},
	} {
		c.mark.Version = c.before
		got, err := reread(t, c.mark)
		require.NoError(t, err)
		require.Equal(t, c.want, got.Version)
	}
	_, _, err := (&Mark{Kind: "unlisted"}).Encode()
	require.ErrorContains(t, err, "unlisted")
}

func TestNewerMarksAreNotDamage(t *testing.T) {
	for _, value := range []string{
		`{"version":5,"at":5,"kind":"stream"}`,
		`{"runs":"changed","from":7,"version":5,"at":5}`,
		`{"to":"changed","version":5,"at":5}`,
		`{"version":1,"at":5,"kind":"later"}`,
		`{"version":1,"at":5,"runs":"changed","kind":"later"}`,
	} {
		_, err := ParseMark(nil, []byte(value), 5)
		require.ErrorIs(t, err, ErrNewerFormat, value)
		require.NotErrorIs(t, err, ErrMalformed, value)
	}
}

func TestAddedFieldsAreReadButNotCarriedOn(t *testing.T) {
	snapshot, stream := chain()[1], chain()[2]
	for _, c := range []struct {
		mark    *Mark
		after   string
		carried bool
	}{
		{stream, `{`, true},
		{stream, `"last":{`, true},
		{stream, `"stale":[{`, true},
		{stream, `"runs":[{`, false},
		{snapshot, `"snapshot":{`, false},
		{snapshot, `"state":{`, true},
		{snapshot, `"source":{`, true},
		{snapshot, `"storage":{`, true},
		{snapshot, `"16390":{`, true},
	} {
		stored := string(encoded(t, c.mark))
		require.Contains(t, stored, c.after)
		added := []byte(strings.Replace(stored, c.after, c.after+`"added":true,`, 1))
		parsed, err := ParseMark(nil, added, c.mark.At)
		require.NoError(t, err, c.after)
		require.Equal(t, stored, string(encoded(t, parsed)), c.after)
		if !c.carried {
			require.NoError(t, CheckCarriable(added), c.after)
			continue
		}
		require.ErrorIs(t, CheckCarriable(added), ErrNewerFormat, c.after)
		require.ErrorContains(t, CheckCarriable(added), `"added"`, c.after)
	}
}
