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
	// Timeout is how long a request may go unanswered before that is an error.
	Timeout     = 20 * time.Second
	dialTimeout = 4 * time.Second
	// maxBatchBytes is the most that franz-go allows a batch to hold.
	maxBatchBytes = 1 << 30
)

// Client is a franz-go client that also remembers where partitions are. It is
// safe for concurrent use, but its fetches from one broker queue behind each
// other: give a reader that waits for new records a Client of its own.
type Client struct {
	*kgo.Client

	seeds    string // for errors
	pushback *pushback

	mu     sync.Mutex
	routes map[string]route

	planning sync.Mutex
	plans    map[TopicSpec]plan

	creations creations
}

// Dial connects, and fails unless a broker of a supported version answers. The user's
// options (TLS, SASL) come before ours, which the guarantees rest on, and then extra.
func Dial(ctx context.Context, brokers []string, user []kgo.Opt, extra ...kgo.Opt) (*Client, error) {
	if err := CheckBrokers(brokers); err != nil {
		return nil, err
	}
	c := &Client{
		seeds: strings.Join(brokers, ","), pushback: &pushback{hangUps: map[int32]int{}},
		routes: map[string]route{}, plans: map[TopicSpec]plan{},
	}
	opts := append([]kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ClientID("unbottle"),
		kgo.DialTimeout(dialTimeout),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}, user...)
	opts = append(opts,
		kgo.WithHooks(c.pushback),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.StopProducerOnDataLossDetected(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.UnknownTopicRetries(50), // a new topic takes a moment to reach every broker
		kgo.BrokerMaxWriteBytes(maxBatchBytes),
		kgo.BrokerMaxReadBytes(maxBatchBytes),
		kgo.ProducerBatchMaxBytes(maxBatchBytes-(1<<20)), // callers bound what they send
	)
	var err error
	if c.Client, err = kgo.NewClient(append(opts, extra...)...); err != nil {
		return nil, retry.Permanentf("set up the Kafka client: %w; check the brokers' addresses and the Kafka options", err)
	}
	if err := c.greet(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) greet(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	if err := c.Ping(bounded); err != nil {
		return Classify(fmt.Errorf("reach Kafka at %s: %w; check the addresses, that Kafka is running, "+
			"and the TLS and SASL settings", c.seeds, err))
	}
	return c.checkVersion(ctx)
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

const policyRemedy = "choose Config.Partitions, Config.Replicas and Config.Retention that the cluster allows, " +
	"or have the topic made by someone whom its policy exempts"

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
	kerr.InvalidReplicationFactor:   "choose a replication factor (Config.Replicas) no higher than the number of brokers",
	kerr.InvalidPartitions:          "choose fewer partitions",
	kerr.InvalidConfig:              policyRemedy,
	kerr.PolicyViolation:            policyRemedy,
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
