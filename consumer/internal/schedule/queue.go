// Package schedule decides which transactions may be handled at the same time. [Conflicts]
// gives each its keys, and a [Queue] keeps those that share a key in order.
//
// It does no I/O, has no clock, and is not safe for concurrent use.
package schedule

import (
	"cmp"
	"slices"
)

// Key is the hash of something that transactions may share. A collision only costs parallelism.
type Key uint64

// Job is a transaction in a Queue.
type Job[T any] struct {
	Value T

	number     int64
	keys       []Key
	bytes      int64
	awaited    int // the unfinished jobs that have this one among their dependents
	dependents []*Job[T]
	finished   bool
}

// After reports whether j was added later than other.
func (j *Job[T]) After(other *Job[T]) bool { return j.number > other.number }

// Queue holds jobs from when they are added until they and all earlier ones are finished.
// The zero Queue is empty.
type Queue[T any] struct {
	jobs   []*Job[T]
	ready  []*Job[T]       // oldest first, since that one holds back the position
	newest map[Key]*Job[T] // of the unfinished jobs
	added  int64
	bytes  int64
	failed *Job[T]
}

// Add appends a job, which waits for all earlier ones that share a key with it.
func (q *Queue[T]) Add(value T, keys []Key, bytes int64) {
	if q.newest == nil {
		q.newest = map[Key]*Job[T]{}
	}
	const perKey = 48 // in keys, newest and dependents
	q.added++
	job := &Job[T]{Value: value, number: q.added, keys: keys, bytes: bytes + perKey*int64(len(keys))}
	for _, key := range keys {
		if earlier := q.newest[key]; earlier != nil && earlier != job {
			earlier.dependents = append(earlier.dependents, job)
			job.awaited++
		}
		q.newest[key] = job
	}
	q.jobs = append(q.jobs, job)
	q.bytes += job.bytes
	if job.awaited == 0 {
		q.ready = append(q.ready, job)
	}
}

// Start returns the oldest job that may begin, or nil.
func (q *Queue[T]) Start() *Job[T] {
	if len(q.ready) == 0 || q.failed != nil && q.ready[0].After(q.failed) {
		return nil
	}
	return shift(&q.ready)
}

// Finish lets the jobs that wait for a started one go ahead.
func (q *Queue[T]) Finish(job *Job[T]) {
	job.finished = true
	for _, key := range job.keys {
		if q.newest[key] == job {
			delete(q.newest, key)
		}
	}
	for _, next := range job.dependents {
		if next.awaited--; next.awaited == 0 {
			at, _ := slices.BinarySearchFunc(q.ready, next, func(a, b *Job[T]) int { return cmp.Compare(a.number, b.number) })
			q.ready = slices.Insert(q.ready, at, next)
		}
	}
}

// Fail says that a started job will never finish. From then on only earlier ones start. It
// reports whether this is the earliest failure so far.
func (q *Queue[T]) Fail(job *Job[T]) bool {
	if q.failed == nil || q.failed.After(job) {
		q.failed = job
	}
	return q.failed == job
}

// Pass removes and returns the oldest job if it is finished, or else returns nil.
func (q *Queue[T]) Pass() *Job[T] {
	if len(q.jobs) == 0 || !q.jobs[0].finished {
		return nil
	}
	q.bytes -= q.jobs[0].bytes
	return shift(&q.jobs)
}

// Last returns the newest job that has not been passed, or nil.
func (q *Queue[T]) Last() *Job[T] {
	if len(q.jobs) == 0 {
		return nil
	}
	return q.jobs[len(q.jobs)-1]
}

// Bytes is the size of the jobs that have not been passed.
func (q *Queue[T]) Bytes() int64 { return q.bytes }

func shift[T any](jobs *[]*Job[T]) *Job[T] {
	first := (*jobs)[0]
	(*jobs)[0] = nil
	*jobs = (*jobs)[1:]
	return first
}
