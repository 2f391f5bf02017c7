package pgsink_test

import (
	"context"
	"iter"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/format/position"
)

// script is a source that yields its transactions from any position, and ends.
type script []*unbottle.Transaction

func (s script) Follow(context.Context, unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		for _, txn := range s {
			if !yield(txn, nil) {
				return
			}
		}
	}
}

func TestIdleProgressOfAnEarlierNamespaceIsNotSaved(t *testing.T) {
	for name, sink := range map[string]func(*lab) error{
		"Mirror": func(l *lab) error { return l.mirror(pgsink.MirrorOptions{}) },
		"Run": func(l *lab) error {
			return pgsink.Run(l.Context(), l.cfg, func(context.Context, pgx.Tx, *unbottle.Transaction) error { return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, itemsSchema)
			earlier := unbottle.Position(position.Hide(position.Fields{Namespace: 99, Mark: 1 << 20, LSN: 1}))
			snapshot := l.Snapshot(tables(items), insert(1))
			l.cfg.Source = script{{Idle: true, Position: earlier}, snapshot}
			require.NoError(l, sink(l))
			if l.position() != snapshot.Position {
				t.Errorf("the position is %s, not the snapshot's %s", l.position(), snapshot.Position)
			}
		})
	}
}

func TestIdleProgressDoesNotLiftTheRefusalToOverwrite(t *testing.T) {
	for name, add := range map[string]func(*lab){
		"snapshot":  func(l *lab) { l.Snapshot(tables(items), insert(1)) },
		"new table": func(l *lab) { l.Commit(ct.Truncate(items), insert(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, itemsSchema+"INSERT INTO items VALUES (7, 'kept')")
			l.Add(unbottle.Transaction{Idle: true})
			require.NoError(l, l.mirror(pgsink.MirrorOptions{}))
			add(l)
			if err := l.mirror(pgsink.MirrorOptions{}); err == nil || !strings.Contains(err.Error(), "MirrorOptions.Replace") {
				t.Errorf("got %v", err)
			}
			l.expect(allItems, "7kept")
		})
	}
}
