package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/hamba/avro/v2"
)

const (
	singleObjectHex = "c301" + "efcdab8967452301"
	confluentHex    = "00" + "01020304"
	stampHex        = "0e" + "80a0d9e61d" + "90e1a6b7d605" + "8280f28183898506" + "02" + "06" +
		"04" + "107075626c69632e61" + "02" + "107075626c69632e62" + "04" + "00"
)

func goldenStamp() Stamp {
	return Stamp{
		Epoch: 7, XID: 4_000_000_000, CommitLSN: 0x16_B374D848, CommitTime: 1_700_000_000_000_001, Seq: 1, Total: 3,
		Counts: AppendCounts(nil, TableCount{"public.a", 1}, TableCount{"public.b", 2}),
	}
}

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestGoldenRecords(t *testing.T) {
	stamp := goldenStamp()
	for prefixHex, prefix := range map[string][]byte{
		singleObjectHex: SingleObjectPrefix(0x0123456789abcdef),
		confluentHex:    ConfluentPrefix(0x01020304),
	} {
		if got := hex.EncodeToString(stamp.Append(prefix)); got != prefixHex+stampHex {
			t.Errorf("got %s, want %s", got, prefixHex+stampHex)
		}
		got, err := ParseRecord(append(unhex(t, prefixHex+stampHex), "body"...))
		if want := (Record{prefix, stamp, []byte("body")}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
}

// hamba/avro writes maps in blocks that state their size, as we never do.
func TestStampsAgreeWithTheirSchema(t *testing.T) {
	type avroStamp struct {
		Epoch      int64            `avro:"epoch"`
		XID        int64            `avro:"xid"`
		CommitLSN  int64            `avro:"commit_lsn"`
		CommitTime int64            `avro:"commit_time"`
		Seq        int64            `avro:"seq"`
		Total      int64            `avro:"total"`
		Counts     map[string]int64 `avro:"table_counts"`
	}
	schema := avro.MustParse(StampSchema)
	want := avroStamp{7, 4_000_000_000, 0x16_B374D848, 1_700_000_000_000_001, 1, 3, map[string]int64{"public.a": 1, "public.b": 2}}
	var got avroStamp
	if err := avro.Unmarshal(schema, unhex(t, stampHex), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}

	theirs, err := avro.Marshal(schema, want)
	if err != nil {
		t.Fatal(err)
	}
	record, err := ParseRecord(append(ConfluentPrefix(1), theirs...))
	if err != nil || len(record.Body) != 0 {
		t.Fatalf("got %+v, %v", record, err)
	}
	for table, want := range map[string]int64{"public.a": 1, "public.b": 2, "public.c": 0} {
		if got := record.Stamp.Counts.Of(table); got != want {
			t.Errorf("%s has %d records, want %d", table, got, want)
		}
	}
}

func TestExtremeStampWithoutCounts(t *testing.T) {
	stamp := Stamp{XID: math.MaxUint32, CommitLSN: math.MaxUint64, CommitTime: -1, Seq: math.MaxInt64}
	record, err := ParseRecord(stamp.Append(ConfluentPrefix(0)))
	stamp.Counts = AppendCounts(nil)
	if err != nil || !reflect.DeepEqual(record.Stamp, stamp) || len(record.Body) != 0 {
		t.Errorf("got %+v, %v", record, err)
	}
}

func TestMalformedRecords(t *testing.T) {
	values := [][]byte{
		[]byte(`{"a stranger's": "record"}`),
		unhex(t, "c302"+singleObjectHex[4:]+stampHex),
		(&Stamp{Seq: -1}).Append(ConfluentPrefix(1)),
		(&Stamp{Total: -1}).Append(ConfluentPrefix(1)),
		(&Stamp{Counts: unhex(t, "feffffffffffffff7f")}).Append(ConfluentPrefix(1)),       // a huge block
		(&Stamp{Counts: unhex(t, "ffffffffffffffffff010000")}).Append(ConfluentPrefix(1)), // one that cannot be negated
		(&Stamp{Counts: unhex(t, "02010000")}).Append(ConfluentPrefix(1)),                 // a negative length
		append(ConfluentPrefix(1), bytes.Repeat([]byte{0xFF}, 20)...),
	}
	for _, whole := range [][]byte{unhex(t, singleObjectHex+stampHex), unhex(t, confluentHex+stampHex)} {
		for n := range whole {
			values = append(values, whole[:n])
		}
	}
	for _, value := range values {
		if got, err := ParseRecord(value); !errors.Is(err, ErrMalformed) {
			t.Errorf("%x gave %+v, %v", value, got, err)
		}
	}
}

func FuzzParseRecord(f *testing.F) {
	f.Add(unhex(f, singleObjectHex+stampHex+"0263"))
	f.Add((&Stamp{}).Append(ConfluentPrefix(1)))
	f.Fuzz(func(t *testing.T, value []byte) {
		record, err := ParseRecord(value)
		if err != nil {
			if !errors.Is(err, ErrMalformed) {
				t.Fatalf("%v is not ErrMalformed", err)
			}
			return
		}
		record.Stamp.Counts.Of("public.a")
		again, err := ParseRecord(append(record.Stamp.Append(bytes.Clone(record.Prefix)), record.Body...))
		if err != nil || !reflect.DeepEqual(again, record) {
			t.Fatalf("%+v came back as %+v, %v", record, again, err)
		}
	})
}
