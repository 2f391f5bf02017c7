package unbottle

import "iter"

// Message is one call of pg_logical_emit_message(true, prefix, content) in a transaction
// that committed. A namespace has those whose prefixes its producer was given, and a consumer
// gets those that it asks for.
//
// Any role of the source can write one, with any prefix. One that was written in a
// savepoint may come after the change that followed it.
type Message struct {
	// Seq places it among the transaction's changes, none of which has the same.
	Seq     int64
	Prefix  string
	Content []byte
}

func (Message) isEvent() {}

// MessageIdempotencyKey is IdempotencyKey for a message. No change has the same.
func (t *Transaction) MessageIdempotencyKey(m Message) string {
	return t.IdempotencyKey(Change{Seq: m.Seq})
}

// records yields the changes and the messages by Seq, which it also passes.
func (t *Transaction) records(yield func(Event, int64) bool) error {
	next := func() (m Message, err error, more bool) { return m, nil, false } //nolint:staticcheck // the order is iter.Pull2's
	if t.Messages != nil {
		var stop func()
		next, stop = iter.Pull2(t.Messages())
		defer stop()
	}
	message, failure, more := next()
	for change, err := range t.Changes() {
		if err != nil {
			return err
		}
		for ; more && failure == nil && message.Seq < change.Seq; message, failure, more = next() {
			if !yield(message, message.Seq) {
				return nil
			}
		}
		if failure != nil || !yield(change, change.Seq) {
			return failure
		}
	}
	for more && failure == nil && yield(message, message.Seq) {
		message, failure, more = next()
	}
	return failure
}
