package verify

import (
	"context"
	"fmt"

	"github.com/unbottle/unbottle/internal/postgres/sequences"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// CutOver says whether the application can be pointed at the target.
type CutOver struct {
	Ready bool `json:"ready"`
	// Problems each end in a remedy.
	Problems []string `json:"problems"`
}

// checkCutOver comes last, so that it sees a source that was still in use during the comparison.
func (c *comparison) checkCutOver(ctx context.Context) error {
	problems := []string{}
	if c.source.database == c.target.database {
		problems = append(problems, "the source and the target are one database: check the URLs")
	}
	if c.report.differingTables() > 0 {
		problems = append(problems, "rows differ: stop all writes to the source, and run `unbottle apply --until` with its last LSN; "+
			"if they still differ, run `unbottle snapshot --tables` with those tables while apply runs")
	}
	if !c.report.Schema.Equal {
		problems = append(problems, "the schemas differ: let apply catch up, and then make the target's objects equal by hand; --json has their statements whole")
	}
	behind, err := sequences.Behind(ctx, c.Source, c.Target)
	if err != nil {
		return err
	}
	for _, problem := range behind {
		problems = append(problems, problem.Error())
	}
	sinks, err := sinkstate.List(ctx, c.Target)
	if err != nil {
		return fmt.Errorf("see whether a sink is running: %w", err)
	}
	for _, sink := range sinks {
		if sink.Running {
			problems = append(problems, fmt.Sprintf("sink %q is still running: stop `unbottle apply` and its standbys", sink.Name))
		}
	}
	c.report.CutOver = &CutOver{Ready: len(problems) == 0, Problems: problems}
	return nil
}
