package pgsink

// Names are mapped where the stream enters a mirror, so the rest knows only the target's.

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/namemap"
)

func (o MirrorOptions) names() namemap.Map {
	return namemap.Map{Schemas: maps.Clone(o.MapSchemas), Tables: maps.Clone(o.MapTables)}
}

func (o MirrorOptions) validateNames() error {
	names := o.names()
	if o.DDL && !names.IsZero() {
		return errors.New("MirrorOptions.DDL runs the source's statements, which have the source's names, " +
			"so it takes neither MirrorOptions.MapSchemas nor MirrorOptions.MapTables: give each source a database of its own, or use MirrorOptions.Evolve")
	}
	for _, name := range slices.AppendSeq(slices.Clone(o.Repair), maps.Keys(o.AcceptLoss)) {
		if len(names.Sources(name)) == 0 {
			return fmt.Errorf("MirrorOptions.Repair and MirrorOptions.AcceptLoss name the target's tables: write %s in place of %s", names.Target(name), name)
		}
	}
	return names.Check()
}

// mapNames makes all that the mirror reads have the target's names.
func (m *mirrorer) mapNames(names namemap.Map) {
	m.names, m.named = &namemap.Tracker{Map: names}, m.origin
	if names.IsZero() {
		return
	}
	r := &renamer{Tracker: m.names}
	m.named = mappedSource{r, m.origin, m.log}
	m.stale.source = checkedSource{m.named, &m.progress.backlog}
	if m.backfills != nil {
		m.backfills = mappedBackfills{r, m.backfills}
	}
}

// renamer is safe for concurrent use.
type renamer struct {
	*namemap.Tracker
	// A mirror knows a table's shape by its pointer, so each has one counterpart.
	tables sync.Map // *unbottle.Table to *unbottle.Table
}

func (r *renamer) table(source *unbottle.Table) (*unbottle.Table, error) {
	known, ok := r.tables.Load(source)
	if !ok {
		name, err := r.Note(source.TableName)
		if err != nil {
			return nil, err
		}
		target := *source
		target.TableName = name
		known, _ = r.tables.LoadOrStore(source, &target)
	}
	return known.(*unbottle.Table), nil
}

func rowOf(table *unbottle.Table, row unbottle.Row) unbottle.Row {
	if row.IsZero() {
		return row
	}
	return unbottle.NewRow(table, row.Values())
}

func mapEach[T any](list []T, rename func(T) (T, error)) (renamed []T, err error) {
	renamed = slices.Clone(list)
	for i := 0; i < len(list) && err == nil; i++ {
		renamed[i], err = rename(list[i])
	}
	return renamed, err
}

func (r *renamer) transaction(source *unbottle.Transaction) (_ *unbottle.Transaction, err error) {
	txn := *source
	for _, tables := range []*[]*unbottle.Table{&txn.Replaces, &txn.Altered} {
		if *tables, err = mapEach(*tables, r.table); err != nil {
			return nil, err
		}
	}
	for _, names := range []*[]unbottle.TableName{&txn.Removes, &txn.Stale, &txn.Joining} {
		if *names, err = mapEach(*names, r.Note); err != nil {
			return nil, err
		}
	}
	txn.Changes = func() iter.Seq2[unbottle.Change, error] {
		return func(yield func(unbottle.Change, error) bool) {
			for change, err := range source.Changes() {
				if err == nil {
					change.Table, err = r.table(change.Table)
					change.Before, change.After = rowOf(change.Table, change.Before), rowOf(change.Table, change.After)
				}
				if !yield(change, err) || err != nil {
					return
				}
			}
		}
	}
	return &txn, nil
}

type mappedSource struct {
	*renamer
	source Source
	log    *slog.Logger
}

func (s mappedSource) Follow(ctx context.Context, from unbottle.Position) transactions {
	return func(yield func(*unbottle.Transaction, error) bool) {
		first := from.IsZero()
		for txn, err := range s.source.Follow(ctx, from) {
			if err == nil && first && len(txn.Replaces) > 0 {
				first = false
				if unused := s.Unused(slices.Concat(namesOf(txn.Replaces), txn.Stale, txn.Joining)); len(unused) > 0 {
					s.log.Warn("some names are mapped that the stream does not have; check their spelling", "names", unused)
				}
			}
			if err == nil {
				txn, err = s.transaction(txn)
			}
			if !yield(txn, err) || err != nil {
				return
			}
		}
	}
}

// Status maps what describeStream takes.
func (s mappedSource) Status(ctx context.Context) (consumer.Status, error) {
	stream := describeStream(ctx, s.source)
	status := consumer.Status{Namespace: stream.Namespace, Slot: stream.Slot, Upstream: s.Upstream(stream.Upstream)}
	for _, table := range stream.Tables {
		status.Tables = append(status.Tables, consumer.TableStatus{Table: s.Target(table)})
	}
	return status, nil
}

type mappedBackfills struct {
	*renamer
	source preload.Source
}

func (b mappedBackfills) Subscribes(table unbottle.TableName) bool {
	return b.source.Subscribes(b.Source(table))
}

func (b mappedBackfills) Open(ctx context.Context) (preload.Listing, error) {
	return b.listing(b.source.Open(ctx))
}

func (b mappedBackfills) EndedBy(ctx context.Context, snapshot unbottle.Position) (preload.Listing, error) {
	return b.listing(b.source.EndedBy(ctx, snapshot))
}

func (b mappedBackfills) listing(listing preload.Listing, err error) (preload.Listing, error) {
	if err != nil {
		return listing, err
	}
	listing.Backfills, err = mapEach(listing.Backfills, func(source *preload.Backfill) (_ *preload.Backfill, err error) {
		target := *source
		target.Unmapped = source
		target.Table, err = b.table(source.Table)
		return &target, err
	})
	return listing, err
}

func (b mappedBackfills) Records(ctx context.Context, backfills []*preload.Backfill, after, upTo int64) iter.Seq2[preload.Record, error] {
	return func(yield func(preload.Record, error) bool) {
		sources, targets := make([]*preload.Backfill, len(backfills)), map[*preload.Backfill]*preload.Backfill{}
		for i, backfill := range backfills {
			sources[i], targets[backfill.Unmapped] = backfill.Unmapped, backfill
		}
		for record, err := range b.source.Records(ctx, sources, after, upTo) {
			if err == nil {
				record.Backfill = targets[record.Backfill]
				record.Row = rowOf(record.Backfill.Table, record.Row)
			}
			if !yield(record, err) {
				return
			}
		}
	}
}
