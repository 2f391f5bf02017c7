package relay

import (
	"context"
	"iter"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// Format turns transactions into records. One goroutine calls it.
type Format interface {
	// Write emits the records of a transaction, which may be Idle. Its events come in the
	// same order every time: a snapshot has its truncations, and then one table's rows
	// after another's.
	//
	// If the transaction was committed in part, resume is the cursor of the last
	// [Output.Progress] that counted, and Write emits only what follows. Otherwise it is "".
	// A part may never be finished, if a later snapshot has taken the transaction's place.
	//
	// An error that trying again cannot cure must be marked with retry.Permanent.
	Write(ctx context.Context, txn *unbottle.Transaction, resume string) error
}

// OpenFormat makes a Format. It is called each time the relay becomes the active one or
// has failed, so a Format's memory is never ahead of what its Output has been given.
type OpenFormat func(context.Context, Output) (Format, error)

// Output is Kafka as a Format sees it. What is emitted and noted commits together with the
// next call of Progress or the end of Write, or not at all.
type Output interface {
	// Topic makes a topic unless it is there, and remembers that it is this relay's. It refuses
	// one that has others' records, or that was this relay's and is gone. It is cheap to repeat.
	Topic(ctx context.Context, name string, spec kafkaio.TopicSpec) (kafkaio.Topic, error)
	// Emit takes ownership of a record for a topic that Topic has returned. It fails with
	// [ErrTooLarge] if the topic cannot take it.
	Emit(record Record) error
	// Progress says that Write could resume here, given this cursor, which must not be empty.
	// Records stay in memory until then, so call it at least once a megabyte. It is cheap, but
	// waits while Kafka is behind.
	Progress(ctx context.Context, cursor string) error
	// ReadBack commits what has been emitted, and yields all that such a topic then holds, one
	// partition after another. Nothing may have been emitted to it since Write began or Progress was
	// last called. The loop's body may emit and call Progress, and does not meet its own records.
	ReadBack(ctx context.Context, topic string) iter.Seq2[Record, error]
	// Published returns the namespace's tables as of the snapshot that is being written.
	Published(ctx context.Context) (map[unbottle.TableName]bool, error)
	// Note keeps a small value for later runs, or with nil removes it.
	Note(key string, value []byte)
	// Notes returns all that are kept. Do not modify them.
	Notes() map[string][]byte
}

// Record is a Kafka record. A nil Value is a tombstone.
type Record struct {
	Topic      string
	Partition  int32
	Key, Value []byte
}
