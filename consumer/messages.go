package consumer

import (
	"encoding/hex"
	"iter"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/wire"
)

func noMessages() iter.Seq2[unbottle.Message, error] {
	return func(func(unbottle.Message, error) bool) {}
}

// messages returns the delivery's Transaction.Messages.
func (d *delivery) messages() func() iter.Seq2[unbottle.Message, error] {
	commit, is := d.changes.(transactionChanges)
	if !is || !commit.txn.Header.HasMessages {
		return noMessages
	}
	return func() iter.Seq2[unbottle.Message, error] {
		return func(yield func(unbottle.Message, error) bool) {
			if d.over.Load() {
				yield(unbottle.Message{}, errTooLate)
			} else if err := commit.eachMessage(func(m unbottle.Message) bool { return yield(m, nil) }); err != nil {
				d.failure = err
				yield(unbottle.Message{}, err)
			}
		}
	}
}

func (t transactionChanges) eachMessage(emit func(unbottle.Message) bool) error {
	for record, err := range t.txn.Records() {
		if err != nil {
			return explainCount(t.reader, err)
		}
		origin := t.reader.Origin(record.Origin)
		if origin.Hidden || origin.Schema.Name() != wire.MessagesLabel {
			continue
		}
		decoded, err := origin.Decode(record.Offset, record.Body)
		if err != nil {
			return err
		}
		content, err := hex.DecodeString(strings.TrimPrefix(decoded.After.Value("content").Text, `\x`))
		if err != nil {
			return runs.Loss(origin.Partition, record.Offset, "a message's content is damaged")
		}
		// The prefix is copied, or keeping it would keep the content's text too.
		if !emit(unbottle.Message{Seq: record.Seq, Prefix: strings.Clone(decoded.After.Value("prefix").Text), Content: content}) {
			return nil
		}
	}
	return nil
}
