package producer

// Carrying out a snapshot's plan: topics, schemas, locks, the registry, and then
// the rows. It touches every server.

import (
	"context"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/backfill"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// copyTables publishes the plan's rows, and returns the part that the caller must
// send to end the snapshot. If it fails with pgsource.ErrSnapshotOutrun, the
// tables are as they were.
func (s *session) copyTables(ctx context.Context, snapshot *pgsource.Snapshot, plan tables.SnapshotPlan, last wire.Commit) (*batch.Part, error) {
	// Topics and schemas come first, so that the tables are locked no longer than need be.
	sources := make([]*pgcatalog.Table, len(plan.Copies))
	copies := make([]*wire.LiveTable, len(plan.Copies))
	for i := range plan.Copies {
		sources[i] = plan.Copies[i].Source
		copies[i] = &plan.Copies[i].Table
	}
	if err := s.topics.Assign(ctx, s.tables.Live(), copies...); err != nil {
		return nil, err
	}
	encoders := make([]*encode.Table, len(sources))
	for i, source := range sources {
		encoder, err := s.storeSchemas(ctx, source, *copies[i])
		if err != nil {
			return nil, err
		}
		encoders[i] = encoder
	}
	if err := snapshot.Lock(ctx, s.policy, sources); err != nil {
		return nil, err
	}
	if err := s.announcer.Tables(ctx, plan.Tables()); err != nil {
		return nil, err
	}
	copied, err := backfill.Copy(ctx, backfill.Config{
		Epoch: s.open.Epoch, Workers: s.cfg.CopyWorkers, Send: s.publisher.Send, OnProgress: s.meter.copied, Log: s.log,
	}, snapshot, plan.Copies, encoders)
	if err != nil {
		return nil, err
	}
	after, err := pgcatalog.Read(ctx, s.source.Conn, s.policy.Publication)
	if err != nil {
		return nil, err
	}
	s.requests.Served(plan.Requested)
	return s.tables.EndSnapshot(plan, copied, after, snapshot.LSN, last), nil
}
