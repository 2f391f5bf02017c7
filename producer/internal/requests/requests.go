// Package requests reads what `unbottle snapshot` asks for. It touches only the
// _requests topic.
package requests

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// Inbox holds the requests that have not been served. One goroutine polls it,
// and any may use the rest.
type Inbox struct {
	client  *kafkaio.Client
	topic   string
	waiting atomic.Bool

	mu    sync.Mutex
	queue map[int64]wire.Request // by offset
	next  int64
}

// Open starts at the first request that has not been served. A new namespace has
// no use for those that an earlier one left.
func Open(ctx context.Context, client *kafkaio.Client, namespace string, unserved int64, newNamespace bool) (*Inbox, error) {
	in := &Inbox{client: client, topic: wire.RequestsTopic(namespace), queue: map[int64]wire.Request{}, next: unserved}
	start, end, err := client.Bounds(ctx, kafkaio.Partition{Topic: in.topic})
	switch {
	case newNamespace:
		in.next = end
	case unserved < start, unserved > end: // the topic was trimmed or made anew
		in.next = start
	}
	return in, err
}

// Poll reads the requests that have come since the last call.
func (in *Inbox) Poll(ctx context.Context) error {
	records, next, err := in.client.Read(ctx, in.topic, in.next, 0)
	if err != nil {
		// Not even a lost topic is final here: the next session makes it again.
		return retry.Againf("read %s: %s", in.topic, err.Error())
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, record := range records {
		request, err := wire.ParseRequest(record.Value)
		if err != nil {
			return retry.Permanent(fmt.Errorf("offset %d of %s: %w", record.Offset, in.topic, err))
		}
		if request != nil {
			in.queue[record.Offset] = *request
		}
	}
	in.next = next
	in.waiting.Store(len(in.queue) > 0)
	return nil
}

// Waiting reports whether a request has not been served.
func (in *Inbox) Waiting() bool { return in.waiting.Load() }

// Pending sums up the requests that have not been served.
func (in *Inbox) Pending() tables.Requested {
	in.mu.Lock()
	defer in.mu.Unlock()
	sum := tables.Requested{Tables: map[unbottle.TableName]bool{}, Next: in.next}
	for _, request := range in.queue {
		sum.All = sum.All || len(request.Tables) == 0
		for _, table := range request.Tables {
			sum.Tables[table] = true
		}
	}
	return sum
}

// Served forgets the requests of a sum.
func (in *Inbox) Served(sum tables.Requested) {
	in.mu.Lock()
	defer in.mu.Unlock()
	maps.DeleteFunc(in.queue, func(offset int64, _ wire.Request) bool { return offset < sum.Next })
	in.waiting.Store(len(in.queue) > 0)
}
