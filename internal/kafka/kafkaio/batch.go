package kafkaio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

var (
	decompressor = kgo.DefaultDecompressor()
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is a batch of records, still compressed.
type Batch struct {
	// First and Last are its offsets. First is no lower than the wanted one.
	First, Last int64
	partition   Partition
	raw         []byte
}

// Batches yields the answer's whole batches, so that a caller decompresses only
// those that it needs and has room for. Ranging again starts with the batch at
// which the last loop was left.
func (f *Fetched) Batches() iter.Seq[Batch] {
	const lengthAt, lengthEnd, lastDeltaAt, headerBytes = 8, 12, 23, 61
	return func(yield func(Batch) bool) {
		for len(f.batches) >= headerBytes {
			rest := f.batches
			size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
			if size < headerBytes || size > len(rest) {
				return // brokers cut the last batch at the size limit
			}
			first := int64(binary.BigEndian.Uint64(rest))
			last := first + int64(binary.BigEndian.Uint32(rest[lastDeltaAt:]))
			if last >= f.Offset && !yield(Batch{max(first, f.Offset), last, f.Partition, rest[:size]}) {
				return
			}
			f.batches = rest[size:]
		}
	}
}

// Record is a third the size of a kgo.Record, which counts when millions pass.
type Record struct {
	Offset     int64
	Key, Value []byte
	millis     int64
}

// Time returns the record's timestamp.
func (r *Record) Time() time.Time { return time.UnixMilli(r.millis) }

// Size is the bytes that the batch takes as it is.
func (b Batch) Size() int { return len(b.raw) }

// AppendRecords decompresses the batch into memory of its own, which the keys and
// values share, and appends its records with their offsets and timestamps.
// Compaction can leave offsets between First and Last without a record.
//
// kgo.ProcessFetchPartition does the same, but allocating its records took a third
// of a consumer's time; here the caller reuses them.
func (b Batch) AppendRecords(records []Record) ([]Record, error) {
	const logAppendTime, control = 0x08, 0x20
	header, data, err := b.open()
	r := wire.NewReader(data) // Kafka's varints are Avro's
	for left := header.NumRecords; err == nil && left > 0 && header.Attributes&control == 0; left-- {
		fields := wire.NewReader(r.Bytes())
		fields.Fixed(1) // attributes
		millis, offset := header.FirstTimestamp+fields.Long(), header.FirstOffset+fields.Long()
		key, value := nullableBytes(&fields), nullableBytes(&fields)
		if header.Attributes&logAppendTime != 0 {
			millis = header.MaxTimestamp
		}
		if err = fields.Err(); offset >= b.First {
			records = append(records, Record{offset, key, value, millis})
		}
	}
	if err != nil {
		return nil, retry.Permanent(b.partition.Loss(b.First, "the batch is damaged (%v)", err))
	}
	return records, nil
}

func (b Batch) open() (header kmsg.RecordBatch, data []byte, err error) {
	const checksumEnd, codecMask = 21, 0x07
	if err := header.ReadFrom(b.raw); err != nil {
		return header, nil, err
	}
	if header.Magic != 2 || crc32.Checksum(b.raw[checksumEnd:], castagnoli) != uint32(header.CRC) {
		return header, nil, errors.New("its checksum is wrong")
	}
	codec := kgo.CompressionCodecType(header.Attributes & codecMask)
	if codec == kgo.CodecNone {
		return header, bytes.Clone(header.Records), nil // or keeping one record would pin the whole answer
	}
	data, err = decompressor.Decompress(header.Records, codec)
	return header, data, err
}

func nullableBytes(r *wire.Reader) []byte {
	if length := r.Long(); length != -1 {
		return r.Fixed(length)
	}
	return nil
}
