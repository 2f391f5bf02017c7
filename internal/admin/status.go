package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/registry"
)

// Status is what `unbottle status --json` prints.
type Status struct {
	Namespace string             `json:"namespace"`
	Source    registry.Source    `json:"source"`
	Producer  *registry.Producer `json:"producer"`
	// DDL is set from the first snapshot that has the schema.
	DDL bool `json:"ddl,omitempty"`
	// Seeded is set once the first snapshot counts.
	Seeded bool `json:"seeded"`
	// Seeding is set while the first snapshot, or that of a reseeding, is being taken.
	Seeding bool `json:"seeding"`
	// SnapshotExpired is set if retention has dropped part of the newest one of all tables.
	SnapshotExpired bool             `json:"snapshot_expired"`
	Head            unbottle.LSN     `json:"head"`
	HeadTime        time.Time        `json:"head_time"`
	Slot            *SlotStatus      `json:"slot"`
	Tables          []TableStatus    `json:"tables"`
	LeftOut         []LeftOutStatus  `json:"left_out"`
	Consumers       []ConsumerStatus `json:"consumers"`

	// Joining are the tables that consumers get with a snapshot to come.
	Joining       []unbottle.TableName `json:"joining"`
	Backfills     []BackfillStatus     `json:"backfills"`
	BackfillTotal Progress             `json:"backfill_total"`
	Stalled       []StalledStatus      `json:"stalled"`
}

// SlotStatus is the namespace's replication slot.
type SlotStatus struct {
	Name          string `json:"name"`
	Lost          bool   `json:"lost"`
	LagBytes      int64  `json:"lag_bytes"`
	RetainedBytes int64  `json:"retained_bytes"`
	SpareBytes    *int64 `json:"spare_bytes"` // before max_slot_wal_keep_size, if set
}

// TableStatus is a live table.
type TableStatus struct {
	registry.Table
	// TopicRecords counts all that was ever written to its topic.
	TopicRecords int64 `json:"topic_records"`
	// LSN is how far its changes are published, unless it is stale.
	LSN   unbottle.LSN `json:"lsn"`
	Stale bool         `json:"stale"`
}

// LeftOutStatus is a table that the producer's patterns seem to choose, and that is
// not published.
type LeftOutStatus struct {
	unbottle.TableName
	// Cause is unfit, left, unlogged, child or extension. Reason has the remedy.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}

// ConsumerStatus is a group, a relay or a sink.
type ConsumerStatus struct {
	Name     string            `json:"name"`
	Kind     string            `json:"kind"`
	Running  bool              `json:"running"`
	Position unbottle.Position `json:"position"`
	LSN      unbottle.LSN      `json:"lsn"`
	// LagBytes is the source's WAL between it and the head, and LagSeconds the age
	// of the oldest published transaction that it has not handled.
	LagBytes   int64   `json:"lag_bytes"`
	LagSeconds float64 `json:"lag_seconds"`
	Expired    bool    `json:"expired"`
	// WaitingFor is "ddl", "lock" or "snapshot" while a sink waits, and Waiting says more.
	WaitingFor  string `json:"waiting_for,omitempty"`
	Waiting     string `json:"waiting,omitempty"`
	BlockingPID int    `json:"blocking_pid,omitempty"`
	// Damage says why a relay's position cannot be read, with the remedy.
	Damage string `json:"damage,omitempty"`
}

// Status looks at Kafka and the registry, and at the source and targets if given.
func (n *Namespace) Status(ctx context.Context, source string, targets []string) (s Status, err error) {
	entry, err := n.registry.Lookup(ctx, n.name)
	if err != nil {
		return s, err
	}
	s = Status{Namespace: n.name, Source: entry.Source, Producer: entry.Producer}
	// Positions are read before the head, so that none is ahead of it.
	consumers, err := n.consumers(ctx, targets)
	if err != nil {
		return s, err
	}
	head, state, err := n.existingHead(ctx)
	if err != nil {
		return s, err
	}
	s.Seeded, s.Seeding, s.HeadTime, s.DDL = head.BaseAt != wire.None, head.Seeding, head.Time, state.Capture != nil
	if s.Head, err = n.published(ctx, head); err != nil {
		return s, err
	}
	if err := n.describeBackfills(ctx, &s, head); err != nil {
		return s, err
	}
	s.Consumers, s.LeftOut = []ConsumerStatus{}, []LeftOutStatus{}
	for _, t := range state.LeftOut {
		s.LeftOut = append(s.LeftOut, LeftOutStatus{t.Table, t.Cause, t.Reason})
	}
	if s.SnapshotExpired, err = n.snapshotExpired(ctx, head); err != nil {
		return s, err
	}
	for _, c := range consumers {
		if c.Damage != "" {
			s.Consumers = append(s.Consumers, c)
			continue
		}
		// A sink that has yet to load its snapshot is known only by its name.
		if c.Position.IsZero() && (c.Name == n.name || c.Kind == relayKind) || position.Reveal(position.Opaque(c.Position)).Namespace == uint64(head.Namespace) {
			if err := n.measureLag(ctx, &c, head, s.Head); err != nil {
				return s, err
			}
			c.Expired = c.Expired || c.Position.IsZero() && s.SnapshotExpired
			s.Consumers = append(s.Consumers, c)
		}
	}
	if s.Tables, err = n.tables(ctx, head, state, s.Head); err == nil && source != "" && state.Slot != "" {
		s.Slot, err = n.slot(ctx, source, state)
	}
	return s, err
}

// published returns how far consumers can read. They get nothing of seeding marks.
func (n *Namespace) published(ctx context.Context, head *wire.Mark) (unbottle.LSN, error) {
	if !head.Seeding {
		return head.To, nil
	}
	if head.BaseAt == wire.None {
		return 0, nil
	}
	first, err := n.marks.Search(ctx, func(m *wire.Mark) bool { return m.At >= head.At || m.At > head.BaseAt && m.Seeding })
	if first == nil {
		return 0, err
	}
	return first.From, err
}

func (n *Namespace) snapshotExpired(ctx context.Context, head *wire.Mark) (bool, error) {
	needed, err := n.baseStart(ctx, head)
	if err != nil {
		return false, err
	}
	start, _, err := n.kafka.Bounds(ctx, kafkaio.Partition{Topic: wire.MarksTopic(n.name)})
	return head.BaseAt != wire.None && needed < start, err
}

func (n *Namespace) tables(ctx context.Context, head *wire.Mark, state *wire.State, published unbottle.LSN) ([]TableStatus, error) {
	tables, topics := []TableStatus{}, []string{wire.MarksTopic(n.name)} // no topics would mean all
	for _, t := range state.Tables {
		topics = append(topics, t.Topic)
	}
	ends, err := kadm.NewClient(n.kafka.Client).ListEndOffsets(ctx, slices.Compact(topics)...)
	if err != nil {
		return nil, kafkaio.Classify(fmt.Errorf("list the topics' offsets: %w", err))
	}
	stale := setOf(head.Stale)
	for _, t := range state.Tables {
		status := TableStatus{Table: registry.Table{TableName: t.Table, Topic: t.Topic, Partitions: t.Partitions}}
		if status.Stale = stale[t.Table]; !status.Stale {
			status.LSN = published
		}
		for _, end := range ends[t.Topic] {
			status.TopicRecords += max(end.Offset, 0)
		}
		tables = append(tables, status)
	}
	return tables, nil
}

func (n *Namespace) slot(ctx context.Context, url string, state *wire.State) (*SlotStatus, error) {
	source, err := pgsource.Connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	if err == nil {
		err = checkSameSource(n.name, state.Source, wire.Source(server.Source))
	}
	if err != nil {
		return nil, err
	}
	slot, err := source.Slot(ctx, n.name, state.Slot)
	if slot == nil {
		return &SlotStatus{Name: state.Slot, Lost: true}, err
	}
	return &SlotStatus{slot.Name, slot.Lost, slot.LagBytes, slot.RetainedBytes, slot.SpareBytes}, nil
}

// consumers lists every group that reads the marks, every relay, and every sink of the targets.
func (n *Namespace) consumers(ctx context.Context, targets []string) (consumers []ConsumerStatus, err error) {
	admin := kadm.NewClient(n.kafka.Client)
	groups, err := admin.ListGroups(ctx)
	if err != nil {
		return nil, kafkaio.Classify(fmt.Errorf("list the consumer groups: %w", err))
	}
	for name, committed := range admin.FetchManyOffsets(ctx, groups.Groups()...) {
		saved, _ := committed.Fetched.Lookup(wire.MarksTopic(n.name), 0)
		if at, err := unbottle.ParsePosition(saved.Metadata); err == nil && !at.IsZero() {
			consumers = append(consumers, ConsumerStatus{Name: name, Kind: "group", Running: groups[name].State != "Empty", Position: at})
		}
	}
	slices.SortFunc(consumers, func(a, b ConsumerStatus) int { return cmp.Compare(a.Name, b.Name) })
	relays, err := n.relays(ctx, groups)
	if err != nil {
		return nil, err
	}
	consumers = append(consumers, relays...)
	for _, target := range targets {
		sinks, err := sinkstate.List(ctx, target)
		if err != nil {
			return nil, err
		}
		for _, sink := range sinks {
			consumers = append(consumers, ConsumerStatus{
				Name: sink.Name, Kind: "sink", Running: sink.Running, Position: sink.Position,
				WaitingFor: sink.Waiting.For, Waiting: sink.Waiting.Text, BlockingPID: sink.Waiting.BlockingPID,
			})
		}
	}
	return consumers, nil
}

func (n *Namespace) measureLag(ctx context.Context, c *ConsumerStatus, head *wire.Mark, published unbottle.LSN) error {
	offset := position.Reveal(position.Opaque(c.Position)).Mark
	if c.LSN = c.Position.LSN(); c.Position.IsZero() {
		if offset = head.BaseAt; offset == wire.None {
			return nil
		}
	} else {
		c.LagBytes = max(int64(published)-int64(c.LSN), 0)
	}
	at, err := n.marks.At(ctx, offset)
	if _, c.Expired = errors.AsType[*unbottle.DataLossError](err); c.Expired {
		return nil
	}
	if err == nil && c.Position.IsZero() {
		c.LagBytes = max(int64(published)-int64(at.To), 0)
	}
	// Marks that bring nothing to handle are no lag.
	if err == nil && c.LSN >= at.To {
		from := at
		at, err = n.marks.Search(ctx, func(m *wire.Mark) bool {
			return m.At > from.At && (m.Last != from.Last || m.BaseAt != from.BaseAt)
		})
	}
	// Of a reseeding, only the snapshot is there to handle.
	if seeding := at; err == nil && at != nil && at.Seeding {
		at, err = n.marks.Search(ctx, func(m *wire.Mark) bool { return m.BaseAt > seeding.At })
	}
	if at != nil {
		c.LagSeconds = max(time.Since(at.Time).Seconds(), 0)
	}
	return err
}
