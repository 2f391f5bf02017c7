package fetch

import (
	"bytes"
	"context"

	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// Reader reads records for one stream, over one Conn. It is not safe for
// concurrent use.
type Reader struct {
	client *Client
	conn   *Conn

	origins origins

	unpacker unpacker
	spare    []unpacker
	record   runs.Record // reused, since passing it on would allocate each
}

// NewReader returns a Reader on the Client's present connection.
func (c *Client) NewReader() *Reader {
	return &Reader{client: c, conn: c.Conn(), origins: origins{byKey: map[originKey]*Origin{}}}
}

// Conn returns the connection that the Reader uses.
func (r *Reader) Conn() *Conn { return r.conn }

// EachRecord checks a part of a stream mark, and visits the records that the
// subscription needs. It fetches any schema that it has not met. visit may keep
// a record's Body, but not the record.
func (r *Reader) EachRecord(ctx context.Context, part Part, visit func(*runs.Record) error) error {
	raws, wholeBatch, err := r.unpacker.unpack(part)
	if err != nil {
		return err
	}
	config := &r.client.config
	owned := config.Subscription.Owns(part.Partition.Number)
	// The budget counts only what is kept, so where much may be dropped, what is
	// kept must not pin the rest of its batch.
	keepsAll := wholeBatch && owned && (config.Subscription.AllTables() || part.Partition.Topic != wire.SingleTopic(config.Namespace))
	keepsAll = keepsAll && part.Partition.Topic != wire.MessagesTopic(config.Namespace)
	record := &r.record
	record.Mark = part.Mark
	record.Partition = part.Partition
	read := 0
	var parsed wire.Record
	for i := range raws {
		raw := &raws[i]
		if err := part.parse(raw, &parsed); err != nil {
			return err
		}
		origin, err := r.fetchOrigin(ctx, part.Partition, raw.Offset, parsed.Prefix)
		if err != nil {
			return err
		}
		size := len(raw.Key) + len(raw.Value)
		read += size
		if !origin.Schema.subscribed {
			continue
		}
		if !owned { // of other shards' records, only truncations are needed
			decoded, err := origin.Decode(raw.Offset, parsed.Body)
			if err != nil {
				return err
			}
			if decoded.Op != rowcodec.Truncate {
				continue
			}
		}
		if record.Hidden, err = r.hides(&part, origin, raw.Offset, parsed.Body); err != nil {
			return err
		}
		if record.Hidden {
			origin, parsed.Body, size = r.origins.hidden(origin), nil, 0
		} else if !keepsAll {
			parsed.Body = bytes.Clone(parsed.Body)
		}
		record.Offset = raw.Offset
		record.Table = origin.Schema.name
		record.Origin = origin.number
		record.Stamp = parsed.Stamp
		record.Body = parsed.Body
		record.Size = size
		if err := visit(record); err != nil {
			return err
		}
	}
	r.client.Bytes.Add(int64(read))
	return nil
}

// hides reports whether a record of a subscribed table is not to be delivered.
func (r *Reader) hides(part *Part, origin *Origin, offset int64, body []byte) (bool, error) {
	subscription := r.client.config.Subscription
	if origin.Schema.name != wire.MessagesLabel {
		return part.Synthetic && subscription.ChangesOnly(), nil
	}
	decoded, err := origin.Decode(offset, body)
	return !subscription.WantsMessage(decoded.After.Value("prefix").Text), err
}

// unpacker is room for one batch's records.
type unpacker []kafkaio.Record

// unpack decompresses a part. Its records are overwritten by the next call, but
// not their keys and values. wholeBatch says that nothing else shares their memory.
func (u *unpacker) unpack(p Part) (records []kafkaio.Record, wholeBatch bool, err error) {
	last := *u
	*u, err = p.batch.AppendRecords(last[:0])
	if err != nil {
		return nil, false, err
	}
	clear(last[min(len(*u), len(last)):]) // they would pin the last batch
	records = *u
	for len(records) > 0 && records[0].Offset < p.First {
		records = records[1:]
	}
	count := int(p.Last - p.First + 1)
	for i := range count {
		if offset := p.First + int64(i); i == len(records) || records[i].Offset != offset {
			return nil, false, missing(p.Partition, offset)
		}
	}
	return records[:count], count == len(*u), nil
}

// parse checks that a record of the part is what its mark says.
func (p *Part) parse(raw *kafkaio.Record, record *wire.Record) error {
	if err := record.Parse(raw.Value); err != nil {
		return runs.Loss(p.Partition, raw.Offset, "%v", err)
	}
	stamp, mark := &record.Stamp, p.Mark
	inRange := mark.From <= stamp.CommitLSN && stamp.CommitLSN < mark.To
	if mark.Kind == wire.KindSnapshot || mark.Kind == wire.KindChunk {
		inRange = stamp.CommitLSN == mark.To && stamp.Total == 0
	}
	if stamp.Epoch != mark.Epoch || !inRange {
		return runs.Loss(p.Partition, raw.Offset, "the record is of epoch %d and the commit at %s, "+
			"but its mark is of epoch %d and covers %s to %s", stamp.Epoch, stamp.CommitLSN, mark.Epoch, mark.From, mark.To)
	}
	return nil
}
