package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/unbottle/unbottle"
)

// A contender prepares its slots and targets before the backlog is written, and
// returns what it does in each round afterwards.
type contender struct {
	name    string
	prepare func(context.Context, *trial) (replay, error)
}

type replay func(ctx context.Context, round int) error

// afresh is a contender that uses up what it has prepared, and so prepares once
// for each round.
func afresh(name string, prepare func(context.Context, *trial) (replay, error)) contender {
	return contender{name, func(ctx context.Context, t *trial) (_ replay, err error) {
		replays := make([]replay, t.rounds)
		for i := range replays {
			if replays[i], err = prepare(ctx, t); err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, round int) error { return replays[round](ctx, round) }, nil
	}}
}

// The table finish gets a row after the seed and another after the backlog. Every
// contender keeps commit order, so one that has the row has all before it.
const (
	afterSeed = iota
	afterBacklog
)

// publication is the one that the peers follow.
const publication = "peers"

// A trial is one workload on one source database.
type trial struct {
	workload
	cleanups
	lab    *lab
	link   link
	result *result
	rounds int

	source  *database
	targets []*database
	// end lies past the backlog's last commit, and within the one that follows it.
	end unbottle.LSN
	// digest is the source's, or nil if the source has changed since.
	digest []string
}

func (t *trial) run(ctx context.Context) (err error) {
	if t.source, err = t.lab.source.create(ctx, t.lab.newName()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.cleanUp(ctx)) }()
	fmt.Printf("Preparing %s.\n", t.name)
	if err := t.source.exec(ctx, slices.Concat([]string{"SET synchronous_commit = off"}, t.tables(), t.seed, []string{
		fmt.Sprintf("INSERT INTO finish VALUES (%d)", afterSeed),
		"CREATE PUBLICATION " + publication + " FOR ALL TABLES",
		"VACUUM ANALYZE", "RESET synchronous_commit",
	})...); err != nil {
		return err
	}
	contenders := slices.DeleteFunc(slices.Clone(t.contenders), func(c contender) bool { return slices.Contains(t.lab.skip, c.name) })
	replays := make([]replay, len(contenders))
	for i, c := range contenders {
		if replays[i], err = c.prepare(ctx, t); err != nil {
			return fmt.Errorf("prepare %s: %w", c.name, err)
		}
	}
	if t.backlog != "" {
		if err := t.writeBacklog(ctx); err != nil {
			return err
		}
	}
	for round := range t.rounds {
		for i, replay := range replays {
			if err := replay(ctx, round); err != nil {
				return fmt.Errorf("%s: %w", contenders[i].name, err)
			}
		}
	}
	return nil
}

func (t *trial) sourceURL() string { return t.link.url(t.lab.source, t.source.name) }

func (t *trial) tables() []string {
	return append([]string{"CREATE TABLE finish (stage int PRIMARY KEY)"}, t.schema...)
}

func (t *trial) writeBacklog(ctx context.Context) error {
	fmt.Printf("Writing the backlog of %s.\n", t.name)
	if err := t.source.exec(ctx, "SET synchronous_commit = off", "SELECT setseed(0)", t.backlog, "RESET synchronous_commit"); err != nil {
		return err
	}
	var end string
	err := t.source.QueryRow(ctx, "INSERT INTO finish VALUES ($1) RETURNING (pg_current_wal_insert_lsn() + 1)::text", afterBacklog).Scan(&end)
	if err != nil {
		return err
	}
	t.digest = nil
	t.end, err = unbottle.ParseLSN(end)
	return err
}

func (t *trial) newTarget(ctx context.Context, schema []string) (*database, error) {
	target, err := t.lab.target.create(ctx, t.lab.newName())
	if err != nil {
		return nil, err
	}
	t.targets = append(t.targets, target)
	return target, target.exec(ctx, schema...)
}

func reached(target *database, stage int) condition {
	return target.is("EXISTS (SELECT FROM finish WHERE stage = $1)", stage)
}

// checkAndDrop fails unless a target equals the source. It then drops the target,
// so that the next contender has the server's cache to itself.
func (t *trial) checkAndDrop(ctx context.Context, target *database) (err error) {
	if t.digest == nil {
		if t.digest, err = t.source.digest(ctx); err != nil {
			return err
		}
	}
	got, err := target.digest(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(got, t.digest) {
		return fmt.Errorf("the target differs from the source: its tables, counts and hashes are %q, not %q", got, t.digest)
	}
	t.targets = slices.DeleteFunc(t.targets, func(db *database) bool { return db == target })
	return t.lab.target.drop(ctx, target)
}

func (t *trial) cleanUp(ctx context.Context) (err error) {
	t.stop()
	if ctx.Err() != nil {
		return ctx.Err() // The servers are about to go, with all their data.
	}
	for _, target := range t.targets {
		err = errors.Join(err, t.lab.target.drop(ctx, target))
	}
	return errors.Join(err, t.lab.source.drop(ctx, t.source), t.lab.deleteTopics(ctx, ""))
}

// A stopwatch reads the time, and the CPU time of the servers.
type stopwatch struct {
	servers   []int
	began     time.Time
	serverCPU float64
	forwarder *forwarder
	linkCPU   float64
}

// settle writes out what earlier work has left in the servers' and the kernel's buffers.
func (t *trial) settle(ctx context.Context) error {
	for _, s := range []server{t.lab.source, t.lab.target} {
		if _, err := s.admin.Exec(ctx, "CHECKPOINT"); err != nil {
			return err
		}
	}
	syscall.Sync()
	return nil
}

func (t *trial) stopwatch() stopwatch {
	servers := []int{t.lab.source.PID(), t.lab.target.PID(), t.lab.kafkaPID}
	w := stopwatch{servers: servers, serverCPU: cpuSeconds(servers...), forwarder: t.link.forwarder}
	if w.forwarder != nil {
		w.linkCPU = w.forwarder.cpuSeconds()
	}
	w.began = time.Now()
	return w
}

// read adds up the CPU time and the peak memory of the processes.
func (w stopwatch) read(processes ...process) (sample, error) {
	s := sample{seconds: time.Since(w.began).Seconds()}
	s[serverCPU] = cpuSeconds(w.servers...) - w.serverCPU
	if w.forwarder != nil {
		s[linkCPU] = w.forwarder.cpuSeconds() - w.linkCPU
	}
	for _, p := range processes {
		peak, err := procMegabytes(fmt.Sprintf("/proc/%d/status", p.PID()), "VmHWM")
		if err != nil {
			return nil, err
		}
		s[ownCPU] += cpuSeconds(p.PID())
		s[peakMB] += peak
	}
	return s, nil
}

// time settles the servers and measures work that has no lasting process.
func (t *trial) time(ctx context.Context, what string, work func() error) error {
	if err := t.settle(ctx); err != nil {
		return err
	}
	watch := t.stopwatch()
	if err := work(); err != nil {
		return err
	}
	s, err := watch.read()
	if err == nil {
		t.record(what, s)
	}
	return err
}

func (t *trial) record(what string, s sample) {
	name := t.figure(what)
	fmt.Printf("  %s: %s\n", name, s)
	t.result.add(name, s)
}
