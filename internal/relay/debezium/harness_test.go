package debezium

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay"
)

type row = consumertest.Row

func fullTable(name string, columns ...string) *unbottle.Table {
	table := consumertest.Table(name, columns...)
	table.FullIdentity = true
	for i, column := range table.Columns {
		var precision, scale int32
		if _, err := fmt.Sscanf(column.Type, "numeric(%d,%d)", &precision, &scale); err == nil {
			table.Columns[i].Modifier = precision<<16 | scale&0x7FF + 4
		}
	}
	return table
}

var errCrash = errors.New("crash")

// lab is a relay's Output in memory, with a strict reader of all that it commits.
type lab struct {
	consumertest.Source
	t      *testing.T
	config Config
	format relay.Format

	log, pending     []relay.Record
	notes, committed map[string][]byte
	cursor           string
	cursors          []string // all that were reported
	unpublished      []unbottle.TableName
	// crashes has the format commit wherever it can, and ends its life after each commit with a record.
	crashes bool

	// rows is what the reader has, by topic and key, and heard what it was told.
	rows  map[[2]string]map[string]json.RawMessage
	heard []string
}

func newLab(t *testing.T) *lab {
	return &lab{
		t: t, committed: map[string][]byte{}, rows: map[[2]string]map[string]json.RawMessage{},
		config: Config{Prefix: "my-shop", Namespace: "shop", MemoryBytes: 300, SpillDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)},
	}
}

func (l *lab) Topic(_ context.Context, name string, _ kafkaio.TopicSpec) (kafkaio.Topic, error) {
	return kafkaio.Topic{Name: name}, nil
}

func (l *lab) Emit(record relay.Record) error {
	if len(record.Value) > 1<<20 {
		return relay.ErrTooLarge
	}
	l.pending = append(l.pending, record)
	return nil
}

func (l *lab) Note(key string, value []byte) { l.notes[key] = value }
func (l *lab) Notes() map[string][]byte      { return l.notes }

func (l *lab) Published(context.Context) (map[unbottle.TableName]bool, error) {
	published := map[unbottle.TableName]bool{}
	for key := range l.notes {
		name, err := unbottle.ParseTableName(key)
		require.NoError(l.t, err)
		published[name] = !slices.Contains(l.unpublished, name)
	}
	return published, nil
}

func (l *lab) Progress(_ context.Context, cursor string) error {
	l.cursors = append(l.cursors, cursor)
	crash := l.crashes && len(l.pending) > 0
	if l.commit(cursor); crash {
		return errCrash
	}
	return nil
}

func (l *lab) ReadBack(_ context.Context, topic string) iter.Seq2[relay.Record, error] {
	require.Empty(l.t, l.pending)
	return func(yield func(relay.Record, error) bool) {
		for _, record := range l.log {
			if record.Topic == topic && !yield(record, nil) {
				return
			}
		}
	}
}

func (l *lab) commit(cursor string) {
	for _, record := range l.pending {
		l.read(record)
	}
	l.log, l.pending, l.committed, l.cursor = append(l.log, l.pending...), nil, maps.Clone(l.notes), cursor
}

// read fails at a repeat, and at an old row that is not the one that the reader has.
func (l *lab) read(record relay.Record) {
	var key struct{ Payload json.RawMessage }
	var value struct {
		Payload struct {
			Op            string
			Before, After map[string]json.RawMessage
		}
	}
	require.NoError(l.t, json.Unmarshal(record.Key, &key))
	id := [2]string{record.Topic, string(record.Key)}
	had := l.rows[id]
	if record.Value == nil {
		require.Nil(l.t, had, "a tombstone follows a delete")
		l.heard = append(l.heard, "tombstone "+string(key.Payload))
		return
	}
	require.NoError(l.t, json.Unmarshal(record.Value, &value))
	p := value.Payload
	require.Equal(l.t, had != nil, p.Before != nil, "%s of %s", p.Op, key.Payload)
	for column, old := range p.Before {
		if had[column] != nil || string(old) != "null" {
			require.Equal(l.t, string(had[column]), string(old), "the old %s of %s", column, key.Payload)
		}
	}
	if l.rows[id] = p.After; p.After == nil {
		delete(l.rows, id)
		l.heard = append(l.heard, p.Op+" "+string(key.Payload))
		return
	}
	l.heard = append(l.heard, p.Op+" "+compact(p.After))
}

func compact(row map[string]json.RawMessage) string {
	var fields []string
	for _, name := range slices.Sorted(maps.Keys(row)) {
		fields = append(fields, fmt.Sprintf("%s=%s", name, row[name]))
	}
	return strings.Join(fields, " ")
}

// try writes a transaction through any crashes, as the relay would.
func (l *lab) try(txn *unbottle.Transaction) (err error) {
	l.heard = nil
	for {
		if l.format == nil {
			l.notes, l.pending = maps.Clone(l.committed), nil
			if l.format, err = l.config.Open(l.t.Context(), l); err != nil {
				l.format = nil
				return err
			}
			if l.crashes {
				l.format.(*format).reportAt = 1
			}
		}
		if err = l.format.Write(l.t.Context(), txn, l.cursor); err == nil {
			l.commit("")
			return nil
		}
		if l.format = nil; !errors.Is(err, errCrash) {
			return err
		}
	}
}

// write checks what the reader hears of a transaction.
func (l *lab) write(txn *unbottle.Transaction, want ...string) {
	l.t.Helper()
	require.NoError(l.t, l.try(txn))
	require.Equal(l.t, want, l.heard)
}

func (l *lab) snapshot(table *unbottle.Table, rows ...row) *unbottle.Transaction {
	var inserts []consumertest.Change
	for _, r := range rows {
		inserts = append(inserts, consumertest.Insert(table, r))
	}
	return l.Snapshot([]*unbottle.Table{table}, inserts...)
}

// compactLog keeps each key's last record, unless that is a tombstone.
func (l *lab) compactLog() {
	seen := map[string]bool{}
	var kept []relay.Record
	for _, record := range slices.Backward(l.log) {
		if !seen[string(record.Key)] && record.Value != nil {
			kept = append(kept, record)
		}
		seen[string(record.Key)] = true
	}
	slices.Reverse(kept)
	l.log = kept
}
