package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/watermark"
)

// Schema is one version of a table. A Client makes each once, so that a
// *unbottle.Table can serve as a key.
type Schema struct {
	Decoder *rowcodec.Decoder
	// LacksOldRows is set if old rows are required, and this version has none.
	LacksOldRows bool

	name       string // of the table
	subscribed bool
}

// Name returns the table's name as a stamp has it.
func (s *Schema) Name() string { return s.name }

// Origin is a partition and a schema, which many records share. A buffered
// record carries only its number.
type Origin struct {
	Partition watermark.Partition
	Schema    *Schema
	// Hidden is set for records that are only counted, and have no body.
	Hidden bool

	prefix string
	number int32
	twin   *Origin // the hidden one
}

// Decode reads the body of the record at an offset.
func (o *Origin) Decode(offset int64, body []byte) (rowcodec.Decoded, error) {
	decoded, err := o.Schema.Decoder.Decode(body)
	if err != nil {
		err = runs.Loss(o.Partition, offset, "the record of %s is damaged (%v)", o.Schema.name, err)
	}
	return decoded, err
}

type originKey struct {
	partition watermark.Partition
	prefix    string
}

type origins struct {
	byKey    map[originKey]*Origin
	byNumber []*Origin
	recent   [16]*Origin // by partition, since a snapshot's take turns
}

func (known *origins) hidden(o *Origin) *Origin {
	if o.twin == nil {
		o.twin = &Origin{Partition: o.Partition, Schema: o.Schema, Hidden: true, number: int32(len(known.byNumber))}
		known.byNumber = append(known.byNumber, o.twin)
	}
	return o.twin
}

// Origin returns what a number in a [runs.Record] stands for.
func (r *Reader) Origin(number int32) *Origin { return r.origins.byNumber[number] }

// fetchOrigin returns the origin of the record at an offset.
func (r *Reader) fetchOrigin(ctx context.Context, p watermark.Partition, offset int64, prefix []byte) (*Origin, error) {
	known := &r.origins
	recent := &known.recent[int(p.Number)%len(known.recent)]
	if o := *recent; o != nil && o.prefix == string(prefix) && o.Partition == p {
		return o, nil
	}
	origin := known.byKey[originKey{p, string(prefix)}]
	if origin == nil {
		schema, err := r.FetchSchema(ctx, p, offset, prefix)
		if err != nil {
			return nil, err
		}
		origin = &Origin{Partition: p, Schema: schema, prefix: string(prefix), number: int32(len(known.byNumber))}
		known.byKey[originKey{p, origin.prefix}] = origin
		known.byNumber = append(known.byNumber, origin)
	}
	*recent = origin
	return origin, nil
}

// FetchSchema returns the schema that the record or mark at an offset names. It
// asks Kafka the first time.
func (r *Reader) FetchSchema(ctx context.Context, p watermark.Partition, offset int64, prefix []byte) (*Schema, error) {
	var text string
	err := r.client.Retry(ctx, "reading schemas", func() (err error) {
		r.conn.schemasMu.Lock()
		defer r.conn.schemasMu.Unlock()
		text, err = r.conn.schemas.Lookup(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	schema, err := r.client.compile(text)
	if err == nil && len(prefix) == len(wire.SingleObjectPrefix(0)) &&
		!bytes.Equal(prefix, wire.SingleObjectPrefix(schema.Decoder.Fingerprint())) {
		err = errors.New("has another fingerprint")
	}
	topic := r.client.Address.SchemasTopic
	if errors.Is(err, wire.ErrNewerFormat) {
		return nil, retry.Permanentf("the schema %x in topic %s %w", prefix, topic, err)
	}
	if err != nil {
		return nil, runs.Loss(p, offset, "its schema %x in topic %s %v", prefix, topic, err)
	}
	return schema, nil
}

func (c *Client) compile(text string) (*Schema, error) {
	if text == "" {
		return nil, errors.New("is missing")
	}
	c.schemasMu.Lock()
	defer c.schemasMu.Unlock()
	if known := c.schemas[text]; known != nil {
		return known, nil
	}
	decoder, err := rowcodec.NewDecoder(text)
	if err != nil {
		return nil, fmt.Errorf("cannot be read (%w)", err)
	}
	table, subscription := decoder.Table(), c.config.Subscription
	c.schemas[text] = &Schema{
		Decoder: decoder, LacksOldRows: subscription.RequiresOldRows(table.TableName) && !table.FullIdentity,
		name: table.String(), subscribed: subscription.Has(table.TableName),
	}
	return c.schemas[text], nil
}
