package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// streamingTimeout is three times the longest pause between a streaming producer's marks.
const streamingTimeout = 30 * time.Second

// Pruning is what became, or would become, of the tables that are gone.
type Pruning struct {
	// Deleted are the topics that nothing needs any more.
	Deleted []string
	Kept    []KeptTopic
	// LeftOver are the tables that a target still has. Prune never drops them.
	LeftOver []LeftOverTable
}

// Prune finds the topics of tables that are gone, and deletes those that nothing
// needs if really is set. Only deleting needs the source.
func (n *Namespace) Prune(ctx context.Context, source string, targets []string, really bool) (Pruning, error) {
	// Positions are read before the head, so that none is ahead of it.
	consumers, err := n.consumers(ctx, targets)
	if err != nil {
		return Pruning{}, err
	}
	head, state, err := n.existingHead(ctx)
	if err != nil {
		return Pruning{}, err
	}
	gone, err := n.goneTables(ctx, head, state)
	if err != nil {
		return Pruning{}, err
	}
	leftOver, err := leftOverTables(ctx, targets, head.Namespace, gone)
	if err != nil {
		return Pruning{}, err
	}
	plan, err := n.planPruning(ctx, head, state, gone, consumers)
	if err == nil && really && len(plan.unneeded()) > 0 {
		err = n.withoutProducer(ctx, source, state, func(ctx context.Context) error { return n.deleteUnneeded(ctx, plan) })
	}
	if err != nil {
		return Pruning{}, err
	}
	return Pruning{Deleted: plan.unneeded(), Kept: plan.kept(), LeftOver: leftOver}, nil
}

func (n *Namespace) goneTables(ctx context.Context, head *wire.Mark, state *wire.State) ([]unbottle.TableName, error) {
	tables, err := n.everPublished(ctx)
	if err != nil {
		return nil, err
	}
	for _, live := range state.WithTopics() {
		delete(tables, live.Table)
	}
	for _, awaited := range slices.Concat(head.Stale, head.Joining) {
		delete(tables, awaited)
	}
	return slices.Collect(maps.Keys(tables)), nil
}

func (n *Namespace) planPruning(ctx context.Context, head *wire.Mark, state *wire.State, gone []unbottle.TableName, consumers []ConsumerStatus) (*prunePlan, error) {
	cluster, err := n.kafka.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	var topics []string
	for _, table := range gone {
		topics = append(topics, tableTopics(n.name, table)...)
	}
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !cluster.Topics[topic] || state.SingleTopic })

	readers, err := n.readers(ctx, head, state, consumers)
	if err != nil {
		return nil, err
	}
	plan := newPrunePlan(topics, readers)
	plan.spareLive(state)
	return plan, n.observeMarks(ctx, plan, head)
}

// readers lists all who are known to read marks that have been written.
func (n *Namespace) readers(ctx context.Context, head *wire.Mark, state *wire.State, consumers []ConsumerStatus) ([]reader, error) {
	start, _, err := n.kafka.Bounds(ctx, kafkaio.Partition{Topic: wire.MarksTopic(n.name)})
	if err != nil {
		return nil, err
	}
	base, err := n.baseStart(ctx, head)
	if err != nil {
		return nil, err
	}
	readers := []reader{
		{reason: newConsumers, from: max(base, start), tablesAt: head.BaseAt},
		{reason: openBackfills, from: max(foldStart(head.At, state), start)},
	}
	for _, c := range consumers {
		if c.Damage != "" {
			return nil, fmt.Errorf("cannot tell what relay %s has yet to read: %s", c.Name, c.Damage)
		}
		at := position.Reveal(position.Opaque(c.Position))
		if at.Namespace != uint64(head.Namespace) || at.Mark < start { // it must start from the snapshot anyway
			continue
		}
		from, err := n.foldStartAt(ctx, at.Mark)
		if err != nil {
			return nil, err
		}
		readers = append(readers, reader{reason: fmt.Sprintf("%s %s has yet to read it: let it catch up", c.Kind, c.Name), from: max(from, start)})
	}
	return readers, nil
}

func (n *Namespace) foldStartAt(ctx context.Context, offset int64) (int64, error) {
	mark, err := n.marks.At(ctx, offset)
	if err != nil {
		return offset, unlessLost(err)
	}
	state, err := n.marks.State(ctx, mark)
	if err != nil {
		return offset, unlessLost(err)
	}
	if mark.Snapshot != nil {
		offset = mark.OldestMark()
	}
	return foldStart(offset, state), nil
}

// observeMarks shows the plan the marks that it has not seen, up to head.
func (n *Namespace) observeMarks(ctx context.Context, plan *prunePlan, head *wire.Mark) error {
	if len(plan.topics) == 0 {
		return nil
	}
	for mark, err := range n.marks.Between(ctx, plan.next, head.At+1) {
		if err == nil && plan.state == nil {
			plan.state, err = n.marks.State(ctx, mark)
		}
		if err != nil {
			return err
		}
		plan.observe(mark)
	}
	return nil
}

// deleteUnneeded must run while no producer can start.
func (n *Namespace) deleteUnneeded(ctx context.Context, plan *prunePlan) error {
	// A producer that has lost its lock may not know it, and could still mark records of these topics.
	if err := n.marks.Fence(ctx); err != nil {
		return err
	}
	head, _, err := n.existingHead(ctx)
	if err != nil {
		return err
	}
	if err := n.observeMarks(ctx, plan, head); err != nil || len(plan.unneeded()) == 0 {
		return err
	}
	if err := n.kafka.DeleteTopics(ctx, plan.unneeded()...); err != nil {
		return err
	}
	return n.kafka.AwaitDeleted(ctx, plan.unneeded()...)
}

// withoutProducer holds the producer's lock during work, so that no table returns
// meanwhile. A running producer is fenced, and stands by until the lock is free.
func (n *Namespace) withoutProducer(ctx context.Context, source string, state *wire.State, work func(context.Context) error) error {
	if err := n.checkSource(ctx, source, state); err != nil {
		return err
	}
	entry, err := n.registry.Lookup(ctx, n.name)
	if err != nil {
		return err
	}
	if entry.Producer != nil {
		if err := n.awaitStreaming(ctx); err != nil {
			return err
		}
	}
	evict := func(ctx context.Context) error {
		if entry.Producer == nil {
			return fmt.Errorf("a producer of namespace %q is starting: run the same prune again", n.name)
		}
		n.log.Info("asking the producer to stand by for a moment")
		return n.marks.Fence(ctx)
	}
	return pgdial.WithLockNext(ctx, "source", source, pgsource.ProducerLock(n.name), evict, work)
}

// checkSource makes sure that the lock is taken where the producer takes it.
func (n *Namespace) checkSource(ctx context.Context, url string, state *wire.State) error {
	source, err := pgsource.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer source.Close()
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	if err != nil {
		return err
	}
	if server.Standby {
		return errors.New("the source is a standby: point at the primary, or list both and add target_session_attrs=primary")
	}
	return checkSameSource(n.name, state.Source, wire.Source(server.Source))
}

// awaitStreaming waits for a sign that the producer is not taking a snapshot. Fencing
// it would make a keyless table's backfill begin again.
func (n *Namespace) awaitStreaming(ctx context.Context) error {
	head, state, err := n.existingHead(ctx)
	if err != nil {
		return err
	}
	n.log.Info("waiting for the producer's next mark")
	follower := n.marks.Follow(head)
	for begun := time.Now(); time.Since(begun) < streamingTimeout; {
		marks, err := follower.Next(ctx, time.Second)
		if err != nil {
			return err
		}
		for _, mark := range marks {
			state = cmp.Or(mark.State, state)
		}
		if last := len(marks) - 1; last >= 0 && marks[last].Kind == wire.KindStream && len(state.Backfills) == 0 {
			return nil
		}
	}
	return fmt.Errorf("the producer of namespace %q is taking a snapshot, or is stuck: "+
		"run the same prune again once that has ended, or stop it first", n.name)
}
