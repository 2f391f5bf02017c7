package kafkaio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/testenv"
)

func sampleRecords() []*kgo.Record {
	return []*kgo.Record{
		{Topic: "t", Value: []byte("skipped")},
		{Topic: "t", Key: []byte("k"), Value: bytes.Repeat([]byte("v"), 5000), Timestamp: time.UnixMilli(1e12)},
		{Topic: "t", Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}, Timestamp: time.UnixMilli(2e12)},
	}
}

// storedBatch has franz-go write the sample as one batch, and fetches it from offset 1.
func storedBatch(t testing.TB, codec kgo.CompressionCodec) Batch {
	t.Helper()
	c, err := Dial(t.Context(), testenv.FakeKafka(t).ListenAddrs(), nil, kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	_, err = c.EnsureTopic(t.Context(), "t", TopicSpec{Partitions: 1, MaxBatchBytes: 1 << 20})
	for _, record := range sampleRecords() {
		c.Produce(t.Context(), record, nil)
	}
	err = errors.Join(err, c.Flush(t.Context()))
	answers, fetchErr := c.Fetch(t.Context(), []Want{{Partition{Topic: "t"}, 1, 1 << 20}}, time.Second)
	if err = errors.Join(err, fetchErr); err != nil {
		t.Fatal(err)
	}
	for batch := range answers[0].Batches() {
		return batch
	}
	t.Fatal("no batch")
	return Batch{}
}

// A consumer ranges once for each mark, so starting over would take quadratic time.
func TestRangingAgainSkipsTheBatchesThatWerePassed(t *testing.T) {
	raw := storedBatch(t, kgo.NoCompression()).raw
	answer := Fetched{batches: bytes.Repeat(raw, 3)}
	seen := 0
	for range answer.Batches() {
		if seen++; seen == 2 {
			break
		}
	}
	if left := len(slices.Collect(answer.Batches())); left != 2 {
		t.Errorf("%d batches are left, not the second and the third", left)
	}
}

func TestBatchesOfEveryCodec(t *testing.T) {
	for _, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.SnappyCompression(), kgo.GzipCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		batch := storedBatch(t, codec)
		records, err := batch.AppendRecords(nil)
		if err != nil || len(records) != 2 || batch.First != 1 || batch.Last != 2 {
			t.Fatalf("%v: %d records from %d to %d: %v", codec, len(records), batch.First, batch.Last, err)
		}
		for i, want := range sampleRecords()[1:] {
			if got := records[i]; got.Offset != int64(i+1) || !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) ||
				(got.Value == nil) != (want.Value == nil) || !got.Time().Equal(want.Timestamp) {
				t.Errorf("%v: record %d is %+v", codec, i+1, got)
			}
		}
		batch.raw[len(batch.raw)-1]++
		_, err = batch.AppendRecords(nil)
		if loss, ok := errors.AsType[*unbottle.DataLossError](err); !ok || loss.Offset != 1 {
			t.Errorf("%v: a damaged batch gives %v", codec, err)
		}
	}
}

func FuzzBatch(f *testing.F) {
	f.Add(storedBatch(f, kgo.NoCompression()).raw)
	f.Fuzz(func(t *testing.T, data []byte) {
		for batch := range (&Fetched{batches: bytes.Clone(data)}).Batches() {
			batch.raw[22] &^= 0x07 // uncompressed, and with a checksum that lets the parser see it
			binary.BigEndian.PutUint32(batch.raw[17:], crc32.Checksum(batch.raw[21:], castagnoli))
			if records, _ := batch.AppendRecords(nil); len(records) > len(data) {
				t.Fatalf("%d bytes made %d records", len(data), len(records))
			}
		}
	})
}
