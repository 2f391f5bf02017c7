package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

func (t *trial) newSlot(ctx context.Context) (string, error) {
	slot := t.lab.newName()
	_, err := t.source.Exec(ctx, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
	return slot, err
}

func (t *trial) slotActive(slot string, active bool) condition {
	return t.source.is("active = $2 FROM pg_replication_slots WHERE slot_name = $1", slot, active)
}

// decoding is the floor for any producer: the server decodes, and sends nothing.
var decoding = contender{"decoding", func(ctx context.Context, t *trial) (replay, error) {
	slot, err := t.newSlot(ctx)
	return func(ctx context.Context, _ int) error {
		return t.time(ctx, decodingFigure, func() error {
			var messages int
			err := t.source.QueryRow(ctx, `SELECT count(*) FROM pg_logical_slot_peek_binary_changes($1, $2::text::pg_lsn, NULL,
				'proto_version', '1', 'publication_names', $3)`, slot, t.end.String(), publication).Scan(&messages)
			if err == nil && messages < t.rows {
				err = fmt.Errorf("decoded %d messages for %d rows", messages, t.rows)
			}
			return err
		})
	}, err
}}

var recvlogical = afresh("recvlogical", func(ctx context.Context, t *trial) (replay, error) {
	program, err := pgserver.Tool("pg_recvlogical")
	if err != nil {
		return nil, err
	}
	slot, err := t.newSlot(ctx)
	return func(ctx context.Context, _ int) error {
		if err := t.settle(ctx); err != nil {
			return err
		}
		command := exec.CommandContext(ctx, program, "--dbname", t.sourceURL(), "--slot", slot, "--start", "--no-loop",
			"--endpos", t.end.String(), "--fsync-interval=0", "--file", os.DevNull,
			"--option=proto_version=1", "--option=publication_names="+publication)
		watch := t.stopwatch()
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		s, err := watch.read()
		if err == nil {
			s[ownCPU] = (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds()
			t.record(recvlogicalFigure, s)
		}
		return err
	}, err
})

// A subscription is built-in replication into a target of its own. It has the
// target's name, and so has its slot.
type subscription struct {
	*trial
	target *database
}

func (t *trial) newSubscription(ctx context.Context) (subscription, error) {
	target, err := t.newTarget(ctx, t.tables())
	return subscription{t, target}, err
}

// copySeed returns once the rows are committed, which is before Postgres has
// handed the tables over to the apply worker.
func (s subscription) copySeed(ctx context.Context) error {
	err := s.target.exec(ctx, fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION %s WITH (synchronous_commit = off)",
		s.target.name, s.sourceURL(), publication))
	if err != nil {
		return err
	}
	return await(ctx, s.target.is("bool_and(srsubstate IN ('f', 's', 'r')) FROM pg_subscription_rel"))
}

func (s subscription) resume(ctx context.Context) error {
	return s.target.exec(ctx, "ALTER SUBSCRIPTION "+s.target.name+" ENABLE")
}

func (s subscription) pause(ctx context.Context) error {
	if err := await(ctx, s.target.is("bool_and(srsubstate = 'r') FROM pg_subscription_rel")); err != nil {
		return err
	}
	if err := s.target.exec(ctx, "ALTER SUBSCRIPTION "+s.target.name+" DISABLE"); err != nil {
		return err
	}
	return await(ctx, s.slotActive(s.target.name, false))
}

// seededSubscription is paused, with the seed in its target.
func (t *trial) seededSubscription(ctx context.Context) (subscription, error) {
	s, err := t.newSubscription(ctx)
	if err == nil {
		err = s.copySeed(ctx)
	}
	if err == nil {
		err = s.pause(ctx)
	}
	if err == nil {
		err = s.target.exec(ctx, "VACUUM ANALYZE")
	}
	return s, err
}

func (s subscription) measure(ctx context.Context, work func() error) error {
	if err := s.time(ctx, builtInFigure, work); err != nil {
		return err
	}
	if err := s.pause(ctx); err != nil {
		return err
	}
	return s.checkAndDrop(ctx, s.target)
}

var builtIn = afresh("built-in", func(ctx context.Context, t *trial) (replay, error) {
	s, err := t.seededSubscription(ctx)
	return func(ctx context.Context, _ int) error {
		return s.measure(ctx, func() error {
			if err := s.resume(ctx); err != nil {
				return err
			}
			return await(ctx, reached(s.target, afterBacklog))
		})
	}, err
})

var builtInSnapshot = afresh("built-in", func(ctx context.Context, t *trial) (replay, error) {
	s, err := t.newSubscription(ctx)
	return func(ctx context.Context, _ int) error {
		return s.measure(ctx, func() error { return s.copySeed(ctx) })
	}, err
})
