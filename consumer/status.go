package consumer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/watermark"
)

// headTimeout keeps a progress bar or a scrape moving while Kafka is away.
const headTimeout = 2 * time.Second

// Status is where a consumer stands. Lags in bytes are distances in the source's
// write-ahead log, behind Head.
type Status struct {
	Namespace string `json:"namespace"`
	// Slot is the source's replication slot. If the source is itself a mirror, Upstream
	// lists for each earlier slot the subscribed tables whose rows came through it.
	Slot     string                          `json:"slot"`
	Upstream map[string][]unbottle.TableName `json:"upstream,omitempty"`
	// SchemaChanges is set if the namespace carries DDL, and the consumer has asked for it.
	SchemaChanges bool `json:"schema_changes,omitempty"`

	// Head is how far the producer has published, and HeadTime when it said so.
	// A live producer says so at least every ten seconds.
	Head     unbottle.LSN `json:"head"`
	HeadTime time.Time    `json:"head_time"`
	// Frontier is the lowest watermark: all commits before it have been read whole.
	Frontier unbottle.LSN `json:"frontier"`
	// Position follows what has been handled, and the lags are its own.
	Position   unbottle.Position `json:"position"`
	LagBytes   uint64            `json:"lag_bytes"`
	LagSeconds float64           `json:"lag_seconds"`

	// Tables and Partitions are the subscribed ones.
	Tables     []TableStatus     `json:"tables"`
	Partitions []PartitionStatus `json:"partitions"`
	// HeldBackBy is the partition that the frontier waits for, if any.
	HeldBackBy *PartitionStatus `json:"held_back_by"`
	// Stale lists the tables that await a snapshot; see [unbottle.Transaction].
	Stale []unbottle.TableName `json:"stale"`
	// Joining lists the tables that a later snapshot will bring. Both are as of Position.
	Joining []unbottle.TableName `json:"joining,omitempty"`
	// Snapshot is set while one is being delivered.
	Snapshot *SnapshotStatus `json:"snapshot"`

	// BufferedBytes and SpilledBytes await delivery, in memory and on disk.
	BufferedBytes int64 `json:"buffered_bytes"`
	SpilledBytes  int64 `json:"spilled_bytes"`

	// These count since Open: the transactions handled, the changes read from
	// them, the bytes of records, and the failed requests that were tried again.
	Transactions int64 `json:"transactions"`
	Changes      int64 `json:"changes"`
	Bytes        int64 `json:"bytes"`
	Retries      int64 `json:"retries"`

	// Active is set while a loop ranges over the consumer and it is no standby.
	Active bool `json:"active"`
}

// TableStatus says how far a table has been read: as far as its slowest partition.
type TableStatus struct {
	Table     unbottle.TableName `json:"table"`
	Watermark unbottle.LSN       `json:"watermark"`
	LagBytes  uint64             `json:"lag_bytes"`
}

// PartitionStatus says how far a partition has been read.
type PartitionStatus struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Watermark is the LSN before which the partition has no unread commit.
	Watermark unbottle.LSN `json:"watermark"`
	LagBytes  uint64       `json:"lag_bytes"`
}

// SnapshotStatus says how much of a snapshot has been read.
type SnapshotStatus struct {
	Rows      int64 `json:"rows"`
	TotalRows int64 `json:"total_rows"`
}

// Status asks Kafka for the head, for up to two seconds, and reports on the rest
// from memory. The Status is filled in even if there is an error: then Head is the
// last one seen.
func (c *Consumer) Status(ctx context.Context) (Status, error) {
	if c.client.Life().Err() != nil {
		return c.status(), fetch.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	head, err := c.client.ReadHead(ctx, c.client.Conn())
	if err != nil {
		return c.status(), fmt.Errorf("find the head of %s: %w", c.config.Namespace, c.client.ExplainMissingTopic(ctx, err))
	}
	c.client.NoteHead(head)
	if known := c.origin.Load(); known.stateAt != head.StateAt {
		state, err := c.client.Conn().Marks.State(ctx, head)
		if err != nil {
			return c.status(), fmt.Errorf("read the state of %s: %w", c.config.Namespace, err)
		}
		c.noteOrigin(head, state)
	}
	return c.status(), nil
}

// origin is where the rows come from, as of the newest state.
type origin struct {
	stateAt  int64
	slot     string
	upstream map[string][]unbottle.TableName
	ddl      bool
}

func (c *Consumer) noteOrigin(head *wire.Mark, state *wire.State) {
	delivered := map[unbottle.TableName]bool{}
	for _, live := range slices.Concat(state.Tables, state.Joining) {
		delivered[live.Table] = c.subscription.Has(live.Table)
	}
	upstream := map[string][]unbottle.TableName{}
	for slot, tables := range state.Upstream {
		for _, table := range tables {
			if delivered[table] {
				upstream[slot] = append(upstream[slot], table)
			}
		}
	}
	c.origin.Store(&origin{head.StateAt, state.Slot, upstream, state.Capture != nil})
}

func (c *Consumer) status() Status {
	shown, head := c.progress.view(), c.client.LastHead()
	at, report := shown.handled, shown.report
	origin := c.origin.Load()
	s := Status{
		Namespace: c.config.Namespace, Slot: origin.slot, Upstream: maps.Clone(origin.upstream), SchemaChanges: origin.ddl && c.config.SchemaChanges,
		Head: head.To, HeadTime: head.Time, Position: at.Position, Stale: at.Stale, Joining: at.Joining, Active: report.Watermarks != nil,
		BufferedBytes: report.BufferedBytes, SpilledBytes: report.SpilledBytes,
		Transactions: c.progress.transactions.Load(), Changes: c.progress.changes.Load(),
		Bytes: c.client.Bytes.Load(), Retries: c.client.Retries.Load(),
	}
	// Before anything is handled, the WAL to go through starts where the stream did.
	began := at.Mark
	if at.Position.IsZero() {
		began = shown.began
	}
	lag := func(lsn unbottle.LSN) uint64 {
		if lsn == 0 && began != nil {
			lsn = began.To
		}
		return uint64(head.To - min(lsn, head.To))
	}
	s.LagBytes = lag(at.Position.LSN())
	if s.LagBytes > 0 && began != nil {
		s.LagSeconds = max(0, s.HeadTime.Sub(began.Time).Seconds())
	}
	if shown.snapshot != nil {
		s.Snapshot = &SnapshotStatus{shown.snapshot.read.Load(), shown.snapshot.total.Load()}
	}
	watermarks := report.Watermarks
	if watermarks == nil {
		watermarks = &assemble.Watermarks{Frontier: at.Position.LSN(), Idle: at.Position.LSN()}
	}
	c.describeWatermarks(&s, watermarks, shown.state, lag)
	return s
}

func (c *Consumer) describeWatermarks(s *Status, watermarks *assemble.Watermarks, state *wire.State, lag func(unbottle.LSN) uint64) {
	behind := watermarks.Behind()
	describe := func(p watermark.Partition) PartitionStatus {
		lsn, ok := behind[p]
		if !ok {
			lsn = watermarks.Idle
		}
		return PartitionStatus{p.Topic, p.Number, lsn, lag(lsn)}
	}
	s.Frontier = watermarks.Frontier
	if watermarks.HeldBackBy != (watermark.Partition{}) {
		s.HeldBackBy = new(describe(watermarks.HeldBackBy))
	}
	byTopic := map[string]unbottle.LSN{} // tables may share one
	for _, table := range state.Tables {
		if !c.subscription.Has(table.Table) {
			continue
		}
		lowest, seen := byTopic[table.Topic]
		if !seen {
			lowest = watermarks.Idle
			for number := range table.Partitions {
				if c.subscription.Owns(number) {
					partition := describe(watermark.Partition{Topic: table.Topic, Number: number})
					s.Partitions = append(s.Partitions, partition)
					lowest = min(lowest, partition.Watermark)
				}
			}
			byTopic[table.Topic] = lowest
		}
		s.Tables = append(s.Tables, TableStatus{table.Table, lowest, lag(lowest)})
	}
}
