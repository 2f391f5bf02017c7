// Package schemaregistry talks to a Confluent-compatible schema registry, and explains its refusals.
package schemaregistry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

// Client is safe for concurrent use.
type Client struct {
	registry *sr.Client
	http     *http.Client
}

// New does not connect. tlsConfig may be nil.
func New(registryURL string, tlsConfig *tls.Config) (*Client, error) {
	address, err := url.Parse(registryURL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		// url's error would quote the password.
		return nil, errors.New("the schema registry's URL is not valid: write http[s]://[USER:PASSWORD@]HOST:PORT " +
			"with special characters percent-encoded")
	}
	c := &Client{http: &http.Client{
		Timeout:   kafkaio.Timeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig},
	}}
	opts := []sr.ClientOpt{sr.HTTPClient(c.http)}
	if user := address.User; user != nil {
		password, _ := user.Password()
		opts = append(opts, sr.BasicAuth(user.Username(), password))
		address.User = nil
	}
	c.registry, err = sr.NewClient(append(opts, sr.URLs(address.String()))...)
	return c, err
}

// Close ends its idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Subjects lists all subjects.
func (c *Client) Subjects(ctx context.Context) ([]string, error) {
	subjects, err := c.registry.Subjects(ctx)
	return subjects, explain("reach the schema registry", err)
}

// Register returns the id of an Avro schema.
func (c *Client) Register(ctx context.Context, subject, schema string) (int, error) {
	id, err := c.registry.RegisterSchema(ctx, subject, sr.Schema{Schema: schema, Type: sr.TypeAvro}, -1, -1)
	if status(err) == http.StatusConflict {
		return 0, retry.Permanentf("the schema registry refuses the new schema of subject %s, since a migration has broken its "+
			"compatibility rule: %s, or on Apicurio %s; then start the producer again", subject, Lift(subject), Lift(""))
	}
	return id, explain("register a schema under subject "+subject, err)
}

// Rule returns the compatibility rule of a subject, or the global one for "". It is empty if any schema passes,
// or if a subject has no rule of its own.
func (c *Client) Rule(ctx context.Context, subject string) (string, error) {
	result := c.registry.Compatibility(ctx, subject)[0]
	if status(result.Err) == http.StatusNotFound || result.Err == nil && result.Level == sr.CompatNone {
		return "", nil
	}
	return result.Level.String(), explain("read the schema registry's compatibility rule", result.Err)
}

// Lift says how to turn off a subject's rule, or the global one for "".
func Lift(subject string) string {
	return `PUT {"compatibility":"NONE"} to ` + strings.TrimSuffix("/config/"+subject, "/")
}

// status is zero unless the registry has answered with an error.
func status(err error) int {
	if refusal, refused := errors.AsType[*sr.ResponseError](err); refused {
		return refusal.StatusCode
	}
	return 0
}

func explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	code := status(err)
	if code != 0 { // an answer may quote whole schemas, or be a proxy's page
		err = fmt.Errorf("HTTP %d: %.200s", code, strings.Join(strings.Fields(err.Error()), " "))
	}
	switch {
	case code == 0, code >= http.StatusInternalServerError, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return retry.Againf("%s: %w; check its URL, and that it is running", doing, err)
	case code == http.StatusUnprocessableEntity:
		return retry.Permanentf("%s: %w; check that the registry's mode is READWRITE, and its rules", doing, err)
	}
	return retry.Permanentf("%s: %w; check its URL, user and password", doing, err)
}
