package topics

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

// Framer gives a schema the prefix that its records start with.
type Framer struct {
	registry *sr.Client // nil for single-object encoding
	http     *http.Client
	single   bool
}

// NewFramer takes the URL of a schema registry, or none. It does not connect.
func NewFramer(registryURL string, tlsConfig *tls.Config, singleTopic bool) (*Framer, error) {
	f := &Framer{single: singleTopic}
	if registryURL == "" {
		return f, nil
	}
	address, err := url.Parse(registryURL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		// url's error would quote the password.
		return nil, errors.New("the schema registry's URL is not valid: write http[s]://[USER:PASSWORD@]HOST:PORT " +
			"with special characters percent-encoded")
	}
	f.http = &http.Client{
		Timeout:   kafkaio.Timeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig},
	}
	opts := []sr.ClientOpt{sr.HTTPClient(f.http)}
	if user := address.User; user != nil {
		password, _ := user.Password()
		opts = append(opts, sr.BasicAuth(user.Username(), password))
		address.User = nil
	}
	f.registry, err = sr.NewClient(append(opts, sr.URLs(address.String()))...)
	return f, err
}

// Close ends its idle connections.
func (f *Framer) Close() {
	if f.http != nil {
		f.http.CloseIdleConnections()
	}
}

// Check fails unless the registry, if there is one, answers and lets us in.
func (f *Framer) Check(ctx context.Context) error {
	if f.registry == nil {
		return nil
	}
	_, err := f.registry.Subjects(ctx)
	return explainRegistry("reach the schema registry", err)
}

// store writes a topic's "key" or "value" schema, and returns its prefix.
func (f *Framer) store(ctx context.Context, log *kafkaio.SchemaLog, topic, part string, schema rowcodec.Schema) ([]byte, error) {
	prefix := wire.SingleObjectPrefix(schema.Fingerprint)
	if f.registry != nil {
		subject := f.subject(topic, part, schema)
		id, err := f.registry.RegisterSchema(ctx, subject, sr.Schema{Schema: schema.JSON, Type: sr.TypeAvro}, -1, -1)
		if err != nil {
			return nil, explainRegistry("register a schema under subject "+subject, err)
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

func explainRegistry(doing string, err error) error {
	refusal, refused := errors.AsType[*sr.ResponseError](err)
	switch {
	case err == nil:
		return nil
	case !refused, refusal.StatusCode >= http.StatusInternalServerError, refusal.StatusCode == http.StatusTooManyRequests,
		refusal.StatusCode == http.StatusRequestTimeout:
		return retry.Againf("%s: %w; check its URL, and that it is running", doing, err)
	case refusal.StatusCode == http.StatusConflict:
		return retry.Permanentf("%s: %w; a column's type has changed, so set the subject's compatibility to NONE", doing, err)
	}
	return retry.Permanentf("%s: HTTP %d: %w; check its URL, user and password", doing, refusal.StatusCode, err)
}
