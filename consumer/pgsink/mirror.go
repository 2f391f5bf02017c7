package pgsink

import (
	"context"
	"errors"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

// MirrorOptions says what [Mirror] may do beyond applying changes.
type MirrorOptions struct {
	// Evolve creates the schemas, tables and columns that the target lacks, and
	// follows changes of a column's type or a table's key. Without it, Mirror logs
	// the DDL that would help and waits.
	Evolve bool
	// Replace lets a sink's first snapshot delete rows that the target already has.
	Replace bool
	// Repair gets past a [DriftError]. Mirror skips the changes to these tables, and
	// commits nothing, until a snapshot has replaced them.
	Repair []unbottle.TableName
}

// Mirror keeps the target's tables equal to the source's tables of the same name.
// Every state that a reader sees is one that the source had. Columns are matched
// by name, and the target may have more of them.
//
// It returns nil at Config.Until or if the source ends, ctx's error if ctx ends, a
// [*DriftError] if a change does not fit the target's rows, and otherwise the
// source's error or the target's refusal. All before the transaction at fault is
// committed by then.
func Mirror(ctx context.Context, cfg Config, options MirrorOptions) error {
	s, err := newSink(cfg, mirror.Settings)
	if err != nil {
		return err
	}
	if len(options.Repair) > 0 {
		s.Source = &repairing{s.Source, options.Repair, map[unbottle.TableName]unbottle.Position{}}
	}
	s.Source = scouting{s.Source, s}
	s.apply = (&mirror.Mirror{
		Evolve: options.Evolve, Replace: options.Replace, Log: s.Logger, OnWait: s.waitingFor,
		OnSnapshot: func(rows int64) { s.report(func(p *Progress) { p.SnapshotRows = rows }) },
	}).Apply

	err = s.run(ctx)
	if drift, ok := errors.AsType[*mirror.Drift](err); ok {
		return (*DriftError)(drift)
	}
	return err
}

// DriftError reports a change that does not fit the target's rows, which something
// other than the sink must have changed. Nothing of its transaction is applied.
type DriftError struct {
	Table unbottle.TableName
	Op    unbottle.Op
	// Key shows the row, such as (id="7"). Long values are cut short.
	Key string
	LSN unbottle.LSN
	XID uint32
	// Reason says what was found.
	Reason string
}

func (e *DriftError) Error() string {
	return fmt.Sprintf("the target has drifted from the source: cannot %s %s %s for the commit at %s (xid %d): %s; "+
		"run `unbottle snapshot --tables %[2]s` and then `unbottle apply --repair %[2]s`", e.Op, e.Table, e.Key, e.LSN, e.XID, e.Reason)
}
