package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	recordVersion = 1
	// liveFor is how long the live node outlasts its last heartbeat.
	liveFor = 15 * time.Second

	commitKind, heartbeatKind = "commit", "alive"
)

var keyPattern = regexp.MustCompile(`^([a-z0-9-]+)/(` + commitKind + `|` + heartbeatKind + `)/(\w+)$`)

func recordKey(name, kind, id string) string { return name + "/" + kind + "/" + id }

// commitRecord changes a namespace, if it counts.
//
// Kafka has no conditional write, so readers judge: a commit counts unless
// another, counted or not, landed after its writer had looked. Under a shared
// key, compaction would keep the loser of a race and drop the winner. So each
// commit has a key of its own, which is deleted only once a later, whole commit
// has counted. Removing any of the earlier ones cannot change the verdict on
// that commit or on those after it.
type commitRecord struct {
	Version int `json:"version"`
	// Seen is the offset up to which the writer had read.
	Seen int64 `json:"seen"`
	// Whole is set if Nodes replaces all nodes. Otherwise null deletes one.
	Whole bool `json:"whole,omitempty"`
	// Session, if set, names the heartbeats that keep the live node from now on.
	Session string                     `json:"session,omitempty"`
	Nodes   map[string]json.RawMessage `json:"nodes"`
}

var heartbeatValue = fmt.Appendf(nil, `{"version":%d}`, recordVersion)

// history is what the records of one namespace amount to.
type history struct {
	nodes    Nodes // nil until a whole commit counts
	whole    int64 // the offset of the last whole commit that counted
	counted  int64 // the offset after the last commit that counted
	revision int64 // the offset after the last commit
	session  string
	renewed  time.Time
	// keys holds the offset of each key that has not been deleted.
	keys map[string]int64
	// newer holds the format version of those keys that we cannot read.
	newer map[string]int
}

// histories is a replay of the topic.
type histories map[string]*history

// replay takes the topic's next record. One that it reports as an error is
// left out, as it is by every other reader.
func (all histories) replay(record *kgo.Record) error {
	parts := keyPattern.FindStringSubmatch(string(record.Key))
	if parts == nil {
		return fmt.Errorf("its key %.80q is not the registry's", record.Key)
	}
	key, name, kind, id := parts[0], parts[1], parts[2], parts[3]
	if all[name] == nil {
		all[name] = &history{keys: map[string]int64{}, newer: map[string]int{}}
	}
	h := all[name]
	if record.Value == nil {
		delete(h.keys, key)
		delete(h.newer, key)
		return nil
	}
	h.keys[key] = record.Offset
	if kind == heartbeatKind {
		if id == h.session {
			h.renewed = record.Timestamp
		}
		return nil
	}
	previous := h.revision
	h.revision = record.Offset + 1
	var commit commitRecord
	err := json.Unmarshal(record.Value, &commit)
	switch {
	case commit.Version > recordVersion:
		h.newer[key] = commit.Version
	case err != nil:
		return err
	case commit.Version < 1:
		return errors.New("it has no format version")
	case previous <= commit.Seen && commit.Seen <= record.Offset:
		h.apply(commit, record)
	}
	return nil
}

func (h *history) apply(commit commitRecord, record *kgo.Record) {
	h.counted = record.Offset + 1
	if commit.Whole {
		h.nodes, h.whole = Nodes{}, record.Offset
	}
	if h.nodes == nil {
		return // What this commit builds on is gone.
	}
	for node, data := range commit.Nodes {
		if h.nodes[node] = data; string(data) == "null" {
			delete(h.nodes, node)
		}
	}
	if commit.Session != "" {
		h.session, h.renewed = commit.Session, record.Timestamp
	}
}

// snapshot returns a namespace as it stands for the given session.
func (all histories) snapshot(name, session string, now time.Time) (Snapshot, error) {
	h := all[name]
	if h == nil {
		return Snapshot{}, nil
	}
	for _, version := range h.newer {
		return Snapshot{}, retry.Permanentf("topic %s describes namespace %q in format version %d, and this build "+
			"reads up to %d: upgrade unbottle", KafkaTopic, name, version, recordVersion)
	}
	nodes := h.nodes.with(nil)
	if now.Sub(h.renewed) > liveFor {
		delete(nodes, Live)
	}
	return Snapshot{nodes, nodes[Live] != nil && h.session == session, h.revision}, nil
}

// obsolete lists the namespace's keys that no reader needs any more.
func (h *history) obsolete(name string) (keys []string) {
	for key, offset := range h.keys {
		if keyPattern.FindStringSubmatch(key)[2] == commitKind {
			if offset < h.whole {
				keys = append(keys, key)
			}
		} else if h.nodes[Live] == nil || key != recordKey(name, heartbeatKind, h.session) {
			keys = append(keys, key)
		}
	}
	return keys
}
