package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

func (e *examination) checkTarget(ctx context.Context) (string, error) {
	unchecked := ""
	if e.tables == nil {
		unchecked = "; pass --source to check their columns too"
		for _, t := range e.entry.Tables {
			e.tables = append(e.tables, &unbottle.Table{TableName: t.TableName})
		}
	}
	stream, err := e.traceSource(ctx)
	if err != nil {
		return "", err
	}
	checkup := mirror.Checkup{
		Options: mirror.Options{Evolve: e.Evolve, Replace: e.Replace, AcceptLoss: e.AcceptLoss},
		URL:     e.Target, Sink: cmp.Or(e.Sink, e.Namespace), Stream: stream, NamespaceID: e.entry.ID, Tables: e.tables, Names: e.Names,
	}
	summary := fmt.Sprintf("it can mirror %d tables%s", len(e.tables), unchecked)
	if e.carriesDDL() && !e.RowsOnly {
		if err := e.checkReplay(ctx); err != nil {
			return "", err
		}
		// The stream brings the tables and their columns, so the role need only be able to make them.
		checkup.Evolve, checkup.Tables = true, nil
		for _, t := range e.tables {
			checkup.Tables = append(checkup.Tables, &unbottle.Table{TableName: t.TableName})
		}
		if summary = fmt.Sprintf("it can follow DDL, and mirror %d tables", len(e.tables)); !e.listed {
			summary += "; pass --source to check its version, extensions and roles too"
		}
	}
	problems, warnings, err := mirror.Check(ctx, checkup)
	e.addOfTarget(Problem, problems)
	e.addOfTarget(Warning, warnings)
	return summary, err
}

// traceSource says where the rows come from, as the producer would tell a sink.
func (e *examination) traceSource(ctx context.Context) (mirror.Stream, error) {
	stream := mirror.Stream{Namespace: e.Namespace}
	if !e.listed {
		return stream, nil
	}
	if e.Namespace != "" && len(e.slots) > 0 {
		stream.Slot = e.slots[0].Name
	}
	conn, err := pgdial.Connect(ctx, "source", e.Source, pgdial.Reading)
	if err != nil {
		return stream, err
	}
	defer pgdial.Close(conn)
	upstream, grants, err := sinkstate.ReadUpstream(ctx, conn)
	if grants != "" {
		e.add(Warning, "the source has mirrored tables, and its role cannot see whether they come from this target: run in the source\n%s", grants)
	}
	stream.Upstream = sinkstate.Upstream{}
	for slot, names := range upstream {
		for _, t := range e.tables {
			if slices.Contains(names, t.TableName) {
				stream.Upstream[slot] = append(stream.Upstream[slot], t.TableName)
			}
		}
	}
	return stream, err
}

func (e *examination) addOfTarget(level Level, problems []mirror.Problem) {
	for _, p := range problems {
		if p.Fix != "" {
			p.Text += ": run\n" + p.Fix
		}
		e.add(level, "%s", p.Text)
	}
}
