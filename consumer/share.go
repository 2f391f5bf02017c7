package consumer

import (
	"encoding/binary"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// topicShare is what one topic's backfills need of a mark. Encoded, shares sort by
// topic, then with stream marks before chunk marks, and then in the order of the log.
type topicShare struct {
	topic  int
	runs   []wire.Run
	chunks []chunkRows
}

type chunkRows struct {
	backfill int
	rows     int64
}

const shareKeyBytes = 4 + 1 + 8

func (s *topicShare) appendTo(dst []byte, mark *wire.Mark) []byte {
	longs := func(values ...int64) {
		for _, value := range values {
			dst = binary.AppendVarint(dst, value)
		}
	}
	dst = append(binary.BigEndian.AppendUint32(dst, uint32(s.topic)), bit(mark.Kind == wire.KindChunk))
	dst = binary.BigEndian.AppendUint64(dst, uint64(mark.At))
	longs(mark.Epoch, int64(mark.From), int64(mark.To), int64(len(s.runs)))
	for _, run := range s.runs {
		longs(int64(run.Partition), run.First, run.Records, run.Bytes, int64(bit(run.Truncates)))
	}
	for _, chunk := range s.chunks {
		longs(int64(chunk.backfill), chunk.rows)
	}
	return dst
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// parseShare returns a mark that has only the share's runs and chunks.
func (b *backfilledRows) parseShare(encoded []byte) *wire.Mark {
	topic, r := b.topics[binary.BigEndian.Uint32(encoded)].Topic, wire.NewReader(encoded[shareKeyBytes:])
	mark := &wire.Mark{
		Kind: wire.KindStream, At: int64(binary.BigEndian.Uint64(encoded[5:])),
		Epoch: r.Long(), From: unbottle.LSN(r.Long()), To: unbottle.LSN(r.Long()),
	}
	if encoded[4] != 0 {
		mark.Kind = wire.KindChunk
	}
	for range r.Long() {
		run := wire.Run{Topic: topic, Partition: int32(r.Long()), First: r.Long(), Records: r.Long(), Bytes: r.Long(), Truncates: r.Long() != 0}
		run.Last = run.First + run.Records - 1
		mark.Runs = append(mark.Runs, run)
	}
	for len(r.Rest()) > 0 {
		mark.Chunks = append(mark.Chunks, wire.Chunk{Table: b.backfills[r.Long()].Table.TableName, Rows: r.Long()})
	}
	return mark
}
