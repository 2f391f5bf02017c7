package histories

// The snapshots that a history's statements run into.

import (
	"context"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
)

// snapshotPause is the longest pause before a transaction, which spreads a round over a snapshot.
const snapshotPause = 400 * time.Millisecond

type requests struct {
	made, served int64
	restated     bool
}

func (r *run) beginFirstSnapshot(alive context.Context) error {
	if err := r.start(context.WithoutCancel(alive)); err != nil {
		return err
	}
	r.pausing = true
	return poll(alive, "the producer's start", func(ctx context.Context) (streams bool, err error) {
		err = r.source.QueryRow(context.WithoutCancel(ctx), `SELECT EXISTS (SELECT FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid
			WHERE database = current_database() AND state <> 'startup')`).Scan(&streams)
		return streams, err
	})
}

func (r *run) askSnapshot(ctx context.Context, table string) error {
	client, err := kafkaio.Dial(ctx, r.config.Brokers, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	var tables []unbottle.TableName
	if table != "" {
		tables = append(tables, unbottle.TableName{Schema: "public", Name: table})
	}
	r.pausing, r.requests.restated = true, r.requests.restated || table == ""
	r.requests.made++
	_, err = marklog.Ask(ctx, client, wire.RequestsTopic(namespace), tables)
	return err
}

func (r *run) awaitSnapshots(alive context.Context) error {
	if r.requests.served == r.requests.made {
		return nil
	}
	r.requests.served = r.requests.made
	client, err := kafkaio.Dial(alive, r.config.Brokers, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	marks := marklog.New(client, wire.MarksTopic(namespace))
	return poll(alive, "a snapshot that was asked for", func(ctx context.Context) (bool, error) {
		head, err := marks.Head(ctx)
		if err != nil {
			return false, err
		}
		state, err := marks.State(ctx, head.Mark)
		return err == nil && state.NextRequest >= r.requests.made && !state.Restating && len(state.Requested) == 0, err
	})
}
