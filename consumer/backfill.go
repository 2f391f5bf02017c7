package consumer

import (
	"context"
	"math"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/fold"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/extsort"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/watermark"
)

// minFoldBytes keeps a small budget from making a large table's sort crawl.
const minFoldBytes = 4 << 20

// backfilledRows reads the rows of the backfills that a snapshot mark ends. It scans
// the marks once, and sorts their runs so that each topic has its changes and then
// its chunks. One topic after another is then read and folded.
type backfilledRows struct {
	config   *Config
	reader   *fetch.Reader
	mark     *wire.Mark
	emit     func(unbottle.Change) bool
	progress *snapshotProgress

	backfills []fetch.Backfill
	places    []topicTable
	topics    []*backfilledTopic
	numbers   map[string]int // of topics
	// lanes counts the partitions of all the mark's topics, subscribed or not.
	lanes int64
}

// topicTable is a backfill's place among its topic's tables.
type topicTable struct {
	topic *backfilledTopic
	table int
}

type backfilledTopic struct {
	fold.Config
	firstLane, partitions int64
}

func (b *backfilledRows) each(ctx context.Context, copied []wire.CopiedTable, tables []*unbottle.Table) error {
	b.numbers = map[string]int{}
	oldest := b.mark.At
	for i, table := range copied {
		if table.BegunAt != nil {
			b.addBackfill(fetch.Backfill{Table: tables[i], Topic: table.Topic, After: *table.BegunAt})
			oldest = min(oldest, *table.BegunAt)
		}
	}
	if len(b.backfills) == 0 {
		return nil
	}
	b.assignLanes()
	shares := extsort.New(b.memory()/4, b.config.SpillDir)
	defer shares.Close()
	if err := b.scanMarks(ctx, oldest, shares); err != nil {
		return err
	}
	total := b.progress.inMark
	for _, topic := range b.topics {
		total += topic.Reads
	}
	b.progress.total.Store(total)
	return b.foldTopics(ctx, shares)
}

func (b *backfilledRows) memory() int64 { return max(minFoldBytes, b.config.MemoryBytes) }

func (b *backfilledRows) addBackfill(backfill fetch.Backfill) {
	number, ok := b.numbers[backfill.Topic]
	if !ok {
		number = len(b.topics)
		b.numbers[backfill.Topic] = number
		topic := &backfilledTopic{Config: fold.Config{Topic: backfill.Topic, MemoryBytes: b.memory(), SpillDir: b.config.SpillDir}}
		topic.Emit = func(table int, row unbottle.Row, place fold.Place) error { return b.emitRow(topic, table, row, place) }
		b.topics = append(b.topics, topic)
	}
	topic := b.topics[number]
	b.backfills = append(b.backfills, backfill)
	b.places = append(b.places, topicTable{topic, len(topic.Tables)})
	topic.Tables = append(topic.Tables, backfill.Table)
}

// assignLanes numbers the partitions, in the same way for every subscription.
func (b *backfilledRows) assignLanes() {
	partitions := map[string]int64{}
	for _, live := range b.mark.State.Tables {
		partitions[live.Topic] = max(partitions[live.Topic], int64(live.Partitions))
	}
	for _, table := range b.mark.Snapshot.Tables {
		count, first := partitions[table.Topic]
		if number, ok := b.numbers[table.Topic]; ok && first {
			b.topics[number].firstLane, b.topics[number].partitions = b.lanes, count
		}
		b.lanes += count
		delete(partitions, table.Topic)
	}
}

// emitRow makes a Seq from the place of one of the row's records.
func (b *backfilledRows) emitRow(topic *backfilledTopic, table int, row unbottle.Row, place fold.Place) error {
	if int64(place.Partition) >= topic.partitions || place.Offset >= math.MaxInt64/b.lanes {
		return runs.Loss(watermark.Partition{Topic: topic.Topic, Number: place.Partition}, place.Offset,
			"the record lies outside the %d partitions that the snapshot's state gives its topic", topic.partitions)
	}
	seq := place.Offset*b.lanes + topic.firstLane + int64(place.Partition)
	if !b.emit(unbottle.Change{Table: topic.Tables[table], Op: unbottle.Insert, After: row, Seq: seq}) {
		return errBreak
	}
	return nil
}

// scanMarks puts each topic's share of each mark into the sorter.
func (b *backfilledRows) scanMarks(ctx context.Context, after int64, sorter *extsort.Sorter) error {
	wanted := b.reader.Backfills(b.backfills)
	var scratch []byte
	return b.reader.EachMark(ctx, after, b.mark.At, func(mark *wire.Mark) error {
		if mark = wanted.Share(mark); mark == nil {
			return nil
		}
		shares := map[int]*topicShare{}
		shareOf := func(topic string) *topicShare {
			number := b.numbers[topic]
			if shares[number] == nil {
				shares[number] = &topicShare{topic: number}
			}
			return shares[number]
		}
		for _, chunk := range mark.Chunks {
			i := wanted.Index(chunk.Table)
			if chunk.Empties {
				b.backfills[i].After = mark.At - 1
			}
			share := shareOf(b.backfills[i].Topic)
			share.chunks = append(share.chunks, chunkRows{i, chunk.Rows})
		}
		for _, run := range mark.Runs {
			share := shareOf(run.Topic)
			share.runs = append(share.runs, run)
			if mark.Kind == wire.KindStream {
				b.topics[share.topic].Changes += run.Records
			} else {
				b.topics[share.topic].Reads += run.Records
			}
		}
		for _, share := range shares {
			scratch = share.appendTo(scratch[:0], mark)
			if err := sorter.Add(scratch); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *backfilledRows) foldTopics(ctx context.Context, shares *extsort.Sorter) error {
	var topic *backfilledTopic
	current := fold.New(fold.Config{})
	defer func() { current.Close() }()
	wanted := b.reader.Backfills(b.backfills) // without what a later chunk empties
	wanted.OnChunk = func(records int64) { b.progress.read.Add(records) }
	err := wanted.EachStep(ctx, func(take func(*wire.Mark) error) error {
		return shares.Each(func(encoded []byte) error { return take(b.parseShare(encoded)) })
	}, func(step *fold.Step) error {
		place := b.places[step.Table]
		if place.topic != topic {
			if err := current.Finish(); err != nil {
				return err
			}
			topic, current = place.topic, fold.New(place.topic.Config)
		}
		step.Table = place.table
		return current.Add(step)
	})
	if err != nil {
		return err
	}
	return current.Finish()
}
