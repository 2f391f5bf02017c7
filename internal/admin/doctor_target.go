package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

func (e *examination) checkTarget(ctx context.Context) (string, error) {
	unchecked := ""
	if e.tables == nil {
		unchecked = "; pass --source to check their columns too"
		for _, t := range e.entry.Tables {
			e.tables = append(e.tables, &unbottle.Table{TableName: t.TableName})
		}
	}
	problems, warnings, err := mirror.Check(ctx, mirror.Checkup{
		Options: mirror.Options{Evolve: e.Evolve, Replace: e.Replace, AcceptLoss: e.AcceptLoss},
		URL:     e.Target, Sink: cmp.Or(e.Sink, e.Namespace), Namespace: e.Namespace, NamespaceID: e.entry.ID, Tables: e.tables,
	})
	e.addOfTarget(Problem, problems)
	e.addOfTarget(Warning, warnings)
	return fmt.Sprintf("it can mirror %d tables%s", len(e.tables), unchecked), err
}

func (e *examination) addOfTarget(level Level, problems []mirror.Problem) {
	for _, p := range problems {
		if p.Fix != "" {
			p.Text += ": run\n" + p.Fix
		}
		e.add(level, "%s", p.Text)
	}
}
