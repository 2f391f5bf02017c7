package sequences

import (
	"cmp"
	"context"
	"fmt"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Behind lists, each with its remedy, the target's sequences that could hand out a value
// which the source's has used. It changes nothing.
func Behind(ctx context.Context, sourceURL, targetURL string) (problems []error, err error) {
	source, err := open(ctx, "source", sourceURL)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(source.conn)
	target, err := open(ctx, "target", targetURL)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(target.conn)

	counterparts := match(source.sequences, target.sequences)
	for _, from := range source.sequences {
		switch to := counterparts[from]; {
		case !(pgcatalog.Selection{}).Matches(from.name): // unbottle's own
		case to == nil:
			problems = append(problems, fmt.Errorf("the target has no sequence %s: create it, and run `unbottle sequences`", from.name))
		case !from.readable:
			problems = append(problems, source.denied("SELECT", from))
		case !to.readable:
			problems = append(problems, target.denied("SELECT", to))
		default:
			if err := cmp.Or(source.readState(ctx, from), target.readState(ctx, to)); err != nil {
				return nil, err
			}
			lead := cmp.Compare(to.state.LastValue, from.state.LastValue) * cmp.Compare(from.increment, 0)
			if lead < 0 || lead == 0 && from.state.IsCalled && !to.state.IsCalled {
				problems = append(problems, fmt.Errorf("the sequence %s is at %s in the target and at %s in the source: run `unbottle sequences`",
					to.name, to.state, from.state))
			}
		}
	}
	return problems, nil
}
