// Package debezium is the relay's format for readers of Debezium's topics: one for each
// table, whose last record of each key is that table's row.
//
// Such readers know only inserts, updates and deletes. So a truncation and the inserts that
// follow it, which is also what a snapshot is, are compared with what the topic holds, and
// only the difference is written. That is safe to repeat after a crash.
//
// The package does no I/O but through its [relay.Output] and a spill file.
package debezium

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/retry"
)

// Config says how tables are written.
type Config struct {
	// Prefix starts each topic's name.
	Prefix    string
	Namespace string
	// Spec is for new topics. Only partition 0 is used, so that the delete of a
	// key can never overtake an insert that a reader takes for the same key.
	Spec kafkaio.TopicSpec
	// AsText has the columns that are sent as Postgres prints them.
	AsText map[unbottle.TableName][]string
	// MemoryBytes is the budget for comparing rows, which overflow to SpillDir.
	MemoryBytes int64
	SpillDir    string
	Logger      *slog.Logger
}

type format struct {
	Config
	out    relay.Output
	topics map[unbottle.TableName]*topic
	stale  []unbottle.TableName

	txn *unbottle.Transaction
	// replacing is set from a truncation until a change that is no insert into a truncated table.
	replacing *comparison
	// resumeAt is the Seq of the first change whose records are not all emitted.
	resumeAt int64
	// unreported counts the bytes emitted since the last report of progress, up to about reportAt.
	unreported, reportAt int
}

// Open is a [relay.OpenFormat].
func (c Config) Open(_ context.Context, out relay.Output) (relay.Format, error) {
	f := &format{Config: c, out: out, reportAt: 512 << 10}
	return f, f.readNotes()
}

func (f *format) Write(ctx context.Context, txn *unbottle.Transaction, resume string) error {
	if !slices.Equal(f.stale, txn.Stale) {
		if f.stale = txn.Stale; len(f.stale) > 0 {
			f.Logger.Warn("the topics of stale tables stay as they are until a snapshot replaces their rows", "tables", f.stale)
		}
	}
	if txn.Idle {
		return nil
	}
	f.txn, f.unreported = txn, 0
	defer f.stopReplacing()
	if len(f.topics) == 0 {
		if err := f.checkTables(txn.Replaces); err != nil {
			return retry.Permanent(err)
		}
	}
	from, err := firstSeq(txn, resume)
	if err != nil {
		return err
	}
	for change, err := range txn.Changes() {
		if err != nil {
			return err
		}
		if change.Seq < from || !isSnapshot(txn) && slices.Contains(txn.Stale, change.Table.TableName) {
			continue
		}
		if err := f.change(ctx, change); err != nil {
			return err
		}
	}
	if err := f.finishReplacing(ctx); err != nil {
		return err
	}
	return f.remove(ctx)
}

// checkTables refuses a first snapshot whose tables would stop the relay later.
func (f *format) checkTables(tables []*unbottle.Table) error {
	var problems []error
	var statements []string
	for _, table := range tables {
		if !slices.ContainsFunc(table.Columns, func(c unbottle.Column) bool { return c.Key }) {
			problems = append(problems, errNoKey(table))
		} else if !table.FullIdentity {
			statements = append(statements, alterIdentity(table))
		}
	}
	if len(statements) > 0 {
		problems = append(problems, fmt.Errorf("the debezium format needs the whole old row of each update and delete; "+
			"run this in the source, and the same on any partitions:\n%s", strings.Join(statements, "\n")))
	}
	if len(problems) > 0 {
		problems = append(problems, fmt.Errorf("then %w", relay.ErrNeedsSnapshot))
	}
	return errors.Join(problems...)
}

func (f *format) change(ctx context.Context, c unbottle.Change) error {
	if c.Op == unbottle.Truncate {
		return f.truncate(ctx, c)
	}
	t := f.topics[c.Table.TableName]
	if t == nil || t.removed {
		return retry.Permanentf("table %s has a change, but the relay never got its earlier rows: %w", c.Table.TableName, relay.ErrNeedsSnapshot)
	}
	s := t.shapeOf(c.Table, f.AsText)
	if c.Op == unbottle.Insert && f.replacing.has(t) && t.takes(s) {
		f.note(t, s)
		key, row, err := s.encode(c.After.Values())
		if err != nil {
			return err
		}
		return f.replacing.add(t, key, row, wanted)
	}
	if err := f.finishReplacing(ctx); err != nil {
		return err
	}
	f.resumeAt = c.Seq
	if err := f.pace(ctx); err != nil {
		return err
	}
	if _, err := f.out.Topic(ctx, t.name, f.Spec); err != nil {
		return err
	}
	var oldKey, before, key, after object
	var err error
	if c.Op != unbottle.Insert {
		oldKey, before, err = s.encode(c.Before.Values())
	}
	if c.Op != unbottle.Delete && err == nil {
		key, after, err = s.encode(c.After.Values())
	}
	if err == nil && !t.takes(s) {
		err = f.restate(ctx, t, s)
	}
	if err != nil {
		return err
	}
	f.note(t, s)
	return f.move(t, oldKey, before, key, after)
}

// move writes what takes a row from before to after, either of which may be none.
func (f *format) move(t *topic, oldKey, before, key, after object) error {
	if before.exists() && after.exists() && oldKey.equal(key) {
		return f.emit(t, key, t.value(f.txn, 'u', before, after))
	}
	if before.exists() {
		if err := f.emit(t, oldKey, t.value(f.txn, 'd', before, object{})); err != nil {
			return err
		}
		if err := f.emit(t, oldKey, nil); err != nil {
			return err
		}
	}
	switch {
	case !after.exists():
		return nil
	case isSnapshot(f.txn):
		return f.emit(t, key, t.value(f.txn, 'r', object{}, after))
	}
	return f.emit(t, key, t.value(f.txn, 'c', object{}, after))
}

func (f *format) emit(t *topic, key object, value []byte) error {
	record := relay.Record{Topic: t.name, Key: t.key(key), Value: value}
	f.unreported += len(record.Key) + len(value)
	if err := f.out.Emit(record); err != nil {
		return fmt.Errorf("table %s, key %.200s: %w", t.table, key.payload, err)
	}
	return nil
}

// pace is called wherever Write could resume.
func (f *format) pace(ctx context.Context) error {
	if f.unreported < f.reportAt {
		return nil
	}
	return f.report(ctx)
}

// cursorFormat has a transaction's LSN, whether it is a snapshot, and a Seq. It is stored,
// under the checkpoint's version.
const cursorFormat = "%d %t %d"

func (f *format) report(ctx context.Context) error {
	f.unreported = 0
	return f.out.Progress(ctx, fmt.Sprintf(cursorFormat, uint64(f.txn.LSN), isSnapshot(f.txn), f.resumeAt))
}

// firstSeq says where to resume a transaction. A snapshot is compared again from its start.
func firstSeq(txn *unbottle.Transaction, cursor string) (int64, error) {
	if cursor == "" {
		return math.MinInt64, nil
	}
	var lsn, seq int64
	var ofSnapshot bool
	_, err := fmt.Sscanf(cursor, cursorFormat, &lsn, &ofSnapshot, &seq)
	switch {
	case err != nil:
		return 0, retry.Permanentf("the relay's checkpoint is damaged: %w; start it over with `unbottle drop --relay`", err)
	case ofSnapshot && (!isSnapshot(txn) || txn.LSN < unbottle.LSN(lsn)):
		return 0, retry.Permanentf("the topics hold part of the snapshot at %s, which earlier changes would not fit: %w", unbottle.LSN(lsn), relay.ErrNeedsSnapshot)
	case isSnapshot(txn) || txn.LSN != unbottle.LSN(lsn):
		return math.MinInt64, nil
	}
	return seq, nil
}

func (f *format) truncate(ctx context.Context, c unbottle.Change) error {
	t := f.topicOf(c.Table.TableName)
	if f.replacing.has(t) {
		if err := f.finishReplacing(ctx); err != nil {
			return err
		}
	}
	if f.replacing == nil {
		f.resumeAt = c.Seq
	}
	if err := f.replace(ctx, t); err != nil {
		return err
	}
	if isSnapshot(f.txn) && !c.Table.FullIdentity {
		f.Logger.Warn("the first update or delete of a table will stop the relay", "table", t.table, "remedy", alterIdentity(c.Table))
	}
	f.note(t, t.shapeOf(c.Table, f.AsText))
	return nil
}

// replace begins to replace a topic's rows.
func (f *format) replace(ctx context.Context, t *topic) error {
	if _, err := f.out.Topic(ctx, t.name, f.Spec); err != nil {
		return err
	}
	if err := f.report(ctx); err != nil {
		return err
	}
	if f.replacing == nil {
		f.replacing = newComparison(f.Config)
	}
	return f.replacing.include(t, f.out.ReadBack(ctx, t.name))
}

// finishReplacing writes the deletes first, since a reader may take two keys for one, as 1.5 and 1.50.
func (f *format) finishReplacing(ctx context.Context) error {
	if f.replacing == nil {
		return nil
	}
	defer f.stopReplacing()
	for _, deleting := range []bool{true, false} {
		if deleting && f.replacing.records == 0 {
			continue
		}
		err := f.replacing.each(func(t *topic, key, had, want object) error {
			if want.exists() == deleting || bytes.Equal(had.payload, want.payload) {
				return ctx.Err()
			}
			if err := f.move(t, key, had, key, want); err != nil {
				return err
			}
			return f.pace(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *format) stopReplacing() {
	if f.replacing != nil {
		f.replacing.close()
		f.replacing = nil
	}
}

// restate writes a topic's rows again in a new shape. Otherwise later records would
// not have the keys of earlier ones, or their old rows would not be those that readers have.
func (f *format) restate(ctx context.Context, t *topic, s *shape) error {
	f.Logger.Info("writing a table's rows again, since its key or the form of a column has changed", "table", t.table)
	f.note(t, nil)
	defer f.stopReplacing()
	if err := f.replace(ctx, t); err != nil {
		return err
	}
	return f.replacing.each(func(_ *topic, oldKey, had, _ object) error {
		if !had.exists() {
			return nil
		}
		values, err := s.valuesOf(had)
		if err != nil {
			return retry.Permanentf("table %s, key %.200s: topic %s has a damaged row: %w; %w", t.table, oldKey.payload, t.name, err, relay.ErrNeedsSnapshot)
		}
		key, row, err := s.encode(values)
		if err != nil || key.equal(oldKey) && bytes.Equal(row.payload, had.payload) {
			return err
		}
		if err := f.move(t, oldKey, had, key, row); err != nil {
			return err
		}
		return f.pace(ctx)
	})
}

// remove empties the topics of the tables that are no longer published.
func (f *format) remove(ctx context.Context) error {
	gone := f.txn.Removes
	if isSnapshot(f.txn) { // which may stand in for transactions that removed some
		published, err := f.out.Published(ctx)
		if err != nil {
			return err
		}
		unpublished := slices.DeleteFunc(slices.Collect(maps.Keys(f.topics)), func(name unbottle.TableName) bool { return published[name] })
		gone = slices.Concat(gone, unpublished)
	}
	f.resumeAt = math.MaxInt64
	for _, name := range gone {
		t := f.topics[name]
		if t == nil || t.removed {
			continue
		}
		f.Logger.Warn("a table is no longer published, so its rows get deletes", "table", name, "topic", t.name)
		if err := f.replace(ctx, t); err != nil {
			return err
		}
		if err := f.finishReplacing(ctx); err != nil {
			return err
		}
		f.noteRemoved(t)
	}
	return nil
}
