package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

// KafkaTopic holds a kafka:// registry. No namespace's topic can collide with it.
const KafkaTopic = "_unbottle_registry"

const (
	heartbeatEvery = liveFor / 3
	// pollEvery paces watchers. A waiting fetch would hold up every other call.
	pollEvery = 500 * time.Millisecond
	// maxKeys is how many keys a namespace gathers before it is restated whole.
	maxKeys = 64
)

// kafka keeps the registry as a log of commits and heartbeats on a compacted
// topic, which the first writer creates.
type kafka struct {
	brokers []string
	opts    []kgo.Opt
	log     *slog.Logger
	session string
	now     func() time.Time

	kafkaConn
}

// kafkaConn is a client and all that was learnt through it.
type kafkaConn struct {
	client      *kafkaio.Client
	found       bool // the topic exists
	writable    bool // and its settings have been checked
	start, next int64
	histories   histories
}

func newKafka(brokers []string, opts []kgo.Opt, log *slog.Logger) *kafka {
	return &kafka{brokers: brokers, opts: opts, log: log, session: rand.Text(), now: time.Now}
}

func (k *kafka) connect(ctx context.Context) error {
	if k.client != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// The client's own retries are silent, so leave a longer outage to callers.
	client, err := kafkaio.Dial(ctx, k.brokers, k.opts, kgo.RetryTimeout(2*time.Second))
	k.kafkaConn = kafkaConn{client: client, histories: histories{}}
	return err
}

func (k *kafka) close() {
	if k.client != nil {
		k.client.Close()
	}
	k.kafkaConn = kafkaConn{}
}

// errReplaced means that what was read of the topic no longer holds.
var errReplaced = retry.Againf("topic %s was deleted or truncated", KafkaTopic)

// catchUp replays what is new in the topic, or all of it if it was replaced.
func (k *kafka) catchUp(ctx context.Context) error {
	err := k.readOn(ctx)
	if errors.Is(err, errReplaced) {
		k.close() // The client insists on the topic that it first saw.
		if err = k.connect(ctx); err == nil {
			err = k.readOn(ctx)
		}
	}
	if err != nil {
		k.close()
		return fmt.Errorf("read the registry: %w", err)
	}
	return nil
}

func (k *kafka) readOn(ctx context.Context) error {
	partitions, err := k.client.Partitions(ctx, KafkaTopic)
	switch {
	case err != nil:
		return err
	case partitions == 0 && k.found:
		return errReplaced
	case partitions == 0:
		return nil
	}
	err = k.replay(ctx)
	_, gone := errors.AsType[*kafkaio.TopicGoneError](err)
	if _, lost := errors.AsType[*unbottle.DataLossError](err); gone || lost {
		return fmt.Errorf("%w while it was being read", errReplaced)
	}
	return err
}

// replay reads until a fetch finds nothing more. Stopping at an end that was
// listed earlier could miss the commit for which others were just compacted.
func (k *kafka) replay(ctx context.Context) error {
	start, end, err := k.client.Bounds(ctx, kafkaio.Partition{Topic: KafkaTopic})
	if err != nil {
		return err
	}
	if !k.found || start != k.start {
		k.found, k.start, k.next, k.histories = true, start, start, histories{}
	}
	for {
		records, next, err := k.client.Read(ctx, KafkaTopic, k.next, 0)
		if err == nil && next == k.next && next < end {
			err = retry.Againf("topic %s gave no records at offset %d, though it reached %d", KafkaTopic, next, end)
		}
		if err != nil || next == k.next {
			return err
		}
		for _, record := range records {
			if err := k.histories.replay(record); err != nil {
				k.log.Warn("ignoring a foreign record in the registry", "topic", KafkaTopic, "offset", record.Offset, "error", err)
			}
		}
		k.next = next
	}
}

func (k *kafka) names(ctx context.Context) (names []string, err error) {
	err = k.catchUp(ctx)
	for name, h := range k.histories {
		if h.nodes[Head] != nil || len(h.newer) > 0 {
			names = append(names, name)
		}
	}
	return names, err
}

func (k *kafka) read(ctx context.Context, name string) (Snapshot, error) {
	if err := k.catchUp(ctx); err != nil {
		return Snapshot{}, err
	}
	return k.histories.snapshot(name, k.session, k.now())
}

func (*kafka) watch(string) (func(context.Context), error) {
	return func(ctx context.Context) { _ = retry.Sleep(ctx, pollEvery) }, nil
}

func (k *kafka) commit(ctx context.Context, name string, base Snapshot, changes Nodes) error {
	record, h := commitRecord{}, k.histories[name]
	if changes[Live] != nil {
		record.Session = k.session
	}
	if h == nil || h.nodes == nil || len(h.keys) >= maxKeys {
		record.Whole, changes = true, base.Nodes.with(changes)
		if h != nil && changes[Live] != nil && record.Session == "" {
			record.Session = h.session
		}
	}
	record.Nodes = map[string]json.RawMessage{}
	for node, data := range changes {
		record.Nodes[node] = data
	}
	return k.propose(ctx, name, base, record)
}

// remove leaves one empty commit for good, so that none that lost to it or to
// an earlier one can ever come to count.
func (k *kafka) remove(ctx context.Context, name string, base Snapshot) error {
	if !base.Exists() {
		return nil
	}
	return k.propose(ctx, name, base, commitRecord{Whole: true, Nodes: map[string]json.RawMessage{}})
}

// propose appends a commit, and reads on to learn whether it counted.
func (k *kafka) propose(ctx context.Context, name string, base Snapshot, record commitRecord) error {
	if k.revision(name) != base.revision {
		return ErrConflict
	}
	record.Version, record.Seen = recordVersion, k.next
	value, err := json.Marshal(record)
	if err == nil {
		err = k.prepareTopic(ctx)
	}
	if err != nil {
		return err
	}
	offset, err := k.client.Append(ctx, KafkaTopic, []byte(recordKey(name, commitKind, rand.Text())), value)
	if err != nil {
		return k.abandon(err)
	}
	if err := k.catchUp(ctx); err != nil {
		return err
	}
	h := k.histories[name]
	if h == nil || h.counted != offset+1 {
		return ErrConflict
	}
	var deletions errgroup.Group
	for _, key := range h.obsolete(name) {
		deletions.Go(func() error {
			_, err := k.client.Append(ctx, KafkaTopic, []byte(key), nil)
			return err
		})
	}
	return k.abandon(deletions.Wait())
}

func (k *kafka) revision(name string) int64 {
	if h := k.histories[name]; h != nil {
		return h.revision
	}
	return 0
}

// abandon drops the client after a failed append, which it would keep trying.
func (k *kafka) abandon(err error) error {
	if err != nil {
		k.close()
	}
	return err
}

// prepareTopic creates the topic, or checks that it will keep what we write.
func (k *kafka) prepareTopic(ctx context.Context) error {
	if k.writable {
		return nil
	}
	_, err := k.client.EnsureTopic(ctx, KafkaTopic, kafkaio.RegistrySpec())
	if errors.Is(err, kerr.TopicAlreadyExists) || errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("%w (%w)", ErrConflict, err) // The topic is just being created.
	}
	k.writable = err == nil
	return err
}

func (k *kafka) renew(ctx context.Context, name string) error {
	if h := k.histories[name]; h == nil || h.session != k.session || k.now().Sub(h.renewed).Abs() < heartbeatEvery {
		return nil
	}
	_, err := k.client.Append(ctx, KafkaTopic, []byte(recordKey(name, heartbeatKind, k.session)), heartbeatValue)
	return k.abandon(err)
}
