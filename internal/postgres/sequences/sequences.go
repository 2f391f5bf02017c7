// Package sequences copies the state of sequences from a source to its mirror. The stream
// carries only samples of it, and only with DDL.
//
// The caller owes a source whose sequences are no longer in use, or a margin for
// the values that it may yet hand out.
package sequences

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Options says what to copy.
type Options struct {
	Source, Target string
	// Exclude leaves out the source's sequences whose names match, by the patterns
	// of pgcatalog.ParseSelection.
	Exclude []string
	// Names maps the names of sequences, and of the tables that they belong to.
	Names namemap.Map
	// Margin is how many further values of each sequence to skip.
	Margin int64
	// Rewind also sets sequences that the target has used further than the source.
	Rewind bool
	// DryRun checks everything and sets nothing.
	DryRun bool
}

// State is what setval takes.
type State struct {
	LastValue int64 `json:"last_value"`
	// IsCalled is set if LastValue has been handed out. Otherwise it comes next.
	IsCalled bool `json:"is_called"`
}

func (s State) String() string {
	if s.IsCalled {
		return fmt.Sprint(s.LastValue)
	}
	return fmt.Sprint(s.LastValue, " (unused)")
}

// Move is what happens to one sequence of the target.
type Move struct {
	Source unbottle.TableName `json:"source"`
	Target unbottle.TableName `json:"target"`
	From   State              `json:"from"`
	To     State              `json:"to"`
	// Ahead is set if it is left as it is, since setting it would hand out values twice.
	Ahead bool `json:"ahead"`

	owned bool
}

// Copy sets the target's sequences, and returns the moves in order of name. If any
// sequence has a problem, it names them all and sets none.
func Copy(ctx context.Context, o Options) ([]Move, error) {
	if o.Margin < 0 {
		return nil, fmt.Errorf("the margin is %d, which would hand out values twice: give zero or more", o.Margin)
	}
	selection, err := pgcatalog.ParseSelection(nil, o.Exclude)
	if err != nil {
		return nil, err
	}
	source, err := open(ctx, "source", o.Source)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(source.conn)
	target, err := open(ctx, "target", o.Target)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(target.conn)
	if source.identity == target.identity {
		return nil, errors.New("the source and the target are one database: check the URLs")
	}

	moves := []Move{}
	var problems []error
	// Excluded sequences are matched too, so that no other takes their counterparts.
	wanted := mapped(source.sequences, o.Names)
	counterparts := match(wanted, target.sequences)
	for i, from := range source.sequences {
		if !selection.Matches(from.name) {
			continue
		}
		to := counterparts[wanted[i]]
		if err := check(source, target, from, wanted[i], to); err != nil {
			problems = append(problems, err)
			continue
		}
		if err := cmp.Or(source.readState(ctx, from), target.readState(ctx, to)); err != nil {
			return nil, err
		}
		move, err := o.plan(from, to)
		moves, problems = append(moves, move), append(problems, err)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, fmt.Errorf("no sequence was set; mend these, or leave them out with --exclude:\n%w", err)
	}
	if o.DryRun {
		return moves, nil
	}
	return moves, set(ctx, target.conn, moves)
}

// mapped returns the sequences as the target would name them.
func mapped(sources []*sequence, names namemap.Map) []*sequence {
	wanted := make([]*sequence, len(sources))
	for i, source := range sources {
		s := *source
		s.name, s.table = names.Target(s.name), names.Target(s.table)
		if _, single := names.Tables[source.table]; single {
			// Its own name may be that of another database's sequence, so it gets the one that Postgres would give it.
			s.name = unbottle.TableName{Schema: s.table.Schema, Name: s.table.Name + "_" + s.column + "_seq"}
		}
		wanted[i] = &s
	}
	return wanted
}

func check(source, target *database, from, wanted, to *sequence) error {
	switch {
	case to == nil && from.column != "":
		return fmt.Errorf("the target has no sequence %s, and none that belongs to its column %q of %s", wanted.name, from.column, wanted.table)
	case to == nil:
		return fmt.Errorf("the target has no sequence %s", wanted.name)
	case !from.readable:
		return source.denied("SELECT", from)
	case !to.readable || !to.writable:
		return target.denied("SELECT, UPDATE", to)
	case (from.increment < 0) != (to.increment < 0):
		return fmt.Errorf("%s counts by %d in the source and by %d in the target, which would hand out values twice",
			to.name, from.increment, to.increment)
	}
	return nil
}

func (o Options) plan(from, to *sequence) (Move, error) {
	value := big.NewInt(o.Margin)
	value.Mul(value, big.NewInt(from.increment)).Add(value, big.NewInt(from.state.LastValue))
	if !value.IsInt64() || value.Int64() < to.min || value.Int64() > to.max {
		return Move{}, fmt.Errorf("%s in the target runs from %d to %d, and cannot be set to %s: widen it with ALTER SEQUENCE, or lower any --margin",
			to.name, to.min, to.max, value)
	}
	move := Move{Source: from.name, Target: to.name, From: to.state, To: State{value.Int64(), from.state.IsCalled}, owned: to.owned}
	lead := cmp.Compare(move.From.LastValue, move.To.LastValue) * cmp.Compare(to.increment, 0)
	if move.From.IsCalled && (lead > 0 || lead == 0 && !move.To.IsCalled) && !to.cycles && !o.Rewind {
		move.To, move.Ahead = move.From, true
	}
	return move, nil
}

// set makes the moves in one transaction. A rollback does not undo setval, unless
// the sequence got new storage in that transaction, which only its owner can give
// it. So the others come last, when the least can still go wrong.
func set(ctx context.Context, conn *pgx.Conn, moves []Move) error {
	var owned, others []Move
	for _, move := range moves {
		switch {
		case move.From == move.To:
		case move.owned:
			owned = append(owned, move)
		default:
			others = append(others, move)
		}
	}
	var irrevocable []unbottle.TableName
	var committing bool
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		for _, move := range slices.Concat(owned, others) {
			name := quote(move.Target)
			statements := fmt.Sprintf("SELECT setval(%s, '%d', %t)", pgdial.Literal(name), move.To.LastValue, move.To.IsCalled)
			if move.owned {
				statements = "ALTER SEQUENCE " + name + " RESTART; " + statements
			}
			if _, err := tx.Exec(ctx, statements); err != nil {
				return fmt.Errorf("%s: %w", move.Target, err)
			}
			if !move.owned {
				irrevocable = append(irrevocable, move.Target)
			}
		}
		committing = true
		return nil
	})
	if err == nil {
		return nil
	}
	outcome := "none was set"
	if committing {
		outcome = "some or all may be set"
	} else if len(irrevocable) > 0 {
		outcome = fmt.Sprintf("only %s were set", irrevocable)
	}
	return fmt.Errorf("set the target's sequences: %w; %s: make sure that the target is writable and not in use, and run this again", err, outcome)
}
