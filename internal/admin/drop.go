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

// removal is one step of a drop.
type removal struct {
	items  []string
	remove func(context.Context) error
}

// Drop lists what a namespace consists of, and removes it if really is set. With
// no source it leaves that alone. It finds what is left of a namespace whose
// marks or registry entry are gone, so a drop that failed can be run again.
func Drop(ctx context.Context, cfg Config, source string, really bool) (items []string, err error) {
	run := func(ctx context.Context) error {
		items, err = drop(ctx, cfg, source, really)
		return err
	}
	if source == "" {
		err = run(ctx)
		return items, err
	}
	// Holding the producer's lock keeps one from starting halfway through.
	locking, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	live := fmt.Errorf("a producer of namespace %q is running: stop it and its standbys first", cfg.Namespace)
	err = pgdial.WithLock(locking, "source", source, pgsource.ProducerLock(cfg.Namespace), func() { refuse(live) }, run)
	if errors.Is(context.Cause(locking), live) {
		err = live
	}
	return items, err
}

func drop(ctx context.Context, cfg Config, sourceURL string, really bool) (items []string, err error) {
	n := &Namespace{name: cfg.Namespace, log: cfg.Registry.Logger}
	defer n.Close()
	if n.registry, err = regwriter.Open(ctx, cfg.Registry); err != nil {
		return nil, err
	}
	entry, unregistered := n.registry.Lookup(ctx, n.name)
	if unregistered != nil && !errors.Is(unregistered, registry.ErrNotFound) {
		return nil, unregistered
	}
	if p := entry.Producer; p != nil {
		return nil, fmt.Errorf("a producer of namespace %q is running (pid %d on %s): stop it and its standbys first; "+
			"one that has crashed counts for 15 seconds more", n.name, p.PID, p.Host)
	}

	var steps []removal
	var state *wire.State
	if unregistered == nil || len(cfg.Brokers) > 0 {
		if err := n.dial(ctx, cfg, entry); err != nil {
			return nil, err
		}
		_, state, err = n.head(ctx)
		if _, damaged := errors.AsType[*unbottle.DataLossError](err); err != nil && !damaged {
			return nil, err
		}
		if steps, err = n.topicRemovals(ctx, entry, state); err != nil {
			return nil, err
		}
	}
	if sourceURL != "" {
		source, err := pgsource.Connect(ctx, sourceURL)
		if err != nil {
			return nil, err
		}
		defer source.Close()
		first, err := n.sourceRemovals(ctx, source, entry, state)
		if err != nil {
			return nil, err
		}
		steps = append(first, steps...)
	}
	if unregistered == nil {
		steps = append(steps, removal{[]string{"registry entry " + n.name}, func(ctx context.Context) error { return n.registry.Remove(ctx, n.name) }})
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("nothing to drop (pass --brokers to look for topics too): %w", unregistered)
	}

	for _, step := range steps {
		if items = append(items, step.items...); really {
			if err := step.remove(ctx); err != nil {
				return nil, fmt.Errorf("%w; run the same drop again to finish", err)
			}
		}
	}
	return items, nil
}

func (n *Namespace) sourceRemovals(ctx context.Context, source *pgsource.Source, entry registry.Namespace, state *wire.State) (steps []removal, err error) {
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
		steps = append(steps, removal{[]string{"slot " + slot.Name}, func(ctx context.Context) error { return source.DropSlot(ctx, slot.Name) }})
	}
	name := pgsource.PublicationName(n.name)
	catalog, err := pgcatalog.Read(ctx, source.Conn, name)
	if err == nil && catalog.Publication != nil && (state == nil || state.OwnsPublication || state.Publication != name) {
		steps = append(steps, removal{[]string{"publication " + name}, func(ctx context.Context) error { return source.DropPublication(ctx, name) }})
	}
	return steps, err
}

func (n *Namespace) topicRemovals(ctx context.Context, entry registry.Namespace, state *wire.State) (steps []removal, err error) {
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	rows, schemas := []string{wire.RequestsTopic(n.name)}, wire.SchemasTopic(n.name)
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
		step := removal{remove: func(ctx context.Context) error { return n.kafka.DeleteTopics(ctx, topics...) }}
		for _, topic := range topics {
			step.items = append(step.items, "topic "+topic)
		}
		if len(topics) > 0 {
			steps = append(steps, step)
		}
	}
	return steps, nil
}
