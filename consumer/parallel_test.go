package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

type handler = func(context.Context, *unbottle.Transaction) error

var errPoison = errors.New("poison")

// inParallel runs Parallel until stop, which returns its error.
func inParallel(t testing.TB, c *consumer.Consumer, options consumer.ParallelOptions, h handler) (stop func() error) {
	ctx, cancel := context.WithCancel(bounded(t))
	ended := make(chan error, 1)
	go func() { ended <- c.Parallel(ctx, options, h) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

// inserts returns a log with so many independent commits, from LSN 100 on, and a consumer that starts there.
func inserts(t testing.TB, commits int, v string, config consumer.Config) (*testLog, *consumer.Consumer) {
	l := newLog(t)
	config.Start = consumer.FromNow()
	c := l.consumer(config)
	for id := range commits {
		l.commit(row{'c', "b", id, v})
	}
	l.mark()
	return l, c
}

// store is what a handler builds: the rows, and the last writer of each order.
type store struct {
	mu   sync.Mutex
	rows map[string]string
}

// orderOf is a key that rows of both tables share.
func orderOf(event unbottle.Event) ([]string, error) {
	if v := event.(unbottle.Change).After.Value("v").Text; strings.HasPrefix(v, "order") {
		return []string{v[:len("order 0")]}, nil
	}
	return nil, nil
}

// apply calls before ahead of each change, so it may fail halfway.
func (s *store) apply(txn *unbottle.Transaction, before func() error) error {
	for c, err := range txn.Changes() {
		if err := errors.Join(err, before()); err != nil {
			return err
		}
		s.mu.Lock()
		for key := range s.rows {
			if c.Op == unbottle.Truncate && strings.HasPrefix(key, c.Table.Name) {
				delete(s.rows, key)
			}
		}
		delete(s.rows, c.Table.Name+c.Before.Value("id").Text)
		if !c.After.IsZero() {
			s.rows[c.Table.Name+c.After.Value("id").Text] = c.After.Value("v").Text
		}
		orders, _ := orderOf(c)
		for _, order := range orders {
			s.rows[order] = c.After.Value("v").Text
		}
		s.mu.Unlock()
	}
	return nil
}

func randomHistory(l *testLog, random *rand.Rand, commits int) {
	for n := range commits {
		// The keys drift, so that a wrong order is not put right by a later write.
		id := func() int { return n/4 + random.IntN(6) }
		var rows []row
		for range 1 + random.IntN(3) {
			table, v := []string{"a", "b"}[random.IntN(2)], fmt.Sprint(n)
			switch op := random.IntN(20); {
			case op < 4:
				rows = append(rows, row{'d', table, id(), ""})
			case op < 7:
				rows = append(rows, row{'D', table, id(), ""}, row{'C', table, id(), v})
			case op < 12:
				rows = append(rows, row{'c', table, 1000 + n, fmt.Sprint("order ", n*10/commits, " of ", n)})
			default:
				rows = append(rows, row{'u', table, id(), v})
			}
		}
		switch random.IntN(50) {
		case 0:
			rows = append(rows, row{'u', "a", id(), strings.Repeat("large", 10_000)})
		case 1:
			l.commit(row{'t', "b", 0, ""})
		case 2:
			l.mark()
			l.snapshot([]string{"b"}, nil, ins("b", id()))
		}
		if l.commit(rows...); random.IntN(10) == 0 {
			l.mark()
			l.idle()
		}
	}
	l.mark()
}

func TestParallelEndsInTheSameStateAsSerial(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			l, random := newLog(t), rand.New(rand.NewPCG(seed, 0))
			first := l.read(consumer.Config{}).expect(firstSnapshot).Position
			randomHistory(l, random, 200)

			want, positions := &store{rows: map[string]string{}}, []unbottle.Position{}
			for txn, err := range l.consumer(consumer.Config{}).Follow(bounded(t), first) {
				require.NoError(t, err)
				require.NoError(t, want.apply(txn, func() error { return nil }))
				if !txn.Idle {
					positions = append(positions, txn.Position)
				}
				if txn.Position.LSN() == l.lsn {
					break
				}
			}

			var (
				mu                      sync.Mutex // guards random too
				handled                 = map[unbottle.Position]bool{}
				running, most, restarts int
			)
			got := &store{rows: map[string]string{}}
			config := consumer.Config{Start: consumer.FromPosition(first), MemoryBytes: 1, Logger: slog.New(slog.DiscardHandler)}
			for at := first; at.LSN() != l.lsn && !t.Failed(); restarts++ {
				c := l.consumer(config)
				ctx, crash := context.WithCancel(bounded(t))
				mishap := func() error {
					mu.Lock()
					delay, fate := time.Duration(random.IntN(2000))*time.Microsecond, random.IntN(150)
					mu.Unlock()
					switch time.Sleep(delay); {
					case fate == 0:
						crash()
					case fate < 5:
						return errPoison
					}
					return ctx.Err()
				}
				go func() {
					_ = c.Wait(ctx, l.lsn)
					crash()
				}()
				options := consumer.ParallelOptions{Workers: 8, Keys: orderOf, Retries: restarts % 2}
				err := c.Parallel(ctx, options, func(_ context.Context, txn *unbottle.Transaction) error {
					mu.Lock()
					running++
					most = max(most, running)
					mu.Unlock()
					err := got.apply(txn, mishap)
					mu.Lock()
					defer mu.Unlock()
					running--
					handled[txn.Position] = handled[txn.Position] || err == nil
					return err
				})
				require.True(t, errors.Is(err, errPoison) || errors.Is(err, context.Canceled), "ended with %v", err)
				require.Zero(t, running, "handlers outlived the call")
				at = c.Position()
				for _, p := range positions {
					require.True(t, handled[p] || p.Compare(at) > 0, "the position %s has passed %s", at.LSN(), p.LSN())
				}
				config.Start = consumer.FromPosition(at)
				c.Close()
			}
			require.Equal(t, want.rows, got.rows)
			require.True(t, restarts > 1 && most > 1 && most <= 8, "%d runs, and at most %d handlers at once", restarts, most)
		})
	}
}

func TestParallelPassesOnlyWhatIsFinished(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	c, release, handled := l.consumer(consumer.Config{Group: group}), make(chan struct{}), atomic.Int64{}
	mark := l.commit(ins("a", 2)).commit(ins("a", 3)).commit(ins("a", 4)).mark()
	l.idle()
	head := l.commit(ins("a", 5)).mark()
	inParallel(t, c, consumer.ParallelOptions{}, func(ctx context.Context, txn *unbottle.Transaction) error {
		if txn.LSN == 0x110 {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		handled.Add(1)
		return nil
	})
	testenv.Eventually(t, timeout, "all but one", func() bool {
		return handled.Load() == 4 && c.Position().LSN() > 0x100 && l.committed(group).Metadata == c.Position().String()
	})
	if s := status(t, c); s.Position.LSN() > 0x110 || s.Transactions != 2 || l.committed(group).At != mark.At {
		t.Errorf("the group is at %d, with %+v", l.committed(group).At, s)
	}
	close(release)
	require.NoError(t, c.Wait(bounded(t), l.lsn))
	testenv.Eventually(t, timeout, "the last commit", func() bool { return l.committed(group).At == head.At+1 })
}

func TestParallelReadsAheadOnlyWithinItsBudget(t *testing.T) {
	t.Parallel()
	l, c := inserts(t, 100, strings.Repeat("x", 16<<10), consumer.Config{MemoryBytes: 256 << 10})
	var handled, ahead atomic.Int64
	inParallel(t, c, consumer.ParallelOptions{}, func(_ context.Context, txn *unbottle.Transaction) error {
		if txn.LSN == 0x100 {
			for handled.Load() < 10 && t.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(200 * time.Millisecond)
			ahead.Store(handled.Load())
		}
		handled.Add(1)
		return nil
	})
	require.NoError(t, c.Wait(bounded(t), l.lsn))
	require.Less(t, ahead.Load(), int64(16))
}

func TestParallelStopsAtTheTransactionAtFault(t *testing.T) {
	for want, fault := range map[string]func() error{
		"poison":              func() error { return errPoison },
		"panic: oops":         func() error { panic("oops") },
		"ended its goroutine": func() error { runtime.Goexit(); return nil },
		"data loss":           func() error { return &unbottle.DataLossError{} }, // which is not this consumer's to cure
	} {
		t.Run(want, func(t *testing.T) {
			l, c := inserts(t, 3, "x", consumer.Config{Resnapshot: true})
			l.snapshot([]string{"a", "b"}, nil)
			begun, cancelled := make(chan struct{}), make(chan struct{})
			err := c.Parallel(bounded(t), consumer.ParallelOptions{}, func(ctx context.Context, txn *unbottle.Transaction) error {
				switch txn.LSN {
				case 0x100:
					<-cancelled
				case 0x110:
					<-begun
					return fault()
				default:
					close(begun)
					<-ctx.Done()
					close(cancelled)
				}
				return ctx.Err()
			})
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, "0/110 (xid 272)")
			require.Equal(t, err, c.Wait(bounded(t), l.lsn))
			read(t, c.Transactions(bounded(t))).expect("110 +b1")
		})
	}
}

func TestParallelSetsAside(t *testing.T) {
	l, c := inserts(t, 1, "x", consumer.Config{})
	l.commit(ins("b", 0)).commit(row{'u', "b", 0, "no key"}).commit(ins("b", 0)).mark()
	l.snapshot([]string{"b"}, nil)
	var calls []string // all are of one row, so one at a time
	err := c.Parallel(bounded(t), consumer.ParallelOptions{
		Retries: 1,
		Keys: func(event unbottle.Event) ([]string, error) {
			if event.(unbottle.Change).Op == unbottle.Update {
				return nil, errors.New("no key")
			}
			return nil, nil
		},
		SetAside: func(_ context.Context, txn *unbottle.Transaction, cause error) error {
			text, err := describe(txn)
			calls = append(calls, fmt.Sprint(text, ": ", cause))
			return err
		},
	}, func(_ context.Context, txn *unbottle.Transaction) error {
		if calls = append(calls, txn.LSN.String()); txn.LSN == 0x110 || txn.XID == 0 {
			return errPoison
		}
		return nil
	})
	require.EqualError(t, err, "handle the snapshot at 0/140: poison")
	require.Equal(t, []string{"0/100", "0/110", "0/110", "110 +b0: poison", "120 ~b0>0: ParallelOptions.Keys: no key", "0/130", "0/140", "0/140"}, calls)

	l, c = inserts(t, 1, "x", consumer.Config{})
	full := errors.New("full")
	err = c.Parallel(bounded(t), consumer.ParallelOptions{SetAside: func(context.Context, *unbottle.Transaction, error) error { return full }},
		func(context.Context, *unbottle.Transaction) error { return errPoison })
	require.True(t, errors.Is(err, full) && errors.Is(err, errPoison) && c.Position().LSN() < l.lsn, "got %v at %s", err, c.Position().LSN())
}

func TestParallelFinishesWhatCameBeforeALoss(t *testing.T) {
	l, c := inserts(t, 3, "x", consumer.Config{})
	sound := l.lsn
	l.commit(ins("a", 2), ins("a", 3))
	l.pending = l.pending[:1]
	l.mark()
	err := c.Parallel(bounded(t), consumer.ParallelOptions{Workers: 1}, func(ctx context.Context, _ *unbottle.Transaction) error {
		time.Sleep(20 * time.Millisecond)
		return ctx.Err()
	})
	require.ErrorAs(t, err, new(*unbottle.DataLossError))
	require.Equal(t, sound, c.Position().LSN())
}

func TestParallelFinishesWhatCameBeforeAGap(t *testing.T) {
	var handled, beforeGap atomic.Int64
	l, c := inserts(t, 3, "x", consumer.Config{ChangesOnly: true, OnGap: func(context.Context, *unbottle.GapError) error {
		beforeGap.Store(handled.Load())
		return errPoison
	}})
	l.snapshot([]string{"b"}, nil)
	require.ErrorIs(t, c.Parallel(bounded(t), consumer.ParallelOptions{}, func(context.Context, *unbottle.Transaction) error {
		time.Sleep(100 * time.Millisecond)
		handled.Add(1)
		return nil
	}), errPoison)
	require.EqualValues(t, 3, beforeGap.Load())
}

func TestDeposedMemberStopsItsWorkers(t *testing.T) {
	t.Parallel()
	l := newLog(t)
	l.commit(ins("a", 2)).commit(ins("a", 3)).mark()
	var running, calls atomic.Int64
	c := l.consumer(consumer.Config{Group: group})
	options := consumer.ParallelOptions{Retries: math.MaxInt, SetAside: func(context.Context, *unbottle.Transaction, error) error { return nil }}
	inParallel(t, c, options, func(ctx context.Context, txn *unbottle.Transaction) error {
		if txn.XID != 0 && calls.Add(1) <= 2 {
			running.Add(1)
			<-ctx.Done()
			running.Add(-1)
		}
		return ctx.Err()
	})
	testenv.Eventually(t, timeout, "two workers", func() bool { return running.Load() == 2 })
	shut := l.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.JoinGroup}, Err: kerr.IllegalGeneration, Count: -1})
	testenv.Eventually(t, timeout, "the member to stand by", func() bool { return !status(t, c).Active })
	require.Zero(t, running.Load())
	shut.Remove()
	require.NoError(t, c.Wait(bounded(t), l.lsn))
	require.EqualValues(t, 4, calls.Load())
}

// BenchmarkParallel handles independent transactions that take 5 ms each. It fails unless 32
// workers reach 20 times the rate of one.
func BenchmarkParallel(b *testing.B) {
	rate := func(workers int) float64 {
		commits := 200 * workers
		l, c := inserts(b, commits, "x", consumer.Config{})
		begun := time.Now()
		stop := inParallel(b, c, consumer.ParallelOptions{Workers: workers}, func(context.Context, *unbottle.Transaction) error {
			time.Sleep(5 * time.Millisecond)
			return nil
		})
		require.NoError(b, c.Wait(bounded(b), l.lsn))
		require.ErrorIs(b, stop(), context.Canceled)
		return float64(commits) / time.Since(begun).Seconds()
	}
	var one, many []float64
	for b.Loop() {
		one, many = append(one, rate(1)), append(many, rate(32))
	}
	gain := slices.Max(many) / slices.Max(one)
	b.ReportMetric(slices.Max(one), "txn/s-of-1")
	b.ReportMetric(slices.Max(many), "txn/s-of-32")
	b.ReportMetric(gain, "times")
	require.GreaterOrEqual(b, gain, 20.0)
}
