package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/retry"
)

// transactionTimeout is how long a dead relay with no successor holds its readers back.
const transactionTimeout = time.Minute

// takeOver fences the relay before this one, reads what that committed, and starts to commit.
// A failure to commit goes to fail. The caller closes the output.
func (r *Relay) takeOver(ctx context.Context, fail context.CancelCauseFunc) (*output, error) {
	out := &output{relay: r, queue: newQueue(), topics: map[string]kafkaio.Topic{}}
	var err error
	out.client, err = kafkaio.Dial(ctx, r.brokers, r.config.Consumer.Kafka,
		kgo.TransactionalID(r.topic), kgo.TransactionTimeout(transactionTimeout),
		// Each batch is produced whole and then flushed, so that it goes in few requests.
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(1<<30), kgo.ProducerBatchMaxBytesFn(out.batchLimit),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond))
	if err != nil {
		return nil, err
	}
	if out.saved, err = r.fence(ctx, out.client); err != nil {
		out.client.Close()
		return nil, err
	}
	out.checkpoint = out.saved.Checkpoint
	out.checkpoint.Format = r.config.Format

	// A commit outlasts the term for a moment, since an open transaction would hold readers back.
	lasting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(leaveTimeout, abandon) })
	done := make(chan error, 1)
	go func() {
		err := r.commitAll(lasting, out)
		fail(err)
		done <- err
	}()
	out.close = func() error {
		defer out.client.Close()
		defer abandon()
		defer stop()
		out.queue.close()
		return <-done
	}
	return out, nil
}

func (r *Relay) fence(ctx context.Context, client *kafkaio.Client) (*state.State, error) {
	bounded, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if _, _, err := client.ProducerID(bounded); err != nil {
		return nil, r.explain("take over", err)
	}
	saved, err := state.Read(ctx, client, r.topic, true)
	if err != nil {
		return nil, err
	}
	return saved, r.checkFormat(saved.Checkpoint)
}

func (r *Relay) commitAll(ctx context.Context, out *output) error {
	for b := out.queue.take(); b != nil; b = out.queue.take() {
		r.update(func(s *Stats) { s.PendingSince = b.since })
		var records, bytes int64
		for _, record := range b.records {
			if record.Topic != r.topic {
				records, bytes = records+1, bytes+int64(len(record.Key)+len(record.Value))
			}
		}
		if err := r.commit(ctx, out.client, append(b.records, b.checkpoint.Record(r.topic))); err != nil {
			return r.explain("commit", err)
		}
		r.update(func(s *Stats) {
			s.Position, s.PendingSince = b.checkpoint.Position, time.Time{}
			s.Transactions, s.Records, s.Bytes, s.Commits = s.Transactions+b.transactions, s.Records+records, s.Bytes+bytes, s.Commits+1
		})
	}
	return nil
}

// commit writes one Kafka transaction. After an error only the state's topic can say whether
// it counted, so the client is not used again.
func (r *Relay) commit(ctx context.Context, client *kafkaio.Client, records []*kgo.Record) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	var once sync.Once
	var refused error
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			once.Do(func() { refused = fmt.Errorf("topic %s: %w", record.Topic, err) })
		}
	}
	for _, record := range records {
		client.Produce(ctx, record, promise)
	}
	if err := client.AwaitAcks(ctx, r.log); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaio.Timeout)
	defer cancel()
	if refused != nil {
		_ = client.EndTransaction(ctx, kgo.TryAbort) // or else the next relay or the timeout does it
		return refused
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

func (r *Relay) explain(what string, err error) error {
	err = fmt.Errorf("%s with the transactional id %s: %w", what, r.topic, err)
	switch {
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return retry.Permanentf("%w; grant this principal WRITE and DESCRIBE on that id", err)
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return retry.Permanentf("%w; set transaction.max.timeout.ms to %d or more on the brokers", err, transactionTimeout.Milliseconds())
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		return retry.Againf("%w; with fewer than three brokers, lower transaction.state.log.replication.factor and transaction.state.log.min.isr", err)
	case errors.Is(err, kerr.InvalidTxnState), errors.Is(err, kerr.TransactionAbortable), errors.Is(err, kerr.ConcurrentTransactions):
		return retry.Again(err)
	}
	return kafkaio.Classify(err)
}
