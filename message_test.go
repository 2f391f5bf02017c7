package unbottle_test

import (
	"errors"
	"fmt"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
)

func TestEventsPutsMessagesInTheirPlaces(t *testing.T) {
	change, message := consumertest.Truncate(&unbottle.Table{}), consumertest.Message("a", nil)
	txn := new(consumertest.Source).Commit(message, change, message, change, message)
	txn.SchemaChanges = []unbottle.SchemaChange{{Seq: 2}, {Seq: 5}}
	first := func(n int) (kinds string) {
		for event, err := range txn.Events() {
			if err != nil {
				kinds += "!"
			} else {
				kinds += fmt.Sprintf("%T", event)[len("unbottle."):][:1]
			}
			if len(kinds) == n {
				break
			}
		}
		return kinds
	}
	const all = "MCSMCMS"
	for n := range len(all) {
		require.Equal(t, all[:n+1], first(n+1))
	}

	txn.Messages = func() iter.Seq2[unbottle.Message, error] {
		return func(yield func(unbottle.Message, error) bool) {
			_ = yield(unbottle.Message{}, nil) && yield(unbottle.Message{}, errors.New("lost"))
		}
	}
	require.Equal(t, "M!", first(-1))
}
