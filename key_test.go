package unbottle_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
)

func changeOf(t *testing.T, made ct.Change) (change unbottle.Change) {
	for c, err := range new(ct.Source).Commit(made).Changes() {
		require.NoError(t, err)
		change = c
	}
	return change
}

func TestKeys(t *testing.T) {
	table := ct.Table("t", "id integer key", "v text", "region text key")
	row := ct.Row{"id": 7, "region": "eu"}
	for _, test := range []struct {
		change   ct.Change
		old, new string
	}{
		{ct.Insert(table, row), "7,eu", "7,eu"},
		{ct.Delete(table, row), "7,eu", "7,eu"},
		{ct.Update(table, row, ct.Row{"id": 8}), "7,eu", "8,eu"},
		{ct.Update(table, ct.Row{"id": 7, "region": ""}, ct.Row{"region": `a,"b`}), `7,""`, `7,"a,""b"`},
	} {
		change := changeOf(t, test.change)
		key, err := change.Key()
		require.NoError(t, err)
		old, err := change.OldKey()
		require.NoError(t, err)
		require.Equal(t, []string{test.old, test.new}, []string{old, key})
	}
	for _, change := range []ct.Change{ct.Truncate(table), ct.Insert(ct.Table("log", "v text"), ct.Row{"v": "x"})} {
		_, err := changeOf(t, change).Key()
		require.ErrorIs(t, err, unbottle.ErrNoKey)
	}
}
