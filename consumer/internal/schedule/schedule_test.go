package schedule

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
)

func share(a, b []Key) bool {
	return slices.ContainsFunc(a, func(key Key) bool { return slices.Contains(b, key) })
}

// The twin looks at all earlier jobs each time.
func TestQueueAgreesWithANaiveTwin(t *testing.T) {
	for seed := range uint64(200) {
		var (
			q                 Queue[int]
			keys              [][]Key
			running           []*Job[int]
			started, finished [400]bool
			passed            int
		)
		random, failed := rand.New(rand.NewPCG(seed, 0)), len(started)
		oldestReady := func() int {
			for i := range min(len(keys), failed) {
				ready := !started[i]
				for j := 0; j < i && ready; j++ {
					ready = finished[j] || !share(keys[i], keys[j])
				}
				if ready {
					return i
				}
			}
			return -1
		}
		for range len(started) {
			switch step := random.IntN(3); {
			case step == 0:
				keys = append(keys, []Key{Key(random.IntN(12)), Key(random.IntN(12))}[:random.IntN(3)])
				q.Add(len(keys)-1, keys[len(keys)-1], 1)
			case step == 1:
				want, got := oldestReady(), -1
				if job := q.Start(); job != nil {
					got, started[job.Value], running = job.Value, true, append(running, job)
				}
				require.Equal(t, want, got, "seed %d", seed)
			case len(running) > 0:
				i := random.IntN(len(running))
				job := running[i]
				running = slices.Delete(running, i, i+1)
				if random.IntN(100) == 0 {
					require.Equal(t, job.Value < failed, q.Fail(job), "seed %d", seed)
					failed = min(failed, job.Value)
				} else {
					q.Finish(job)
					finished[job.Value] = true
				}
			}
			for job := q.Pass(); job != nil; job, passed = q.Pass(), passed+1 {
				require.Equal(t, passed, job.Value, "seed %d", seed)
			}
			require.Equal(t, slices.Index(finished[:], false), passed, "seed %d", seed)
			require.Equal(t, passed == len(keys), q.Bytes() == 0 && len(q.newest) == 0, "seed %d", seed)
		}
	}
}

func TestConflicts(t *testing.T) {
	var (
		orders  = ct.Table("orders", "id key", "v")
		rekeyed = ct.Table("orders", "id", "v key")
		items   = ct.Table("items", "id key", "v")
		keyless = ct.Table("log", "id")
		source  ct.Source
	)
	add := func(table *unbottle.Table, id int) *unbottle.Transaction {
		return source.Commit(ct.Insert(table, ct.Row{"id": id}))
	}
	item := func(id int, order string) *unbottle.Transaction {
		return source.Commit(ct.Insert(items, ct.Row{"id": id, "v": order}))
	}
	message := func(prefix, key string) *unbottle.Transaction { return source.Commit(ct.Message(prefix, []byte(key))) }
	with := func(txn unbottle.Transaction) *unbottle.Transaction { return source.Add(txn) }
	move := source.Commit(ct.Update(orders, ct.Row{"id": 1}, ct.Row{"id": 2}))
	largeKey := source.Commit(ct.Update(orders, ct.Row{"id": 1}, ct.Row{"v": "x"}))
	stale := unbottle.Transaction{Stale: []unbottle.TableName{items.TableName}}
	sequences := unbottle.Transaction{Sequences: []unbottle.Sequence{{}}}

	for name, c := range map[string]struct {
		first, second *unbottle.Transaction
		want          string
	}{
		"other row":       {add(orders, 1), add(orders, 2), "at once"},
		"other table":     {add(orders, 1), add(items, 1), "at once"},
		"same row":        {add(orders, 1), source.Commit(ct.Delete(orders, ct.Row{"id": 1})), "in order"},
		"old key":         {move, add(orders, 1), "in order"},
		"new key":         {add(orders, 2), move, "in order"},
		"absent key":      {add(orders, 1), largeKey, "in order"},
		"no key":          {add(keyless, 1), add(keyless, 2), "in order"},
		"same user key":   {item(1, "a"), item(2, "a"), "in order"},
		"other user key":  {item(1, "a"), item(2, "b"), "at once"},
		"no user key":     {item(1, "a"), item(2, "bad"), "fails"},
		"same shape":      {add(orders, 1), add(ct.Table("orders", "id key", "v"), 2), "at once"},
		"other shape":     {add(orders, 1), source.Commit(ct.Insert(rekeyed, ct.Row{"id": 1, "v": 5})), "alone"},
		"truncation":      {add(orders, 1), source.Commit(ct.Truncate(items)), "alone"},
		"removal":         {add(orders, 1), with(unbottle.Transaction{Removes: stale.Stale}), "alone"},
		"schema change":   {add(orders, 1), with(unbottle.Transaction{SchemaChanges: []unbottle.SchemaChange{{}}}), "alone"},
		"altered":         {add(orders, 1), with(unbottle.Transaction{Altered: []*unbottle.Table{items}}), "alone"},
		"newly stale":     {add(orders, 1), with(stale), "alone"},
		"still stale":     {with(stale), with(stale), "at once"},
		"same prefix":     {message("p", ""), message("p", ""), "in order"},
		"other prefix":    {message("p", ""), message("q", ""), "at once"},
		"keyed messages":  {message("p", "a"), message("p", "b"), "at once"},
		"message and row": {message("p", "a"), item(1, "a"), "in order"},
		"sequence values": {with(sequences), with(sequences), "in order"},
	} {
		conflicts := Conflicts{UserKeys: func(event unbottle.Event) ([]string, error) {
			if message, ok := event.(unbottle.Message); ok {
				return strings.Fields(string(message.Content)), nil
			}
			switch change, _ := event.(unbottle.Change); {
			case change.Table != items:
				return nil, nil
			case change.After.Value("v").Text == "bad":
				return nil, errors.New("bad")
			default:
				return []string{change.After.Value("v").Text}, nil
			}
		}}
		conflicts.Barrier(c.first)
		first, _, err := conflicts.Keys(c.first)
		require.NoError(t, err)
		barrier, got := conflicts.Barrier(c.second), "at once"
		switch second, alone, err := conflicts.Keys(c.second); {
		case err != nil:
			got = "fails"
		case barrier || alone:
			got = "alone"
		case share(first, second):
			got = "in order"
		}
		require.Equal(t, c.want, got, name)
	}
}
