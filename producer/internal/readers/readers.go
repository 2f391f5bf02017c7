// Package readers runs the reads of backfills, each on a connection of its own. It
// touches only the source, and gives way to whoever waits for a lock that it holds.
package readers

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// watchEvery is how long a read may last before it is checked for being in the way.
	watchEvery = 100 * time.Millisecond
	// idleFor is how long connections outlive the last read.
	idleFor = 3 * time.Second
)

var errGaveWay = errors.New("it gave way to a statement that waited for its lock")

// Pool is safe for concurrent use.
type Pool struct {
	source *pgsource.Source
	rate   *rate.Limiter
	wake   func()
	jobs   sync.WaitGroup

	mu      sync.Mutex
	idle    []*pgsource.ChunkReader
	reading map[uint32]*Job // by the server's process
	usedAt  time.Time
}

// New reads at most that many bytes a second, or without limit for zero. It calls wake
// whenever a job has news.
func New(source *pgsource.Source, bytesPerSecond int64, wake func()) *Pool {
	limit := rate.Inf
	if bytesPerSecond > 0 {
		limit = rate.Limit(bytesPerSecond)
	}
	return &Pool{source: source, rate: rate.NewLimiter(limit, int(bytesPerSecond/10+1)), wake: wake, reading: map[uint32]*Job{}}
}

// Start runs a read until it ends, is cancelled, or ctx ends.
func (p *Pool) Start(ctx context.Context, chunk pgsource.Chunk) *Job {
	job := newJob(ctx, p, chunk)
	p.jobs.Go(func() {
		err := p.run(job)
		job.outcome.Store(&Outcome{Bytes: job.bytes, Err: err})
		p.wake()
	})
	return job
}

// Close waits for the jobs, which must have been cancelled, and ends the connections.
func (p *Pool) Close() {
	p.jobs.Wait()
	p.closeIdle()
}

func (p *Pool) run(job *Job) error {
	reader, err := p.acquire(job.ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	job.begun = time.Now()
	p.reading[reader.PID()] = job
	p.mu.Unlock()

	err = reader.Read(job.ctx, job.chunk, job.started, job)

	p.mu.Lock()
	delete(p.reading, reader.PID())
	p.mu.Unlock()
	if err != nil {
		reader.Close()
		return job.explain(err)
	}
	p.release(reader)
	return job.finish()
}

func (p *Pool) acquire(ctx context.Context) (*pgsource.ChunkReader, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		reader := p.idle[last]
		p.idle = p.idle[:last]
		return reader, nil
	}
	p.mu.Unlock()
	return p.source.NewChunkReader(ctx)
}

func (p *Pool) release(reader *pgsource.ChunkReader) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, reader)
	p.usedAt = time.Now()
}

func (p *Pool) closeIdle() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, reader := range idle {
		reader.Close()
	}
}

// pay waits until the rate allows for that many bytes.
func (p *Pool) pay(ctx context.Context, bytes int64) error {
	for burst := int64(p.rate.Burst()); bytes > 0 && p.rate.Limit() != rate.Inf; bytes -= burst {
		if err := p.rate.WaitN(ctx, int(min(bytes, burst))); err != nil {
			return err
		}
	}
	return nil
}

// Run watches the reads until ctx ends. It has a goroutine of its own, since the
// application must not wait for whatever the stream waits for.
func (p *Pool) Run(ctx context.Context) error {
	defer p.closeIdle()
	for retry.Sleep(ctx, watchEvery) == nil {
		long, unused := p.survey()
		if unused {
			p.closeIdle()
		}
		if len(long) == 0 {
			continue
		}
		blockers, err := p.blockers(ctx)
		for pid, job := range long {
			if err != nil { // unwatched, it might be in the way
				job.cancel(err)
			} else if slices.Contains(blockers, pid) {
				job.cancel(errGaveWay)
			}
		}
	}
	return ctx.Err()
}

// survey returns the reads that have lasted a while, and whether the pool has rested.
func (p *Pool) survey() (long map[uint32]*Job, unused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	long = map[uint32]*Job{}
	for pid, job := range p.reading {
		if time.Since(job.begun) >= watchEvery {
			long[pid] = job
		}
	}
	return long, time.Since(p.usedAt) > idleFor
}

func (p *Pool) blockers(ctx context.Context) ([]uint32, error) {
	reader, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	pids, err := reader.Blockers(ctx)
	if err != nil {
		reader.Close()
		return nil, err
	}
	p.release(reader)
	return pids, nil
}

// Obstacle says, with its remedy, why a read failed that is worth making again. It is
// empty for an error that will not pass, or that nobody has classified.
func Obstacle(err error) string {
	switch {
	case errors.Is(err, errGaveWay):
		return "its read keeps giving way to statements that wait for its lock: pause them, or give it a primary key, " +
			"so that it is read in short chunks"
	case errors.Is(err, errUnplaced):
		return "its rows wait too long for the stream or for Kafka: let the producer catch up"
	case errors.Is(err, pgcatalog.ErrMigrated):
		return "it is locked or altered whenever it is to be read: let that migration end; pg_locks shows who holds it"
	case retry.Transient(err) && retry.Outage(err):
		return "its reads fail: " + err.Error()
	}
	return ""
}
