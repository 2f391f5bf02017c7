// Package state is what a relay keeps in its own compacted topic: how far it has
// come, which topics are its own, and its format's notes. docs/relay.md describes it.
package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	version = 1

	checkpointKey = "checkpoint"
	topicPrefix   = "topic/"
	notePrefix    = "note/"
)

// ErrDamaged means that a relay's last checkpoint cannot be read.
var ErrDamaged = errors.New("a damaged checkpoint")

// The longest namespace and the longest name fit Kafka's 249 characters.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,140}$`)

// CheckName explains why a name cannot be a relay's.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot be a relay's name: use 1 to 140 letters, digits, dots, hyphens and underscores", name)
	}
	return nil
}

// Topic holds a relay's state. Its group and its transactional id have the same name.
func Topic(namespace, name string) string { return namespace + "._relay-" + name }

// NameOf returns the relay whose state a topic holds, if any.
func NameOf(namespace, topic string) (name string, found bool) {
	return strings.CutPrefix(topic, Topic(namespace, ""))
}

// Spec is for the topic. Short segments let compaction keep it small.
func Spec(replicas int) kafkaio.TopicSpec {
	return kafkaio.TopicSpec{Partitions: 1, Replicas: int16(replicas), Compact: true, SegmentAge: 10 * time.Minute}
}

// Checkpoint ends each of a relay's Kafka transactions.
type Checkpoint struct {
	Version int    `json:"version"`
	Format  string `json:"format"`
	// Position follows the last source transaction that is written whole.
	Position unbottle.Position `json:"position"`
	// Awaiting is set if tables are stale or joining there.
	Awaiting bool `json:"awaiting,omitempty"`
	// Partial is set if some of the next one is written.
	Partial *Partial `json:"partial,omitempty"`
}

// Partial says how much of a source transaction is written.
type Partial struct {
	// Of is that transaction's position.
	Of unbottle.Position `json:"of"`
	// Cursor is the format's own.
	Cursor string `json:"cursor"`
}

// Record returns the checkpoint as it is stored.
func (c Checkpoint) Record(topic string) *kgo.Record {
	c.Version = version
	value, _ := json.Marshal(c) //nolint:errchkjson // no field can fail
	return &kgo.Record{Topic: topic, Key: []byte(checkpointKey), Value: value}
}

// Claim is what a relay keeps on a topic that is its own.
type Claim struct {
	// Written commits with the topic's first record.
	Written bool `json:"written,omitempty"`
}

// Record returns the claim on an output topic as it is stored.
func (c Claim) Record(topic, output string) *kgo.Record {
	value, _ := json.Marshal(c) //nolint:errchkjson // no field can fail
	return &kgo.Record{Topic: topic, Key: []byte(topicPrefix + output), Value: value}
}

// NoteRecord stores a format's note, or with nil removes it.
func NoteRecord(topic, key string, value []byte) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(notePrefix + key), Value: value}
}

// State is the sum of the topic's records.
type State struct {
	Checkpoint Checkpoint
	Topics     map[string]Claim
	Notes      map[string][]byte

	damage error // of the last checkpoint
}

// New returns the state of a relay that has not begun.
func New() *State { return &State{Topics: map[string]Claim{}, Notes: map[string][]byte{}} }

// add takes the topic's next record.
func (s *State) add(record *kgo.Record) error {
	key := string(record.Key)
	if output, ok := strings.CutPrefix(key, topicPrefix); ok {
		var claim Claim
		_ = json.Unmarshal(record.Value, &claim) // the key alone makes the topic the relay's
		s.Topics[output] = claim
	} else if note, ok := strings.CutPrefix(key, notePrefix); ok {
		if s.Notes[note] = append([]byte{}, record.Value...); record.Value == nil {
			delete(s.Notes, note)
		}
	} else if key == checkpointKey {
		s.Checkpoint, s.damage = Checkpoint{}, nil
		err := json.Unmarshal(record.Value, &s.Checkpoint)
		if s.Checkpoint.Version > version {
			return retry.Permanentf("topic %s was written by a later release of unbottle: upgrade this one", record.Topic)
		}
		if err == nil && s.Checkpoint.Version < 1 { // or it would pass for a relay that has not begun
			err = errors.New("it has no version")
		}
		if err != nil {
			s.damage = retry.Permanentf("topic %s has %w at offset %d: %w; start the relay over with `unbottle drop --relay`, "+
				"and let only the relay write to that topic", record.Topic, ErrDamaged, record.Offset, err)
		}
	}
	return nil
}

// Read returns what is committed. With await, that includes every transaction that has begun.
// With [ErrDamaged] it still returns the topics and the notes.
func Read(ctx context.Context, client *kafkaio.Client, topic string, await bool) (*State, error) {
	start, end, err := client.Bounds(ctx, kafkaio.Partition{Topic: topic})
	if err != nil {
		return nil, err
	}
	return read(ctx, client, topic, start, end, await)
}

// Last returns the last committed checkpoint, reading little more than that. Its Version is zero
// if there is none.
func Last(ctx context.Context, client *kafkaio.Client, topic string) (Checkpoint, error) {
	start, end, err := client.Bounds(ctx, kafkaio.Partition{Topic: topic})
	for back := int64(16); err == nil; back *= 16 {
		var s *State
		if s, err = read(ctx, client, topic, max(start, end-back), end, false); err == nil && (s.Checkpoint.Version > 0 || end-back <= start) {
			return s.Checkpoint, nil
		}
	}
	return Checkpoint{}, err
}

func read(ctx context.Context, client *kafkaio.Client, topic string, from, to int64, await bool) (*State, error) {
	s := New()
	for record, err := range client.Committed(ctx, kafkaio.Partition{Topic: topic}, from, to, await) {
		if err == nil {
			err = s.add(record)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, s.damage
}
