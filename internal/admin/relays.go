package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	relaystate "github.com/unbottle/unbottle/internal/relay/state"
)

const relayKind = "relay"

// relayNames finds the relays by the topics of their state.
func (n *Namespace) relayNames(cluster kafkaio.Cluster) (names []string) {
	for _, topic := range slices.Sorted(maps.Keys(cluster.Topics)) {
		if name, found := relaystate.NameOf(n.name, topic); found {
			names = append(names, name)
		}
	}
	return names
}

func (n *Namespace) relayRuns(groups kadm.ListedGroups, name string) bool {
	group, listed := groups[relaystate.Topic(n.name, name)]
	return listed && group.State != "Empty" && group.State != "Dead"
}

func (n *Namespace) relays(ctx context.Context, groups kadm.ListedGroups) (relays []ConsumerStatus, err error) {
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range n.relayNames(cluster) {
		at, err := relaystate.Last(ctx, n.kafka, relaystate.Topic(n.name, name))
		relay := ConsumerStatus{Name: name, Kind: relayKind, Running: n.relayRuns(groups, name), Position: at.Position}
		switch {
		case errors.Is(err, relaystate.ErrDamaged):
			relay.Damage = err.Error()
		case err != nil:
			return nil, fmt.Errorf("read the position of relay %s: %w", name, err)
		case at.Version == 0 && !relay.Running: // it was refused, and has neither output nor a position
			continue
		}
		relays = append(relays, relay)
	}
	return relays, nil
}

// relayRemovals removes a relay's state after its output, since it leads there.
func (n *Namespace) relayRemovals(ctx context.Context, cluster kafkaio.Cluster, names []string) (steps []*removal, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	groups, err := kadm.NewClient(n.kafka.Client).ListGroups(ctx)
	if err != nil {
		return nil, kafkaio.Classify(fmt.Errorf("list the consumer groups: %w", err))
	}
	for _, name := range names {
		if n.relayRuns(groups, name) {
			return nil, fmt.Errorf("relay %s is running: stop it and its standbys first; one that has crashed counts for 6 seconds more", name)
		}
		own := relaystate.Topic(n.name, name)
		saved, err := relaystate.Read(ctx, n.kafka, own, false)
		if errors.Is(err, relaystate.ErrDamaged) {
			n.log.Warn("a relay's checkpoint is damaged, which does not hinder its removal", "relay", name)
		} else if err != nil {
			return nil, fmt.Errorf("read the topics of relay %s: %w", name, err)
		}
		for _, topics := range [][]string{slices.Sorted(maps.Keys(saved.Topics)), {own}} {
			topics = slices.DeleteFunc(topics, func(topic string) bool { return !cluster.Topics[topic] })
			step := &removal{remove: func(ctx context.Context) error { return n.kafka.DeleteTopics(ctx, topics...) }}
			for _, topic := range topics {
				step.items = append(step.items, "topic "+topic+" of relay "+name)
			}
			if len(topics) > 0 {
				steps = append(steps, step)
			}
		}
	}
	return steps, nil
}

// DropRelay lists a relay's topics, and removes them if really is set.
func (n *Namespace) DropRelay(ctx context.Context, name string, really bool) (Dropping, error) {
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return Dropping{}, err
	}
	if !slices.Contains(n.relayNames(cluster), name) {
		return Dropping{}, fmt.Errorf("namespace %q has no relay %q: `unbottle status` lists its relays", n.name, name)
	}
	steps, err := n.relayRemovals(ctx, cluster, []string{name})
	if err != nil {
		return Dropping{}, err
	}
	return carryOut(ctx, steps, really)
}
