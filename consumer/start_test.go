package consumer_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestOpenRefuses(t *testing.T) {
	l := newLog(t)
	for want, config := range map[string]consumer.Config{
		"no registry":              {Namespace: namespace},
		"cannot be a namespace":    {Registry: l.registry(), Namespace: "Shop"},
		"no shard 3 of 3":          l.config(consumer.Config{Shard: consumer.Shard{Index: 3, Count: 3}}),
		"no shard 1 of 0":          l.config(consumer.Config{Shard: consumer.Shard{Index: 1}}),
		"negative":                 l.config(consumer.Config{MemoryBytes: -1}),
		"time to start from":       l.config(consumer.Config{Start: consumer.FromTime(time.Time{})}),
		"not a table name":         l.config(consumer.Config{Tables: []string{"a.b.c"}}),
		"not subscribed to":        l.config(consumer.Config{Tables: []string{"a"}, RequireOldRows: []string{"b"}}),
		`did you mean "public.a"`:  l.config(consumer.Config{Tables: []string{"aa"}}),
		"ALTER TABLE public.b REP": l.config(consumer.Config{RequireOldRows: []string{"b"}}),
	} {
		if _, err := consumer.Open(bounded(t), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestOpenGivesUpOnUnreachableBrokers(t *testing.T) {
	t.Parallel()
	l, stopped := newLog(t), testenv.FakeKafka(t)
	brokers := stopped.ListenAddrs()
	stopped.Close()
	ctx := bounded(t)
	if _, err := consumer.Open(ctx, l.config(consumer.Config{Brokers: brokers})); err == nil || !strings.Contains(err.Error(), brokers[0]) || ctx.Err() != nil {
		t.Errorf("got %v", err)
	}
}

// logBuffer is a log that can be read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) await(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, timeout, "the log to say "+text, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return strings.Contains(b.text.String(), text)
	})
}

func TestOpenWaitsAloud(t *testing.T) {
	l, log := newCluster(t), &logBuffer{}
	var c *consumer.Consumer
	opened, ctx := make(chan error), bounded(t)
	go func() {
		var err error
		c, err = consumer.Open(ctx, l.config(consumer.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}))
		opened <- err
	}()
	log.await(t, "waiting for a producer")
	l.create(1)
	log.await(t, "first snapshot")
	l.snapshot([]string{"a", "b"}, nil, ins("a", 1))
	require.NoError(t, <-opened)
	defer c.Close()
	read(t, c.Transactions(ctx)).expect(firstSnapshot)
}

func TestFromNowIsFixedByOpen(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).mark()
	c := l.consumer(consumer.Config{Start: consumer.FromNow()})
	l.commit(ins("a", 3)).mark()
	read(t, c.Follow(bounded(t), unbottle.Position{})).expect("idle 110", "110 +a3")
}

func TestFromTime(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).mark()
	l.commit(ins("a", 3)).commit(ins("a", 4)).mark()
	// The snapshot bears today's time, and these commits come after it.
	l.lsn = unbottle.LSN(time.Since(epoch0).Seconds()) + 1000
	first := epoch0.Add(time.Duration(l.lsn) * time.Second)
	l.commit(ins("a", 5)).commit(ins("a", 6)).mark()
	next := func(start time.Time) string {
		txn, err, _ := l.read(consumer.Config{Start: consumer.FromTime(start)}).next()
		require.NoError(t, err)
		text, err := describe(txn)
		require.NoError(t, err)
		return text
	}
	for start, want := range map[time.Time]string{epoch0: "+a1", first: "+a5", first.Add(time.Microsecond): "+a6"} {
		if got := next(start); !strings.HasSuffix(got, want) {
			t.Errorf("from %s: got %q, want %q", start, got, want)
		}
	}
	l.trim(marksTopic, 0, 2)
	l.restate = true
	l.idle()
	if err := l.read(consumer.Config{Start: consumer.FromTime(epoch0)}).fails("start from"); !errors.Is(err, unbottle.ErrPositionExpired) {
		t.Errorf("got %v", err)
	}
}

func TestPositionsArePinned(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2), ins("b", 2)).mark()
	whole := l.read(consumer.Config{}).expect(firstSnapshot).Position
	part := l.read(consumer.Config{Tables: []string{"b"}}).expect("100 replaces:b !b").Position
	l.read(consumer.Config{Tables: []string{"b"}, Start: consumer.FromPosition(whole)}).expect("100 +b2")
	l.read(consumer.Config{Tables: []string{"public.b", "b"}, Start: consumer.FromPosition(part)}).expect("100 +b2")

	fields := position.Reveal(position.Opaque(whole))
	fields.MarkDigest++
	rewritten := unbottle.Position(position.Hide(fields))
	l.snapshot([]string{"a", "b"}, restated)
	for _, config := range []consumer.Config{
		{Start: consumer.FromPosition(part), Resnapshot: true},
		{Start: consumer.FromPosition(part), Tables: []string{"a", "b"}},
		{Start: consumer.FromPosition(part), Tables: []string{"b"}, Shard: consumer.Shard{Count: 2}},
		{Start: consumer.FromPosition(rewritten)},
	} {
		if err := l.read(config).fails("start again"); !errors.Is(err, unbottle.ErrPositionMismatch) {
			t.Errorf("got %v", err)
		}
	}
}

func TestSubscriptionDigestIsStable(t *testing.T) {
	l := newLog(t)
	c := l.consumer(consumer.Config{Tables: []string{"b", "a"}, Shard: consumer.Shard{Index: 1, Count: 2}, Start: consumer.FromNow()})
	// The CRC-32 of "public.a\npublic.b\n1/2".
	if got := position.Reveal(position.Opaque(c.Position())).Subscription; got != 0xda61afdf {
		t.Errorf("got %#x; saved positions would no longer match", got)
	}
}

func TestDroppedTableCanBeReadToItsEnd(t *testing.T) {
	l := newLog(t)
	l.commit(ins("b", 2)).mark()
	l.forget("b")
	l.idle()
	l.read(consumer.Config{Tables: []string{"b"}}).expect("100 replaces:b !b", "100 +b2")
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	l := newLog(t)
	l.commit(ins("a", 2)).mark()
	ignored := []goleak.Option{
		goleak.IgnoreCurrent(),
		goleak.IgnoreAnyFunction("iter.Pull2[...].func1"), // the caller's loop
		// The broker shares the process.
		goleak.IgnoreAnyFunction("github.com/twmb/franz-go/pkg/kfake.(*group).manage"),
		goleak.IgnoreAnyFunction("github.com/twmb/franz-go/pkg/kfake.(*clientConn).read"),
		goleak.IgnoreAnyFunction("github.com/twmb/franz-go/pkg/kfake.(*clientConn).write"),
	}
	for _, group := range []string{"", "mailer"} {
		c := l.consumer(consumer.Config{Group: group})
		r := read(t, c.Transactions(bounded(t)))
		r.expect(firstSnapshot)
		c.Close()                       // in the middle of the loop's body
		leak := goleak.Find(ignored...) // which waits only half a second
		for ctx := bounded(t); leak != nil && ctx.Err() == nil; {
			leak = goleak.Find(ignored...)
		}
		require.NoError(t, leak)
		_ = r.fails("closed")
		_ = read(t, c.Transactions(bounded(t))).fails("closed")
		if err := c.Wait(bounded(t), l.lsn+1); err == nil || !strings.Contains(err.Error(), "closed") {
			t.Errorf("Wait returned %v", err)
		}
	}
}
