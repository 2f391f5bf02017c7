package producer

import (
	"bytes"
	"context"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// change adds an insert, update or delete to the transaction.
func (s *streamer) change(ctx context.Context, m *pgsource.Message) error {
	r, err := s.relation(ctx, m.OID)
	if err != nil || r.shape == nil {
		return err
	}
	before, after, err := r.rows(m)
	if err != nil {
		return err
	}
	sh := r.shape
	for i := range before {
		if m.KeyOnly && !sh.table.Columns[i].Key {
			before[i] = pgtext.Cell{}
		} else if after != nil && after[i].Kind == unbottle.Absent {
			after[i] = before[i]
		}
	}

	change := rowcodec.Change{Before: before, KeyOnly: m.KeyOnly, After: after}
	switch {
	case m.Kind == pgsource.Insert:
		change.Op = rowcodec.Create
		if slices.ContainsFunc(after, func(c pgtext.Cell) bool { return c.Kind == unbottle.Absent }) {
			s.goStale(sh.table.TableName, "a row came into its row filter without its large values")
		}
	case m.Kind == pgsource.Delete:
		change.Op = rowcodec.Delete
	case before != nil && sh.keyChanged(before, after):
		// Ordinary consumers must hear under the old key that it is gone.
		err = s.txn.add(sh, &rowcodec.Change{Op: rowcodec.Delete, KeyChange: true, Before: before, KeyOnly: m.KeyOnly})
		change = rowcodec.Change{Op: rowcodec.Create, KeyChange: true, After: after}
	default:
		change.Op = rowcodec.Update
	}
	if err != nil {
		return err
	}
	return s.txn.add(sh, &change)
}

func (sh *shape) keyChanged(before, after []pgtext.Cell) bool {
	return slices.ContainsFunc(sh.key, func(i int) bool { return !bytes.Equal(before[i].Text, after[i].Text) })
}

// truncate adds one truncation for each table that lost all its rows. No record
// can say which rows one partition held, so that table is copied again.
func (s *streamer) truncate(ctx context.Context, oids []uint32) error {
	truncated := map[uint32]bool{}
	for _, oid := range oids {
		truncated[oid] = true
	}
	done := map[unbottle.TableName]bool{}
	for _, oid := range oids {
		r, err := s.relation(ctx, oid)
		if err != nil {
			return err
		}
		if r.shape == nil || done[r.shape.table.TableName] {
			continue
		}
		name := r.shape.table.TableName
		storage, whole := s.live.byName[name].Storage, true
		for leaf := range storage.Leaves {
			whole = whole && truncated[leaf]
		}
		if done[name] = true; !whole && !truncated[storage.OID] {
			s.goStale(name, "some of its partitions were truncated")
		} else if err := s.txn.add(r.shape, &rowcodec.Change{Op: rowcodec.Truncate}); err != nil {
			return err
		}
	}
	return nil
}
