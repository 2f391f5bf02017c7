package topics

import (
	"context"
	"crypto/tls"
	"encoding/json"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/schemaregistry"
)

// Framer gives a schema the prefix that its records start with.
type Framer struct {
	registry *schemaregistry.Client // nil for single-object encoding
	single   bool
}

// NewFramer takes the URL of a schema registry, or none. It does not connect.
func NewFramer(registryURL string, tlsConfig *tls.Config, singleTopic bool) (f *Framer, err error) {
	f = &Framer{single: singleTopic}
	if registryURL != "" {
		f.registry, err = schemaregistry.New(registryURL, tlsConfig)
	}
	return f, err
}

// Close ends its idle connections.
func (f *Framer) Close() {
	if f.registry != nil {
		f.registry.Close()
	}
}

// Check fails unless the registry, if there is one, answers and lets us in.
func (f *Framer) Check(ctx context.Context) error {
	if f.registry == nil {
		return nil
	}
	_, err := f.registry.Subjects(ctx)
	return err
}

// store writes a topic's "key" or "value" schema, and returns its prefix.
func (f *Framer) store(ctx context.Context, log *kafkaio.SchemaLog, topic, part string, schema rowcodec.Schema) ([]byte, error) {
	prefix := wire.SingleObjectPrefix(schema.Fingerprint)
	if f.registry != nil {
		id, err := f.registry.Register(ctx, f.subject(topic, part, schema), schema.JSON)
		if err != nil {
			return nil, err
		}
		prefix = wire.ConfluentPrefix(uint32(id))
	}
	stored, err := log.Publish(ctx, prefix, schema.JSON)
	if err == nil && stored != schema.JSON {
		err = retry.Permanentf("the namespace's _schemas topic has another schema under the prefix %x: if the schema "+
			"registry was emptied or replaced, restore it, or go on without one", prefix)
	}
	return prefix, err
}

// subject follows Confluent's TopicNameStrategy, or TopicRecordNameStrategy
// where all tables share a topic.
func (f *Framer) subject(topic, part string, schema rowcodec.Schema) string {
	var record struct{ Namespace, Name string }
	if !f.single || json.Unmarshal([]byte(schema.JSON), &record) != nil {
		return topic + "-" + part
	}
	if record.Namespace != "" {
		return topic + "-" + record.Namespace + "." + record.Name
	}
	return topic + "-" + record.Name
}
