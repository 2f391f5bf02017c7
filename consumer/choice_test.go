package consumer_test

import (
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/position"
)

func TestPatternsTakeInTablesThatAppearLater(t *testing.T) {
	l := newLog(t)
	matching := l.read(consumer.Config{Tables: []string{"a*"}, Exclude: []string{"?z"}, Start: consumer.FromNow()})
	rest := l.read(consumer.Config{Exclude: []string{"a*"}, Start: consumer.FromNow()})
	l.commit(ins("a", 2), ins("b", 3), ins("ab", 4), ins("az", 5), ins("c", 6)).mark()
	saved := matching.expect("100 +a2 +ab4").Position
	rest.expect("100 +b3 +c6")
	_ = l.read(consumer.Config{Tables: []string{"a*"}, Start: consumer.FromPosition(saved)}).fails("other tables")
}

func TestNamesKeepTheirDigestsAndTheirMeaning(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a*", 2), ins("a", 3), ins("b", 4)).mark()
	txn := l.read(consumer.Config{Tables: []string{"b", `"a*"`, "B"}, Exclude: []string{"tmp_*"}}).expect("100 replaces:b !b", "100 +a*2 +b4")
	require.Equal(t, crc32.ChecksumIEEE([]byte("public.\"a*\"\npublic.b")), position.Reveal(position.Opaque(txn.Position)).Subscription)
}

func TestRefusedCombinations(t *testing.T) {
	l := newLog(t)
	for want, config := range map[string]consumer.Config{
		"would get no rows": {Shard: consumer.Shard{Index: int(l.partitions), Count: int(l.partitions) + 1}},
		"leaves out all":    {Tables: []string{"a"}, Exclude: []string{"*"}},
		"not subscribed to": {RequireOldRows: []string{"a"}, Exclude: []string{"a"}},
		"which merges":      {OnStale: consumer.StaleWait, SchemaChanges: true},
		"Config.OnStale is": {OnStale: "later"},
	} {
		_, err := consumer.Open(bounded(t), l.config(config))
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, l.consumer(consumer.Config{}).RequestSnapshot(bounded(t), "c*"), "does not publish")
}
