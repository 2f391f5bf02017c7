package batch

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// Draft is a mark in the making. The zero Draft is empty.
type Draft struct {
	// Transactions counts those that have records.
	Transactions int64

	end    Boundary
	runs   []wire.Run
	newest map[partition]int // each partition's last run
}

type partition struct {
	topic  string
	number int32
}

// Add takes a part whose records have got their offsets.
func (d *Draft) Add(p *Part) {
	for i := range p.Records {
		_, truncates := slices.BinarySearch(p.Truncates, i)
		_, synthetic := slices.BinarySearch(p.Synthetic, i)
		d.addRecord(&p.Records[i], truncates, synthetic)
	}
	state := cmp.Or(p.End.State, d.end.State)
	altered := append(d.end.Altered, p.End.Altered...)
	chunks := addChunks(d.end.Chunks, p.End.Chunks)
	sequences := append(d.end.Sequences, p.End.Sequences...)
	d.end = p.End
	d.end.Sequences = sequences
	d.end.Chunks = chunks
	d.end.State = state
	d.end.Altered = altered
	if p.IsCommit() {
		d.Transactions++
	}
}

// addChunks keeps to one chunk for a table.
func addChunks(chunks, more []wire.Chunk) []wire.Chunk {
	for _, chunk := range more {
		if i := slices.IndexFunc(chunks, func(c wire.Chunk) bool { return c.Table == chunk.Table }); i >= 0 {
			chunks[i].Rows += chunk.Rows
			chunks[i].Progress = chunk.Progress
		} else {
			chunks = append(chunks, chunk)
		}
	}
	return chunks
}

// End returns the boundary of the last part.
func (d *Draft) End() Boundary { return d.end }

// addRecord extends the partition's run, unless another writer has come between or
// the record is of the other sort.
func (d *Draft) addRecord(record *kgo.Record, truncates, synthetic bool) {
	at := partition{record.Topic, record.Partition}
	i, found := d.newest[at]
	if !found || d.runs[i].Last+1 != record.Offset || d.runs[i].Synthetic != synthetic {
		if d.newest == nil {
			d.newest = map[partition]int{}
		}
		i = len(d.runs)
		d.newest[at] = i
		d.runs = append(d.runs, wire.Run{Topic: record.Topic, Partition: record.Partition, First: record.Offset, Synthetic: synthetic})
	}
	run := &d.runs[i]
	run.Last = record.Offset
	run.Records++
	run.Bytes += int64(len(record.Key) + len(record.Value))
	run.Truncates = run.Truncates || truncates
}

// Mark returns the mark for all that was added, or nil while a transaction is
// unfinished.
func (d *Draft) Mark() *wire.Mark {
	if d.end.Kind == "" {
		return nil
	}
	return &wire.Mark{
		Kind: d.end.Kind, To: d.end.To, Last: d.end.Last, Runs: d.runs, Chunks: d.end.Chunks, Seeding: d.end.Seeding, Joining: d.end.Joining,
		Stale: d.end.Stale, Incomplete: d.end.Incomplete, Altered: d.end.Altered, State: d.end.State, Snapshot: d.end.Snapshot,
		Migration: d.end.Migration, Sequences: d.end.Sequences,
	}
}
