package consumer

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/reorder"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/watermark"
)

// schema is one shape of a table. A Consumer makes each once, so that a
// *unbottle.Table can serve as a key.
type schema struct {
	decoder    *rowcodec.Decoder
	name       string // of the table
	subscribed bool
	// lacksOldRows is set if old rows are required, and this shape has none.
	lacksOldRows bool
}

// source is what records have in common that share a partition and a schema.
// A buffered record carries only its index.
type source struct {
	*schema
	partition watermark.Partition
	prefix    string
	index     int32
}

type sourceKey struct {
	partition watermark.Partition
	prefix    string
}

// sources resolves the framing of one stream's records.
type sources struct {
	consumer *Consumer
	log      *kafkaio.SchemaLog
	schemas  map[string]*schema // by prefix
	known    map[sourceKey]*source
	byIndex  []*source
	recent   [16]*source // by partition, since a snapshot's take turns
}

func newSources(c *Consumer, l *link) *sources {
	return &sources{
		consumer: c, log: l.client.SchemaLog(c.address.schemas),
		schemas: map[string]*schema{}, known: map[sourceKey]*source{},
	}
}

// find returns the source of the record at an offset.
func (s *sources) find(ctx context.Context, p watermark.Partition, offset int64, prefix []byte) (*source, error) {
	recent := &s.recent[int(p.Number)%len(s.recent)]
	if r := *recent; r != nil && r.prefix == string(prefix) && r.partition == p {
		return r, nil
	}
	found := s.known[sourceKey{p, string(prefix)}]
	if found == nil {
		shape, err := s.schema(ctx, p, offset, prefix)
		if err != nil {
			return nil, err
		}
		found = &source{shape, p, string(prefix), int32(len(s.byIndex))}
		s.known[sourceKey{p, found.prefix}], s.byIndex = found, append(s.byIndex, found)
	}
	*recent = found
	return found, nil
}

// schema returns the schema that the record or mark at an offset names.
func (s *sources) schema(ctx context.Context, p watermark.Partition, offset int64, prefix []byte) (*schema, error) {
	if known := s.schemas[string(prefix)]; known != nil {
		return known, nil
	}
	var text string
	err := s.consumer.persist(ctx, "reading schemas", func() (err error) {
		text, err = s.log.Lookup(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	found, err := s.consumer.compile(text)
	if err == nil && len(prefix) == len(wire.SingleObjectPrefix(0)) &&
		!bytes.Equal(prefix, wire.SingleObjectPrefix(found.decoder.Fingerprint())) {
		err = errors.New("has another fingerprint")
	}
	if errors.Is(err, wire.ErrNewerFormat) {
		return nil, retry.Permanentf("the schema %x in topic %s %w", prefix, s.consumer.address.schemas, err)
	}
	if err != nil {
		return nil, loss(p, offset, "its schema %x in topic %s %v", prefix, s.consumer.address.schemas, err)
	}
	s.schemas[string(prefix)] = found
	return found, nil
}

func (c *Consumer) compile(text string) (*schema, error) {
	if text == "" {
		return nil, errors.New("is missing")
	}
	if known := c.schemas[text]; known != nil {
		return known, nil
	}
	decoder, err := rowcodec.NewDecoder(text)
	if err != nil {
		return nil, fmt.Errorf("cannot be read (%w)", err)
	}
	table := decoder.Table()
	name := table.String()
	c.schemas[text] = &schema{decoder, name, c.subscription.has(table.TableName), c.subscription.oldRows[name] && !table.FullIdentity}
	return c.schemas[text], nil
}

// explain turns a wrong count into the loss that it is, and keeps other errors.
func (s *sources) explain(err error) error {
	if count, ok := errors.AsType[*reorder.CountError](err); ok {
		return loss(s.byIndex[count.Origin].partition, count.Offset, "%s", count.Reason)
	}
	return err
}

func (s *source) decode(offset int64, body []byte) (rowcodec.Decoded, error) {
	decoded, err := s.decoder.Decode(body)
	if err != nil {
		err = loss(s.partition, offset, "the record of %s is damaged (%v)", s.name, err)
	}
	return decoded, err
}
