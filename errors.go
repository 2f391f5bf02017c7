package unbottle

import (
	"errors"
	"fmt"
)

// Errors to test for with [errors.Is].
var (
	// ErrPositionExpired means that Kafka's retention has dropped what comes
	// next. The error is also a [DataLossError].
	ErrPositionExpired = errors.New("position expired")
	// ErrPositionMismatch means that a position belongs to another namespace,
	// to a log that has since been rewritten, or to a narrower subscription.
	ErrPositionMismatch = errors.New("position does not match")
	// ErrNamespaceGone means that the namespace was dropped or made anew.
	ErrNamespaceGone = errors.New("namespace is gone")
	// ErrStale means that a table is stale, and the consumer was set to fail then.
	ErrStale = errors.New("tables are stale")

	// ErrAbsent means that a change does not carry the column that was read. Unless
	// there is no row at all, the error is also ErrNotSent or ErrNoColumn.
	ErrAbsent = errors.New("column is absent")
	// ErrNotSent means that the table has the column, and Postgres left its value out:
	// it is a large one that an update left alone, or is outside the key of an old row.
	ErrNotSent = fmt.Errorf("%w", ErrAbsent)
	// ErrNoColumn means that the table has no such column: it was renamed, dropped,
	// left out of the stream or mistyped.
	ErrNoColumn = fmt.Errorf("%w", ErrAbsent)
	// ErrNull means that [Row.Text] found NULL.
	ErrNull = errors.New("column is NULL")
	// ErrNoKey means that a change is a truncation, or is of a table without a key.
	ErrNoKey = errors.New("change has no key")
)

// DataLossError reports that a record which the producer wrote is missing from
// Kafka or damaged. Nothing partial has been delivered, except for the rows of
// a snapshot, whose iterator ends in this error.
type DataLossError struct {
	Topic     string
	Partition int32
	Offset    int64
	// Reason says what was found instead.
	Reason string
	// Expired is set if the offset lies before the partition's start.
	Expired bool
}

func (e *DataLossError) Error() string {
	return fmt.Sprintf("data loss in topic %s, partition %d, at offset %d: %s; "+
		"run `unbottle snapshot` and start this consumer again from that snapshot",
		e.Topic, e.Partition, e.Offset, e.Reason)
}

// Is makes an expired record match [ErrPositionExpired].
func (e *DataLossError) Is(target error) bool { return e.Expired && target == ErrPositionExpired }
