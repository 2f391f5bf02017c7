package examples

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

// webhook is slow, refuses the subject "poison", and fails the first try of some other events.
type webhook struct {
	mu            sync.Mutex
	keys          map[int][]string // of each event
	accepted      map[string][]int // each subject's events, without repeats
	count         int
	running, most int
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var event struct {
		Subject string
		N       int
	}
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil || event.Subject == "poison" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	h.mu.Lock()
	h.running++
	h.most = max(h.most, h.running)
	h.mu.Unlock()
	time.Sleep(time.Duration(event.N*7%30) * time.Millisecond)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	tried := len(h.keys[event.N]) > 0
	if key := r.Header.Get("Idempotency-Key"); !slices.Contains(h.keys[event.N], key) {
		h.keys[event.N] = append(h.keys[event.N], key)
	}
	if !tried && event.N%31 == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if !slices.Contains(h.accepted[event.Subject], event.N) {
		h.accepted[event.Subject] = append(h.accepted[event.Subject], event.N)
		h.count++
	}
}

func (h *webhook) received() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.count
}

func TestOutboxSendsEachEventUnderOneKeyAndInOrder(t *testing.T) {
	const subjects = 21
	p, binary := publish(t, script(t, "outbox/schema.sql"), "outbox"), build(t, "outbox")
	hook := &webhook{keys: map[int][]string{}, accepted: map[string][]int{}}
	server := httptest.NewServer(hook)
	t.Cleanup(server.Close)
	start := func() *process { return p.start(t, binary, "-webhook", server.URL, "-retries", "3") }
	goesOn := func() {
		before := hook.received()
		testenv.Eventually(t, patience, "more events", func() bool { return hook.received() > before+50 })
	}

	// Odd events are rows, and even ones messages.
	stop := p.keepWriting(t, fmt.Sprintf(`WITH
		e AS (SELECT $1::int AS n, jsonb_build_object('subject', ($1::int %% %d)::text, 'n', $1::int) AS event),
		added AS (INSERT INTO outbox (event) SELECT event FROM e WHERE n %% 2 = 1)
		SELECT pg_logical_emit_message(true, 'outbox', event::text) FROM e WHERE n %% 2 = 0`, subjects))
	first := start()
	goesOn()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	copier, err := consumer.Open(ctx, consumer.Config{Registry: p.registry, Namespace: p.namespace, Start: consumer.FromFreshSnapshot()})
	require.NoError(t, err)
	defer copier.Close()
	for _, err := range copier.Transactions(ctx) {
		require.NoError(t, err)
		break
	}
	goesOn()
	p.Exec(t, "ALTER TABLE outbox ALTER id TYPE bigint, ADD at timestamptz DEFAULT clock_timestamp()")
	goesOn()
	first.kill()
	second := start()
	p.Exec(t, `DELETE FROM outbox WHERE id % 3 = 0; INSERT INTO outbox (event) VALUES ('{"subject": "poison"}')`)
	p.Exec(t, "SELECT pg_logical_emit_message(true, 'outbox', 'no JSON')")
	time.Sleep(200 * time.Millisecond) // for events behind those
	written := stop()

	second.await(t, "400 Bad Request")
	require.Len(t, second.await(t, "no JSON"), 2)
	written++ // and this one is behind the migration's snapshot
	p.Exec(t, fmt.Sprintf(`INSERT INTO outbox (event) VALUES ('{"subject": "%d", "n": %d}')`, written%subjects, written))
	testenv.Eventually(t, patience, "all events", func() bool { return hook.received() >= written })
	hook.mu.Lock()
	defer hook.mu.Unlock()
	want, keys := map[string][]int{}, map[string]bool{}
	for n := 1; n <= written; n++ {
		want[fmt.Sprint(n%subjects)] = append(want[fmt.Sprint(n%subjects)], n)
		require.Len(t, hook.keys[n], 1, "the keys of event %d", n)
		keys[hook.keys[n][0]] = true
	}
	require.Equal(t, want, hook.accepted)
	require.Len(t, keys, written)
	require.Greater(t, hook.most, 1, "requests at once")
}
