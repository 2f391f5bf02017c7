package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
)

// relayInTurn times produce on the backlog, and then a relay on what that has published.
var relayInTurn = afresh("relay", func(ctx context.Context, t *trial) (replay, error) {
	p := pipeline{trial: t, namespace: t.lab.newName()}
	client, err := kafkaio.Dial(ctx, []string{t.lab.broker}, nil)
	if err != nil {
		return nil, err
	}
	t.atEnd(client.Close)
	relayed := func(enough func(state.Checkpoint) bool) condition {
		return func(ctx context.Context) (bool, error) {
			time.Sleep(50 * time.Millisecond) // each look costs the broker four requests
			topic := state.Topic(p.namespace, p.relayTopic())
			if partitions, err := client.Partitions(ctx, topic); partitions == 0 {
				return false, err
			}
			at, err := state.Last(ctx, client, topic)
			return enough(at), err
		}
	}
	processes, err := p.launch("", produce, relay)
	if err == nil {
		err = await(ctx, relayed(func(at state.Checkpoint) bool { return !at.Position.IsZero() }), processes...)
	}
	if err == nil {
		err = stopAll(processes...)
	}
	return func(ctx context.Context, _ int) error {
		published, stop, err := p.watchMarks(afterBacklog)
		if err != nil {
			return err
		}
		err = p.measure(ctx, produceFigure, published, produce)
		if stop(); err == nil {
			err = p.measure(ctx, relayFigure, relayed(func(at state.Checkpoint) bool { return at.Position.LSN() >= p.end }), relay)
		}
		if err != nil {
			return err
		}
		return p.checkRelayed(ctx, client)
	}, err
})

func (p pipeline) relayTopic() string { return p.namespace + ".transactions" }

// checkRelayed counts the records of commits: one for each of pgbench's, and the finish.
func (p pipeline) checkRelayed(ctx context.Context, client *kafkaio.Client) error {
	var got, want int
	if err := p.source.QueryRow(ctx, "SELECT count(*) + 1 FROM pgbench_history").Scan(&want); err != nil {
		return err
	}
	out := kafkaio.Partition{Topic: p.relayTopic()}
	from, to, err := client.Bounds(ctx, out)
	if err != nil {
		return err
	}
	for record, err := range client.Committed(ctx, out, from, to, true) {
		if err != nil {
			return err
		}
		if bytes.Contains(record.Value, []byte(`"snapshot":false`)) {
			got++
		}
	}
	if got != want {
		return fmt.Errorf("the relay wrote %d transactions, not %d", got, want)
	}
	return nil
}
