package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/registry"
)

// removal is one step of a drop. Its remove may correct what it says.
type removal struct {
	items  []string
	note   string
	remove func(context.Context) error
}

// Dropping is what a drop has removed, or would.
type Dropping struct {
	Items []string
	// Notes say what stays, and why.
	Notes []string
}

// Drop lists what a namespace consists of, and removes it if really is set. With
// no source it leaves that alone. It finds what is left of a namespace whose
// marks or registry entry are gone, so a drop that failed can be run again.
func Drop(ctx context.Context, cfg Config, source string, really bool) (dropping Dropping, err error) {
	run := func(ctx context.Context) error {
		dropping, err = drop(ctx, cfg, source, really)
		return err
	}
	if source == "" {
		err = run(ctx)
		return dropping, err
	}
	// Holding the producer's lock keeps one from starting halfway through.
	locking, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	live := fmt.Errorf("a producer of namespace %q is running: stop it and its standbys first", cfg.Namespace)
	err = pgdial.WithLock(locking, "source", source, pgsource.ProducerLock(cfg.Namespace), func() { refuse(live) }, run)
	if errors.Is(context.Cause(locking), live) {
		err = live
	}
	return dropping, err
}

func drop(ctx context.Context, cfg Config, sourceURL string, really bool) (dropping Dropping, err error) {
	n := &Namespace{name: cfg.Namespace, log: cfg.Registry.Logger}
	defer n.Close()
	if n.registry, err = regwriter.Open(ctx, cfg.Registry); err != nil {
		return Dropping{}, err
	}
	entry, unregistered := n.registry.Lookup(ctx, n.name)
	if unregistered != nil && !errors.Is(unregistered, registry.ErrNotFound) {
		return Dropping{}, unregistered
	}
	if p := entry.Producer; p != nil {
		return Dropping{}, fmt.Errorf("a producer of namespace %q is running (pid %d on %s): stop it and its standbys first; "+
			"one that has crashed counts for 15 seconds more", n.name, p.PID, p.Host)
	}

	var steps []*removal
	var state *wire.State
	if unregistered == nil || len(cfg.Brokers) > 0 {
		if err := n.dial(ctx, cfg, entry); err != nil {
			return Dropping{}, err
		}
		_, state, err = n.head(ctx)
		if _, damaged := errors.AsType[*unbottle.DataLossError](err); err != nil && !damaged {
			return Dropping{}, err
		}
		if steps, err = n.topicRemovals(ctx, entry, state); err != nil {
			return Dropping{}, err
		}
	}
	if sourceURL != "" {
		source, err := pgsource.Connect(ctx, sourceURL)
		if err != nil {
			return Dropping{}, err
		}
		defer source.Close()
		first, err := n.sourceRemovals(ctx, source, entry, state)
		if err != nil {
			return Dropping{}, err
		}
		steps = append(first, steps...)
	}
	if unregistered == nil {
		steps = append(steps, &removal{items: []string{"registry entry " + n.name}, remove: func(ctx context.Context) error { return n.registry.Remove(ctx, n.name) }})
	}
	if len(steps) == 0 {
		return Dropping{}, fmt.Errorf("nothing to drop (pass --brokers to look for topics too): %w", unregistered)
	}
	return carryOut(ctx, steps, really)
}

func carryOut(ctx context.Context, steps []*removal, really bool) (dropping Dropping, err error) {
	for _, step := range steps {
		if really {
			if err := step.remove(ctx); err != nil {
				return Dropping{}, fmt.Errorf("%w; run the same drop again to finish", err)
			}
		}
		if dropping.Items = append(dropping.Items, step.items...); step.note != "" {
			dropping.Notes = append(dropping.Notes, step.note)
		}
	}
	return dropping, nil
}

func (n *Namespace) sourceRemovals(ctx context.Context, source *pgsource.Source, entry registry.Namespace, state *wire.State) (steps []*removal, err error) {
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	switch {
	case err != nil:
	case state != nil:
		err = checkSameSource(n.name, state.Source, wire.Source(server.Source))
	case entry.Name != "":
		err = checkSameSource(n.name, wire.Source{SystemID: entry.Source.SystemID, Database: entry.Source.Database}, wire.Source(server.Source))
	}
	if err != nil {
		return nil, err
	}
	slots, err := source.Slots(ctx, n.name)
	if err != nil {
		return nil, err
	}
	for _, slot := range slots {
		steps = append(steps, &removal{items: []string{"slot " + slot.Name}, remove: func(ctx context.Context) error { return source.DropSlot(ctx, slot.Name) }})
	}
	name := pgsource.PublicationName(n.name)
	catalog, err := pgcatalog.Read(ctx, source.Conn, name)
	if err != nil {
		return nil, err
	}
	hasOwn := catalog.Publication != nil && (state == nil || state.OwnsPublication || state.Publication != name)
	if hasOwn || len(slots) > 0 || state != nil || entry.Name != "" { // a mistyped name must find nothing
		triggers, err := n.triggerRemovals(ctx, source.Conn, state, slots, hasOwn)
		if err != nil {
			return nil, err
		}
		steps = append(steps, triggers...)
	}
	if hasOwn {
		steps = append(steps, &removal{items: []string{"publication " + name}, remove: func(ctx context.Context) error { return source.DropPublication(ctx, name) }})
	}
	return steps, nil
}

func (n *Namespace) topicRemovals(ctx context.Context, entry registry.Namespace, state *wire.State) (steps []*removal, err error) {
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	if steps, err = n.relayRemovals(ctx, cluster, n.relayNames(cluster)); err != nil {
		return nil, err
	}
	rows, schemas := []string{wire.RequestsTopic(n.name), wire.MessagesTopic(n.name)}, wire.SchemasTopic(n.name)
	for _, table := range entry.Tables {
		rows = append(rows, table.Topic)
	}
	// With neither marks nor registered tables, the layout may have been either.
	single := slices.Contains(rows, wire.SingleTopic(n.name)) || state != nil && state.SingleTopic
	if single || state == nil && len(entry.Tables) == 0 && cluster.Topics[schemas] {
		rows = append(rows, wire.SingleTopic(n.name))
	}
	if cluster.Topics[schemas] && !single {
		tables, err := n.everPublished(ctx)
		if err != nil {
			return nil, err
		}
		for table := range tables {
			rows = append(rows, tableTopics(n.name, table)...)
		}
	}
	if state != nil {
		for _, table := range state.WithTopics() {
			rows = append(rows, table.Topic)
		}
	}
	slices.Sort(rows)
	// Marks go first, so that consumers hear that the namespace is gone and not that
	// records are. Schemas go last, since they lead to the rest.
	for _, topics := range [][]string{{wire.MarksTopic(n.name)}, slices.Compact(rows), {schemas}} {
		topics = slices.DeleteFunc(topics, func(topic string) bool { return !cluster.Topics[topic] })
		step := &removal{remove: func(ctx context.Context) error { return n.kafka.DeleteTopics(ctx, topics...) }}
		for _, topic := range topics {
			step.items = append(step.items, "topic "+topic)
		}
		if len(topics) > 0 {
			steps = append(steps, step)
		}
	}
	return steps, nil
}
