package kafkaio

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// BatchOverhead is room for a batch's and a record's headers.
	BatchOverhead = 1 << 10
	// DefaultBatchBytes is just under Kafka's default max.message.bytes.
	DefaultBatchBytes = 1 << 20
	// LargestBatchBytes leaves franz-go's largest request room for its headers.
	LargestBatchBytes = 1000 << 20

	defaultReplicas = 3
)

// The topic settings that unbottle sets.
const (
	cleanupPolicy   = "cleanup.policy"
	maxMessageBytes = "max.message.bytes"
	minInSync       = "min.insync.replicas"
	retentionBytes  = "retention.bytes"
	retentionMillis = "retention.ms"
	segmentMillis   = "segment.ms"
	uncleanElection = "unclean.leader.election.enable"

	unlimited = "-1"
)

// TopicSpec is what a topic is created with, as far as the cluster allows.
type TopicSpec struct {
	Partitions int32
	// Replicas is the replication factor; zero means three, or as many brokers
	// as there are, up or down.
	Replicas int16
	// Retention is how long records are kept; zero means for ever.
	Retention time.Duration
	// MaxBatchBytes is the topic's max.message.bytes.
	MaxBatchBytes int
	// KeepAll refuses a topic whose records Kafka would expire.
	KeepAll bool
	// Compact keeps only each key's last record.
	Compact bool
	// EitherPolicy accepts a topic that is compacted or keeps all, whichever a new one would be.
	EitherPolicy bool
	// SegmentAge is how long new records may stay out of compaction's reach;
	// zero leaves it to the broker.
	SegmentAge time.Duration
}

// TopicOptions are a producer's choices for its topics. The producer creates, and
// doctor validates, the specs that follow from them.
type TopicOptions struct {
	Partitions, Replicas int
	Retention            time.Duration
	MaxRowBytes          int
}

// Check refuses choices that are out of range.
func (o TopicOptions) Check() error {
	// An update carries two rows, and Kafka's batches end at 1 GiB.
	const largestRow, shortestRetention = 400 << 20, time.Second
	problems := []error{
		within("number of partitions", o.Partitions, 1, 10_000),
		within("replication factor", o.Replicas, 0, 100),
		within("row size limit", o.MaxRowBytes, 1, largestRow),
	}
	if o.Retention != 0 && o.Retention < shortestRetention {
		problems = append(problems, fmt.Errorf("a retention of %s is too short: give %s or more, or none", o.Retention, shortestRetention))
	}
	return errors.Join(problems...)
}

func within(what string, value, low, high int) error {
	if low <= value && value <= high {
		return nil
	}
	return fmt.Errorf("the %s is %d: choose one from %d to %d", what, value, low, high)
}

// RowSpec is for the topics that hold tables' rows.
func (o TopicOptions) RowSpec() TopicSpec {
	return TopicSpec{
		Partitions: int32(o.Partitions), Replicas: int16(o.Replicas), Retention: o.Retention,
		MaxBatchBytes: 2*o.MaxRowBytes + 2*DefaultBatchBytes, // an update's two rows, and all else
	}
}

// ControlSpec is for _marks, _schemas and _requests.
func (o TopicOptions) ControlSpec() TopicSpec {
	return TopicSpec{Partitions: 1, Replicas: int16(o.Replicas), MaxBatchBytes: wire.MaxMarkBytes + BatchOverhead, KeepAll: true}
}

// RegistrySpec is for a kafka:// registry. Compaction spares the newest segment,
// which by default would gather a week of heartbeats for each new reader.
func RegistrySpec() TopicSpec {
	return TopicSpec{Partitions: 1, Compact: true, SegmentAge: 10 * time.Minute, MaxBatchBytes: 32 << 20}
}

// configs returns the topic settings that the spec stands for.
func (s TopicSpec) configs() map[string]string {
	configs := map[string]string{
		cleanupPolicy:   "delete",
		uncleanElection: "false",
		minInSync:       strconv.Itoa(s.inSyncReplicas()),
		retentionBytes:  unlimited,
		retentionMillis: unlimited,
	}
	if s.MaxBatchBytes > 0 {
		configs[maxMessageBytes] = strconv.Itoa(s.MaxBatchBytes)
	}
	if s.Retention > 0 {
		configs[retentionMillis] = strconv.FormatInt(s.Retention.Milliseconds(), 10)
	}
	if s.SegmentAge > 0 {
		configs[segmentMillis] = strconv.FormatInt(s.SegmentAge.Milliseconds(), 10)
	}
	if s.Compact {
		configs[cleanupPolicy] = "compact"
	}
	return configs
}

func (s TopicSpec) inSyncReplicas() int { return int(min(2, max(1, s.Replicas))) }

// check refuses a topic whose settings would lose records.
func (s TopicSpec) check(t Topic) error {
	policy := t.Configs[cleanupPolicy]
	switch {
	case s.EitherPolicy && policy == "compact":
		return nil
	case s.EitherPolicy:
		return t.checkUnlimited()
	case s.Compact && policy != "compact":
		return retry.Permanentf("topic %s has cleanup.policy=%q, so its records would expire or grow for ever: "+
			"set cleanup.policy=compact on it, and segment.ms=%d if the cluster allows", t.Name, policy, s.SegmentAge.Milliseconds())
	case !s.Compact && strings.Contains(policy, "compact"):
		return retry.Permanentf("topic %s is compacted, and compaction removes records that transactions need to be whole: "+
			"set cleanup.policy=delete on it", t.Name)
	case s.KeepAll:
		return t.checkUnlimited()
	}
	return nil
}

// Topic is a topic as it was found or made, or as it would be made.
type Topic struct {
	Name       string
	Partitions int32
	Replicas   int
	Configs    map[string]string
}

// note records a setting, if it is one that matters here.
func (t Topic) note(key string, value *string) {
	switch key {
	case cleanupPolicy, maxMessageBytes, minInSync, retentionBytes, retentionMillis, uncleanElection:
		if value != nil {
			t.Configs[key] = *value
		}
	}
}

func (t Topic) checkUnlimited() error {
	for _, key := range []string{retentionMillis, retentionBytes} {
		if value, ok := t.Configs[key]; ok && value != unlimited {
			return retry.Permanentf("topic %s has %s=%s, but its old records are needed: "+
				"set %[2]s=-1 on it", t.Name, key, value)
		}
	}
	return nil
}

// BatchBytes returns how large a batch of the topic may be.
func (t Topic) BatchBytes() int {
	limit, err := strconv.Atoi(t.Configs[maxMessageBytes])
	if err != nil {
		return DefaultBatchBytes
	}
	return min(max(limit, 2*BatchOverhead), LargestBatchBytes)
}

// Warnings says what the loss of a broker would cost, and the remedies.
func (t Topic) Warnings() (warnings []string) {
	if t.Configs[uncleanElection] == "true" {
		warnings = append(warnings, fmt.Sprintf("topic %s can lose acknowledged records: set unclean.leader.election.enable=false on it", t.Name))
	}
	inSync, _ := strconv.Atoi(t.Configs[minInSync]) // zero if the cluster does not say
	switch {
	case t.Replicas > 1 && inSync == 1:
		warnings = append(warnings, fmt.Sprintf("topic %s acknowledges records that only one broker has: set min.insync.replicas=2 on it", t.Name))
	case t.Replicas > 1 && inSync >= t.Replicas:
		warnings = append(warnings, fmt.Sprintf("topic %s needs all of its %d replicas, so losing a broker stops the stream: "+
			"add a replica with kafka-reassign-partitions.sh", t.Name, t.Replicas))
	}
	return warnings
}
