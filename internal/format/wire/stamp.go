package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/unbottle/unbottle"
)

// StampSchema is the Avro type of every record's first field.
const StampSchema = `{"type":"record","name":"Stamp","namespace":"unbottle","fields":[` +
	`{"name":"epoch","type":"long"},` +
	`{"name":"xid","type":"long"},` +
	`{"name":"commit_lsn","type":"long"},` +
	`{"name":"commit_time","type":{"type":"long","logicalType":"timestamp-micros"}},` +
	`{"name":"seq","type":"long"},` +
	`{"name":"total","type":"long"},` +
	`{"name":"table_counts","type":{"type":"map","values":"long"}}]}`

// MaxCountedTables is the most tables that a stamp lists. A wider transaction
// lists only each record's own table, so that its size stays linear.
const MaxCountedTables = 64

// Stamp ties a record to its transaction. A snapshot's rows have XID and Total
// zero and no counts.
type Stamp struct {
	Epoch      int64
	XID        uint32
	CommitLSN  unbottle.LSN
	CommitTime int64 // microseconds since 1970
	Seq        int64 // from zero
	Total      int64 // records in the transaction
	Counts     Counts
}

// Counts is an encoded Avro map from TableName.String() to the number of
// records that the table has in the transaction. Empty means an empty map.
type Counts []byte

// TableCount is one entry of Counts.
type TableCount struct {
	Table   string
	Records int64
}

// AppendCounts encodes the entries.
func AppendCounts(dst Counts, entries ...TableCount) Counts {
	if len(entries) > 0 {
		dst = binary.AppendVarint(dst, int64(len(entries)))
	}
	for _, e := range entries {
		dst = binary.AppendVarint(AppendString(dst, e.Table), e.Records)
	}
	return append(dst, 0)
}

// Of returns a table's count, or zero if it is not listed.
func (c Counts) Of(table string) int64 {
	r := NewReader(c)
	for n := r.Block(); n > 0; n = r.Block() {
		for range n {
			if name, records := r.Bytes(), r.Long(); string(name) == table {
				return records
			}
		}
	}
	return 0
}

// Append encodes the stamp.
func (s *Stamp) Append(dst []byte) []byte {
	for _, v := range [...]int64{s.Epoch, int64(s.XID), int64(s.CommitLSN), s.CommitTime, s.Seq, s.Total} {
		dst = binary.AppendVarint(dst, v)
	}
	if len(s.Counts) == 0 {
		return append(dst, 0)
	}
	return append(dst, s.Counts...)
}

// Record is a table record's value, split up. Its slices alias the value.
type Record struct {
	Prefix []byte // the framing, which is also the schema's key in _schemas
	Stamp  Stamp
	Body   []byte // the fields after the stamp, for rowcodec
}

// ParseRecord splits a value. It needs no schema.
func ParseRecord(value []byte) (record Record, err error) {
	if err := record.Parse(value); err != nil {
		return Record{}, err
	}
	return record, nil
}

// Parse is ParseRecord for one value after another. The last one must not have been overwritten.
func (record *Record) Parse(value []byte) error {
	prefix, rest, err := CutPrefix(value)
	if err != nil {
		return err
	}
	r, stamp := NewReader(rest), &record.Stamp
	stamp.Epoch, stamp.XID, stamp.CommitLSN = r.Long(), uint32(r.Long()), unbottle.LSN(r.Long())
	stamp.CommitTime, stamp.Seq, stamp.Total = r.Long(), r.Long(), r.Long()
	counts := r.Rest()
	if len(stamp.Counts) > 0 && bytes.HasPrefix(counts, stamp.Counts) { // as they mostly are
		r.Fixed(int64(len(stamp.Counts)))
	} else {
		for n := r.Block(); n > 0; n = r.Block() {
			for range n {
				r.Bytes()
				r.Long()
			}
		}
	}
	if r.Err() != nil || stamp.Seq < 0 || stamp.Total < 0 {
		return fmt.Errorf("%w: its stamp is cut short or out of range", ErrMalformed)
	}
	record.Prefix, stamp.Counts, record.Body = prefix, counts[:len(counts)-len(r.Rest())], r.Rest()
	return nil
}
