package readers

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

const (
	// A piece is full at either size.
	pieceBytes = 512 << 10
	pieceRows  = 8 << 10
	// HeldBytes is how much of a read may wait to be taken, and so twice a chunk's size.
	HeldBytes = 8 << 20
	// A read that is larger keeps its snapshot while it waits, but only for so long. A
	// whole table's has more to lose.
	chunkPatience = 2 * time.Second
	wholePatience = time.Minute
	// pageBytes is what a page costs of the rate, however little it holds.
	pageBytes = 8192
)

var errUnplaced = errors.New("its rows were not taken")

// Job is one read. One goroutine may use its methods, none of which waits.
type Job struct {
	pool   *Pool
	chunk  pgsource.Chunk
	ctx    context.Context
	cancel context.CancelCauseFunc
	begun  time.Time

	locked  atomic.Pointer[pgcatalog.Locked]
	outcome atomic.Pointer[Outcome]
	pieces  chan []byte
	room    *semaphore.Weighted

	// These are the reading goroutine's.
	piece []byte
	rows  int
	bytes int64
}

// Outcome is how a read ended.
type Outcome struct {
	Bytes int64
	Err   error
}

func newJob(ctx context.Context, pool *Pool, chunk pgsource.Chunk) *Job {
	j := &Job{pool: pool, chunk: chunk, pieces: make(chan []byte, HeldBytes/minWeight), room: semaphore.NewWeighted(HeldBytes)}
	j.ctx, j.cancel = context.WithCancelCause(ctx)
	return j
}

const minWeight = pieceBytes / 16

func weight(piece []byte) int64 { return int64(min(max(cap(piece), minWeight), HeldBytes)) }

// Locked returns what the read has found, or nil if it has not got that far.
func (j *Job) Locked() *pgcatalog.Locked { return j.locked.Load() }

// Outcome is nil until the read has let go of the source. Its rows may still be there to take.
func (j *Job) Outcome() *Outcome { return j.outcome.Load() }

// Take returns the next rows, for [pgsource.EachRow], or nil if there are none yet.
func (j *Job) Take() []byte {
	select {
	case piece := <-j.pieces:
		j.room.Release(weight(piece))
		return piece
	default:
		return nil
	}
}

// Empty reports whether Take would return nil.
func (j *Job) Empty() bool { return len(j.pieces) == 0 }

// Cancel ends the read, if it has not ended.
func (j *Job) Cancel() { j.cancel(nil) }

func (j *Job) whole() bool { return j.chunk.Keys == nil && j.chunk.End == 0 }

func (j *Job) started(locked pgcatalog.Locked) {
	j.locked.Store(&locked)
	j.pool.wake()
}

// Write takes one row from the connection.
func (j *Job) Write(line []byte) (int, error) {
	if j.piece == nil && j.bytes > 0 { // the first is left to grow, since most tables are small
		j.piece = make([]byte, 0, max(len(line), int(min(j.bytes, pieceBytes+pieceBytes/16))))
	}
	j.piece = append(j.piece, line...)
	j.rows++
	if len(j.piece) < pieceBytes && j.rows < pieceRows {
		return len(line), nil
	}
	patience := chunkPatience
	if j.whole() {
		patience = wholePatience
		if err := j.pool.pay(j.ctx, int64(len(j.piece))); err != nil {
			return 0, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(j.ctx, patience, errUnplaced)
	defer cancel()
	return len(line), j.handOver(ctx)
}

func (j *Job) handOver(ctx context.Context) error {
	if j.room.Acquire(ctx, weight(j.piece)) != nil {
		return context.Cause(ctx)
	}
	j.pieces <- j.piece
	j.bytes += int64(len(j.piece))
	j.piece, j.rows = nil, 0
	j.pool.wake()
	return nil
}

// finish hands over the rest, and pays for a chunk now that it holds nothing.
func (j *Job) finish() error {
	owed := int64(len(j.piece))
	if !j.whole() {
		owed = max(j.bytes+owed, (min(j.chunk.End, j.Locked().Pages)-j.chunk.First)*pageBytes)
	}
	if j.rows > 0 {
		if err := j.handOver(j.ctx); err != nil {
			return j.explain(err)
		}
	}
	return j.explain(j.pool.pay(j.ctx, owed))
}

// explain prefers the reason for which the read was cancelled.
func (j *Job) explain(err error) error {
	if cause := context.Cause(j.ctx); err != nil && cause != nil {
		return fmt.Errorf("read %s: %w", j.chunk.Table.Name, cause)
	}
	return err
}
