// Package requests reads what `unbottle snapshot` asks for. It touches only the
// _requests topic.
package requests

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// Inbox holds the requests that have not been taken up. One goroutine polls it,
// and any may use the rest.
type Inbox struct {
	client  *kafkaio.Client
	topic   string
	waiting atomic.Bool

	next int64 // the poller's own

	mu  sync.Mutex
	sum tables.Requested
}

// Open starts at the first request that has not been taken up. A new namespace has
// no use for those that an earlier one left.
func Open(ctx context.Context, client *kafkaio.Client, namespace string, unserved int64, newNamespace bool) (*Inbox, error) {
	in := &Inbox{client: client, topic: wire.RequestsTopic(namespace), next: unserved}
	start, end, err := client.Bounds(ctx, kafkaio.Partition{Topic: in.topic})
	switch {
	case newNamespace:
		in.next = end
	case unserved < start, unserved > end: // the topic was trimmed or made anew
		in.next = start
	}
	in.sum.Next = in.next
	return in, err
}

// Poll reads the requests that have come since the last call.
func (in *Inbox) Poll(ctx context.Context) error {
	records, next, err := in.client.Read(ctx, in.topic, in.next, 0)
	if err != nil {
		return fmt.Errorf("read %s: %w", in.topic, err)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, record := range records {
		request, err := wire.ParseRequest(record.Value)
		if err != nil {
			return retry.Permanent(fmt.Errorf("offset %d of %s: %w", record.Offset, in.topic, err))
		}
		if request != nil {
			in.sum.All = in.sum.All || len(request.Tables) == 0
			in.sum.Tables = append(in.sum.Tables, request.Tables...)
			in.waiting.Store(true)
		}
	}
	in.next, in.sum.Next = next, next
	return nil
}

// Waiting reports whether a request has not been taken.
func (in *Inbox) Waiting() bool { return in.waiting.Load() }

// Take sums up the requests since the last call.
func (in *Inbox) Take() tables.Requested {
	in.mu.Lock()
	defer in.mu.Unlock()
	sum := in.sum
	in.sum = tables.Requested{Next: sum.Next}
	in.waiting.Store(false)
	return sum
}
