package assemble_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
	"github.com/unbottle/unbottle/watermark"
)

func tableName(name string) unbottle.TableName {
	return unbottle.TableName{Schema: "public", Name: name}
}

// partition reads "a1" as partition 1 of table a, whose topic is also "a".
func partition(name string) watermark.Partition {
	return watermark.Partition{Topic: name[:1], Number: int32(name[1] - '0')}
}

// chain stands in for Kafka: it has marks, and the records that they name.
type chain struct {
	marks   []*wire.Mark
	records map[watermark.Partition][]runs.Record
	pending []wire.Run
}

func newChain(lsn unbottle.LSN) *chain {
	state := &wire.State{}
	for _, table := range []string{"a", "b"} {
		state.Tables = append(state.Tables, wire.LiveTable{Table: tableName(table), Topic: table})
	}
	return &chain{
		marks:   []*wire.Mark{{Kind: wire.KindOpen, From: lsn, To: lsn, State: state}},
		records: map[watermark.Partition][]runs.Record{},
	}
}

// commit writes a change to each of the partitions. One named like "-a1" is
// counted in the stamps but not written. The commit's time is its LSN in seconds.
func (c *chain) commit(lsn unbottle.LSN, names ...string) {
	var counts wire.Counts
	var entries []wire.TableCount
	for _, table := range []string{"a", "b"} {
		if n := strings.Count(strings.Join(names, " "), table); n > 0 {
			entries = append(entries, wire.TableCount{Table: tableName(table).String(), Records: int64(n)})
		}
	}
	counts = wire.AppendCounts(counts, entries...)
	for seq, name := range names {
		if name[0] == '-' {
			continue
		}
		p := partition(name)
		offset := int64(len(c.records[p]))
		c.records[p] = append(c.records[p], runs.Record{
			Partition: p, Offset: offset, Table: tableName(p.Topic).String(), Body: []byte(name), Size: 100,
			Stamp: wire.Stamp{XID: uint32(lsn), CommitLSN: lsn, CommitTime: int64(lsn) * 1e6, Seq: int64(seq), Total: int64(len(names)), Counts: counts},
		})
		i := slices.IndexFunc(c.pending, func(run wire.Run) bool { return run.Topic == p.Topic && run.Partition == p.Number })
		if i < 0 {
			i = len(c.pending)
			c.pending = append(c.pending, wire.Run{Topic: p.Topic, Partition: p.Number, First: offset})
		}
		c.pending[i].Last = offset
		c.pending[i].Records++
	}
}

// mark covers the commits since the last one.
func (c *chain) mark(to unbottle.LSN) *wire.Mark {
	last := c.marks[len(c.marks)-1]
	mark := &wire.Mark{Kind: wire.KindStream, At: last.At + 1, From: last.To, To: to, Time: time.Unix(int64(to), 0), Runs: c.pending}
	c.marks = append(c.marks, mark)
	c.pending = nil
	return mark
}

// read gives the assembler up to count records of a partition's next run.
func (c *chain) read(a *assemble.Assembler, p watermark.Partition, count int64) error {
	span, ok := a.Unread().Next(p)
	if !ok {
		return errors.New("nothing is unread there")
	}
	last := min(span.Last, span.First+count-1)
	for _, record := range c.records[p][span.First : last+1] {
		record.Mark = span.Mark
		if err := a.AddRecord(&record); err != nil {
			return err
		}
	}
	a.Advance(p, last)
	return nil
}

// deliverAll describes each delivery until the assembler needs something.
func deliverAll(t *testing.T, a *assemble.Assembler) (deliveries []string, need assemble.Action, err error) {
	for {
		ready, err := a.Next()
		if err != nil || ready.Action == assemble.AwaitMark || ready.Action == assemble.FetchRecords {
			return deliveries, ready.Action, err
		}
		text := "idle"
		if txn := ready.Transaction; txn != nil {
			text = fmt.Sprintf("commit %d:", txn.LSN())
			for record, err := range txn.Records() {
				require.NoError(t, err)
				text += " " + string(record.Body)
			}
			txn.Close()
		}
		if snapshot := ready.Snapshot; snapshot != nil {
			text = fmt.Sprintf("snapshot of %d records:", snapshot.Records)
			for _, table := range snapshot.Tables {
				text += " " + table.Table.Name
			}
		}
		text += fmt.Sprintf(" -> %d in mark %d", ready.After.Position.LSN(), ready.After.Mark.At)
		if len(ready.After.Stale) > 0 {
			text += fmt.Sprint(", stale ", ready.After.Stale)
		}
		deliveries = append(deliveries, text)
	}
}

func everything(t *testing.T) *subscription.Subscription {
	all, err := subscription.New(nil, nil, subscription.Shard{})
	require.NoError(t, err)
	return all
}

// However marks and records take turns, and wherever the stream resumes, the
// deliveries are those of the history as it was written.
func TestAnyInterleavingDeliversTheHistory(t *testing.T) {
	names := []string{"a0", "a1", "a2", "b0", "b1"}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		c, lsn := newChain(10), unbottle.LSN(10)
		var history []string
		resumes := []assemble.Start{{Mark: c.marks[0], LSN: lsn}} // one before each delivery
		for at := 1; at < 20; at++ {
			texts, afters := []string{"idle"}, []unbottle.LSN{0}
			for range random.IntN(4) {
				changes := make([]string, 1+random.IntN(5))
				for i := range changes {
					changes[i] = names[random.IntN(len(names))]
				}
				c.commit(lsn, changes...)
				texts = append(texts, fmt.Sprintf("commit %d: %s", lsn, strings.Join(changes, " ")))
				afters = append(afters, lsn+1)
				lsn += unbottle.LSN(1 + random.IntN(3))
			}
			mark := c.mark(lsn)
			afters[len(afters)-1] = lsn
			for i := min(1, len(texts)-1); i < len(texts); i++ {
				history = append(history, fmt.Sprintf("%s -> %d in mark %d", texts[i], afters[i], at))
				resumes = append(resumes, assemble.Start{Mark: mark, LSN: afters[i]})
			}
		}
		skip := random.IntN(len(history))
		start := resumes[skip]
		start.Resumed = true
		a := assemble.New(start, everything(t), reorder.Config{})
		var got []string
		for marks := c.marks[start.Mark.At+1:]; ; {
			if len(marks) > 0 && random.IntN(4) == 0 {
				a.AddMark(marks[0])
				marks = marks[1:]
			}
			p := partition(names[random.IntN(len(names))])
			if _, unread := a.Unread().Next(p); unread {
				require.NoError(t, c.read(a, p, 1+random.Int64N(3)), "seed %d", seed)
			}
			deliveries, need, err := deliverAll(t, a)
			require.NoError(t, err, "seed %d", seed)
			got = append(got, deliveries...)
			if len(marks) == 0 && need == assemble.AwaitMark {
				break
			}
		}
		require.Equal(t, history[skip:], got[1:], "seed %d", seed)
		require.Zero(t, a.Report().BufferedBytes, "seed %d", seed)
	}
}

func TestABacklogOfMarksIsTakenInBulkAndWithinABound(t *testing.T) {
	c := newChain(10)
	a := assemble.New(assemble.Start{Mark: c.marks[0]}, everything(t), reorder.Config{})
	taken := 1
	for ; a.WantsMarks(); taken++ {
		require.Less(t, taken, 100_000)
		a.AddMark(c.mark(10))
	}
	delivered := 0
	for ; !a.WantsMarks(); delivered++ {
		ready, err := a.Next()
		require.NoError(t, err)
		require.Equal(t, assemble.DeliverIdle, ready.Action)
	}
	require.InDelta(t, taken/2, delivered, 2)
}

func TestOnlyTheOldestMarkIsReadPastTheLookahead(t *testing.T) {
	c := newChain(10)
	c.commit(10, append(slices.Repeat([]string{"a0"}, 2000), "a1")...)
	oldest := c.mark(20)
	c.commit(20, "b0")
	later := c.mark(30)
	a := assemble.New(assemble.Start{Mark: oldest}, everything(t), reorder.Config{})
	a.AddMark(later)
	require.True(t, a.HasRoomFor(later))
	require.NoError(t, c.read(a, partition("a0"), 2000))
	require.False(t, a.HasRoomFor(later))
	require.True(t, a.HasRoomFor(oldest))
}

// These are faults that only a damaged record has.
func TestStampsThatDoNotAddUp(t *testing.T) {
	for want, damage := range map[string]func(records []runs.Record){
		"has a record whose stamp does not fit it": func(records []runs.Record) { records[1].Stamp.Total++ },
		"has 2 of 1 changes to public.a": func(records []runs.Record) {
			records[0].Stamp.Counts = wire.AppendCounts(nil, wire.TableCount{Table: "public.a", Records: 1})
		},
		"has change 0 twice": func(records []runs.Record) { records[1].Stamp.Seq = 0 },
	} {
		for _, shard := range []subscription.Shard{{}, {Count: 2}} {
			c := newChain(10)
			c.commit(10, "a0", "a0")
			damage(c.records[partition("a0")])
			subscribed, err := subscription.New(nil, nil, shard)
			require.NoError(t, err)
			a := assemble.New(assemble.Start{Mark: c.mark(20)}, subscribed, reorder.Config{})
			readErr := c.read(a, partition("a0"), 2)
			deliveries, _, err := deliverAll(t, a)
			var count *reorder.CountError
			require.ErrorAs(t, cmp.Or(readErr, err), &count)
			require.Equal(t, want, count.Reason)
			require.Empty(t, deliveries)
		}
	}
}

func TestASubscribedTableMustTurnUp(t *testing.T) {
	c := newChain(10)
	c.commit(10, "a0", "-b0")
	subscribed, err := subscription.New([]string{"a", "b"}, nil, subscription.Shard{})
	require.NoError(t, err)
	subscribed.Learn(c.marks[0].State)
	a := assemble.New(assemble.Start{Mark: c.mark(20)}, subscribed, reorder.Config{})
	require.NoError(t, c.read(a, partition("a0"), 1))
	_, err = a.Next()
	require.ErrorContains(t, err, "has 0 of 1 changes to public.b")
}
