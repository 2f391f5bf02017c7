package unbottle_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

func TestKinds(t *testing.T) {
	tables, names, ddl := make([]*unbottle.Table, 1), make([]unbottle.TableName, 1), make([]unbottle.SchemaChange, 1)
	for want, txns := range map[string][]unbottle.Transaction{
		"commit":   {{XID: 7}, {XID: 7, Removes: names, SchemaChanges: ddl}},
		"snapshot": {{Replaces: tables}, {Replaces: tables, Removes: names}, {SchemaChanges: ddl}},
		"removal":  {{Removes: names}},
		"idle":     {{Idle: true, Altered: tables}},
		"merged":   {{Merged: true, Replaces: tables}},
	} {
		for _, txn := range txns {
			require.Equal(t, want, txn.Kind().String(), "%+v", txn)
		}
	}
}
