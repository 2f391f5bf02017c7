// Package kafkaio is the small part of Kafka that unbottle needs: reading
// exact offsets, appending with a known outcome, and making topics.
//
// Errors that retrying cannot cure are marked with retry.Permanent. Nothing
// here retries for long, so that callers can say what they are waiting for.
package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// Patience is how long a request may go unanswered before that is an error.
	Patience    = 20 * time.Second
	dialTimeout = 4 * time.Second
	// maxBatchBytes is the most that franz-go allows a batch to hold.
	maxBatchBytes = 1 << 30
)

// Client is a franz-go client that also remembers where partitions are. It is
// safe for concurrent use, but its fetches from one broker queue behind each
// other: give a reader that waits for new records a Client of its own.
type Client struct {
	*kgo.Client

	mu     sync.Mutex
	routes map[string]route
}

// Dial connects, and fails unless a broker answers. The user's options (TLS,
// SASL) come before ours, which the guarantees rest on, and then extra.
func Dial(ctx context.Context, brokers []string, user []kgo.Opt, extra ...kgo.Opt) (*Client, error) {
	if err := CheckBrokers(brokers); err != nil {
		return nil, err
	}
	opts := append([]kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ClientID("unbottle"),
		kgo.DialTimeout(dialTimeout),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}, user...)
	opts = append(opts,
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.StopProducerOnDataLossDetected(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.UnknownTopicRetries(50), // a new topic takes a moment to reach every broker
		kgo.BrokerMaxWriteBytes(maxBatchBytes),
		kgo.BrokerMaxReadBytes(maxBatchBytes),
		kgo.ProducerBatchMaxBytes(maxBatchBytes-(1<<20)), // callers bound what they send
	)
	inner, err := kgo.NewClient(append(opts, extra...)...)
	if err != nil {
		return nil, retry.Permanentf("set up the Kafka client: %w; check the brokers' addresses and the Kafka options", err)
	}
	bounded, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	if err := inner.Ping(bounded); err != nil {
		inner.Close()
		return nil, Classify(fmt.Errorf("reach Kafka at %s: %w; check the addresses, that Kafka is running, "+
			"and the TLS and SASL settings", strings.Join(brokers, ","), err))
	}
	return &Client{Client: inner, routes: map[string]route{}}, nil
}

// CheckBrokers refuses a list that cannot be dialled. It does not repeat a URL,
// which may hold a password.
func CheckBrokers(brokers []string) error {
	if len(brokers) == 0 {
		return retry.Permanentf("no Kafka brokers are given: list at least one HOST:PORT")
	}
	for i, broker := range brokers {
		if strings.ContainsAny(broker, "/@?= ") {
			return retry.Permanentf("entry %d of the Kafka brokers is not HOST:PORT: separate entries with commas, "+
				"and leave out schemes and credentials", i+1)
		}
	}
	return nil
}

// incurable lists Kafka's refusals that only an operator can lift.
var incurable = map[*kerr.Error]string{
	kerr.SaslAuthenticationFailed:   "check the Kafka user and password",
	kerr.UnsupportedSaslMechanism:   "choose a SASL mechanism that the brokers have enabled",
	kerr.IllegalSaslState:           "this listener does not expect SASL",
	kerr.TopicAuthorizationFailed:   "grant this principal ACLs on the namespace's topics",
	kerr.GroupAuthorizationFailed:   "grant this principal READ on the group",
	kerr.ClusterAuthorizationFailed: "grant this principal the ACL that the broker's log names",
	kerr.MessageTooLarge:            "raise the topic's max.message.bytes",
	kerr.RecordListTooLarge:         "raise the topic's segment.bytes",
	kerr.InvalidRecord:              "check that the topic is not compacted",
	kerr.InvalidTopicException:      "remove the topic whose name collides with it",
	kerr.InvalidReplicationFactor:   "choose a replication factor no higher than the number of brokers",
	kerr.InvalidPartitions:          "choose fewer partitions",
	kerr.InvalidConfig:              "create the topic beforehand with settings that the cluster accepts",
	kerr.PolicyViolation:            "create the topic beforehand with settings that the cluster accepts",
	kerr.TopicDeletionDisabled:      "set delete.topic.enable on the brokers",
	kerr.UnsupportedVersion:         "upgrade Kafka",
}

// passing lists the refusals that Kafka does not call retriable, but that end with
// a new client or with the group's next generation.
var passing = []*kerr.Error{
	kerr.BrokerNotAvailable, kerr.UnknownProducerID, kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber,
	kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.ProducerFenced, kerr.TopicAlreadyExists,
	kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.MemberIDRequired,
	kerr.FencedMemberEpoch, kerr.StaleMemberEpoch,
}

// Classify tells package retry what an error of the Kafka client is, and adds the
// remedy to an incurable refusal. The client does not export most of its own
// errors, which are about connections, so all but a refusal counts as an outage.
func Classify(err error) error {
	refusal, refused := errors.AsType[*kerr.Error](err)
	switch {
	case !retry.Transient(err):
	case !refused, slices.Contains(passing, refusal):
		return retry.Again(err)
	case incurable[refusal] != "":
		return retry.Permanentf("%w; %s", err, incurable[refusal])
	}
	return err
}

// Append writes one record to partition 0 and returns its offset. After an
// error the record may still land until the client is closed.
func (c *Client) Append(ctx context.Context, topic string, key, value []byte) (int64, error) {
	bounded, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	record, done := &kgo.Record{Topic: topic, Key: key, Value: value}, make(chan error, 1)
	c.Produce(bounded, record, func(_ *kgo.Record, err error) { done <- err })
	var err error
	select {
	case err = <-done:
		if err == nil && record.Offset >= 0 {
			return record.Offset, nil
		}
		if err == nil {
			err = ErrOffsetUnknown
		}
	case <-bounded.Done():
		// franz-go does not give up on a batch whose outcome it does not know.
		err = fmt.Errorf("no answer from Kafka: %w", bounded.Err())
	}
	return -1, Classify(fmt.Errorf("append to %s: %w", topic, err))
}

// ErrOffsetUnknown means that a broker took a record for a repeat and did not
// say where the original is.
var ErrOffsetUnknown = retry.Againf("the broker did not report the record's offset")
