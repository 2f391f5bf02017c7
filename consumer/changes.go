package consumer

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
)

// transactionChanges decodes a transaction's records each time they are asked for.
type transactionChanges struct {
	reader *fetch.Reader
	txn    *assemble.Transaction
}

func (t transactionChanges) each(emit func(unbottle.Change) bool) error {
	// A key change is a delete and then a create. The delete waits here to see
	// whether this shard has the create too.
	var leaving unbottle.Change
	for record, err := range t.txn.Records() {
		if err != nil {
			return explainCount(t.reader, err)
		}
		origin := t.reader.Origin(record.Origin)
		if name := origin.Schema.Name(); origin.Hidden || name == wire.MessagesLabel || t.txn.Header.Hides(name) {
			continue
		}
		change, keyChange, err := decodeChange(origin, record)
		if err != nil {
			return err
		}
		if leaving.Op != 0 {
			if keyChange && change.Op == unbottle.Insert && change.Seq == leaving.Seq+1 && change.Table == leaving.Table {
				change = unbottle.Change{Table: change.Table, Op: unbottle.Update, Before: leaving.Before, After: change.After, Seq: leaving.Seq}
			} else if !emit(leaving) {
				return nil
			}
			leaving = unbottle.Change{}
		}
		if keyChange && change.Op == unbottle.Delete {
			leaving = change
		} else if !emit(change) {
			return nil
		}
	}
	if leaving.Op != 0 {
		emit(leaving)
	}
	return nil
}

func decodeChange(origin *fetch.Origin, record reorder.Record) (change unbottle.Change, keyChange bool, err error) {
	decoded, err := origin.Decode(record.Offset, record.Body)
	if err != nil {
		return change, false, err
	}
	change = unbottle.Change{Table: origin.Schema.Decoder.Table(), Before: decoded.Before, After: decoded.After, Seq: record.Seq}
	switch decoded.Op {
	case rowcodec.Create:
		change.Op = unbottle.Insert
	case rowcodec.Update:
		change.Op = unbottle.Update
	case rowcodec.Delete:
		change.Op = unbottle.Delete
	case rowcodec.Truncate:
		change.Op = unbottle.Truncate
	default:
		err = runs.Loss(origin.Partition, record.Offset, "a transaction has a record with the operation %q", decoded.Op)
	}
	if origin.Schema.LacksOldRows && (change.Op == unbottle.Update || change.Op == unbottle.Delete) {
		err = subscription.NoOldRows(change.Table.TableName)
	}
	return change, decoded.KeyChange, err
}
