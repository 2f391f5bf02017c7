package producer

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// requests reads what `unbottle snapshot` asks for.
type requests struct {
	client *kafkaio.Client
	topic  string
	// waiting is set while a request has not been served.
	waiting atomic.Bool

	mu    sync.Mutex
	queue map[int64]wire.Request // by offset
	next  int64
}

// requested is the sum of the requests before an offset.
type requested struct {
	tables  map[unbottle.TableName]bool
	restate bool
	next    int64
}

// newRequests starts after the requests that have been served. A new namespace
// has no use for those that an earlier one left.
func newRequests(ctx context.Context, client *kafkaio.Client, namespace string, state *wire.State, isNew bool) (*requests, error) {
	r := &requests{client: client, topic: wire.RequestsTopic(namespace), queue: map[int64]wire.Request{}}
	start, end, err := client.Bounds(ctx, kafkaio.Partition{Topic: r.topic})
	switch {
	case isNew:
		state.NextRequest = end
	case state.NextRequest < start, state.NextRequest > end: // the topic was trimmed or made anew
		state.NextRequest = start
	}
	r.next = state.NextRequest
	return r, err
}

func (r *requests) follow(ctx context.Context) error {
	return every(ctx, 250*time.Millisecond, func() error {
		records, next, err := r.client.Read(ctx, r.topic, r.next, 0)
		if err != nil {
			// Not even a lost topic is final here: the next session makes it again.
			return errors.New("read " + r.topic + ": " + err.Error())
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, record := range records {
			var request wire.Request
			if json.Unmarshal(record.Value, &request) == nil && request.Version == wire.Version {
				r.queue[record.Offset] = request
			}
		}
		r.next = next
		r.waiting.Store(len(r.queue) > 0)
		return nil
	})
}

func (r *requests) pending() requested {
	r.mu.Lock()
	defer r.mu.Unlock()
	sum := requested{tables: map[unbottle.TableName]bool{}, next: r.next}
	for _, request := range r.queue {
		sum.restate = sum.restate || len(request.Tables) == 0
		for _, table := range request.Tables {
			sum.tables[table] = true
		}
	}
	return sum
}

func (r *requests) served(sum requested) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.queue, func(offset int64, _ wire.Request) bool { return offset < sum.next })
	r.waiting.Store(len(r.queue) > 0)
}
