// Package startup decides how a producer begins: by resuming, with a first
// snapshot, by reseeding, or not at all. It does no I/O.
package startup

import (
	"errors"
	"fmt"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

// ErrCannotResume means that going on would skip commits.
var ErrCannotResume = errors.New("the stream cannot resume")

// CannotResume returns an ErrCannotResume with its cause and the remedy.
func CannotResume(format string, args ...any) error {
	return retry.Permanentf("%w: %w. Run the producer with Config.Reseed to read the database again; "+
		"consumers then get a snapshot that replaces every table", ErrCannotResume, fmt.Errorf(format, args...))
}

var errRowInTheWay = errors.New("a change that is in the WAL stays there")

// RowInTheWay adds a way out to the error for a change that cannot be carried.
func RowInTheWay(err error) error {
	return retry.Permanentf("%w. Since %w, a mended row also needs Config.Reseed; "+
		"consumers then get a snapshot that replaces every table", err, errRowInTheWay)
}

// CuredByReseeding reports whether a new slot and snapshot get past an error.
func CuredByReseeding(err error) bool {
	return errors.Is(err, ErrCannotResume) || errors.Is(err, errRowInTheWay)
}

// Asked is what the producer was told to publish.
type Asked struct {
	Namespace       string
	Source          wire.Source
	Publication     string
	OwnsPublication bool
	SingleTopic     bool
	DDL             bool
	HashKeyID       string
	// MayReseed allows starting over where the stream cannot resume.
	MayReseed bool
}

// Found is what the servers hold, and what this process knows.
type Found struct {
	// State is that at the last mark, or nil if none can be read.
	State *wire.State
	// Damage is set if that is because the marks are damaged.
	Damage *unbottle.DataLossError
	// These are traces of an earlier life, which matter only without a State.
	MarksTrimmed, HasSchemas bool
	Slots                    []pgsource.Slot

	// Broken is why streaming has just failed, if a reseeding would cure it.
	Broken error
	// HasPublished is set if this process has worked for the namespace. It then does
	// not take it back from another source, so two producers cannot fight over it.
	HasPublished bool
}

// Action is a way to begin.
type Action string

// The ways to begin.
const (
	Resume        Action = "resume"
	FirstSnapshot Action = "first snapshot"
	// Reseed takes a first snapshot again, in place of all that was published.
	Reseed Action = "reseed"
)

// Plan holds for one session.
type Plan struct {
	Action Action
	// State is for the open mark.
	State *wire.State
	// Reason is why it reseeds.
	Reason error
}

// Decide returns the plan, or why this source must not publish the namespace.
func Decide(asked Asked, found Found) (Plan, error) {
	if err := refuse(asked, found); err != nil {
		return Plan{}, err
	}
	plan := Plan{Action: Resume, State: found.State, Reason: whyNotResume(asked, found)}
	if plan.State == nil {
		plan.State = &wire.State{
			Source: asked.Source, Publication: asked.Publication, OwnsPublication: asked.OwnsPublication, SingleTopic: asked.SingleTopic,
		}
	}
	switch {
	case plan.Reason != nil && !asked.MayReseed:
		return Plan{}, plan.Reason
	case plan.Reason != nil:
		plan.Action = Reseed
	case found.State != nil && found.State.Slot == "" && asked.MayReseed:
		plan.Action = Reseed // it may be the rest of a reseeding, which has more to clear away
		plan.Reason = errors.New("the last attempt did not get as far as a slot")
	case plan.State.Slot == "":
		plan.Action = FirstSnapshot
	}
	return plan, nil
}

// refuse finds what not even a reseeding may override.
func refuse(asked Asked, found Found) error {
	if found.State == nil {
		return nil
	}
	was, is := found.State.Source, asked.Source
	switch {
	case was.Database != is.Database, was != is && found.HasPublished:
		return retry.Permanentf("namespace %q belongs to database %q of system %s, and this is database %q of system %s: "+
			"choose another namespace, or free this one with `unbottle drop`",
			asked.Namespace, was.Database, was.SystemID, is.Database, is.SystemID)
	case found.State.SingleTopic != asked.SingleTopic:
		layout := "per-table"
		if asked.SingleTopic {
			layout = "single"
		}
		return retry.Permanentf("namespace %q was not made with layout %q, and a layout cannot change: "+
			"keep the other layout, or choose another namespace", asked.Namespace, layout)
	}
	return nil
}

func whyNotResume(asked Asked, found Found) error {
	switch state := found.State; {
	case found.Broken != nil:
		return found.Broken
	case found.Damage != nil:
		return CannotResume("%s is damaged at offset %d: %s", found.Damage.Topic, found.Damage.Offset, found.Damage.Reason)
	case state == nil:
		return lostMarks(asked.Namespace, found)
	case state.Source != asked.Source:
		return CannotResume("namespace %q belongs to another database named %q (system %s, OID %d). If this one "+
			"(system %s, OID %d) is not its restored or upgraded successor, choose another namespace",
			asked.Namespace, state.Source.Database, state.Source.SystemID, state.Source.OID, asked.Source.SystemID, asked.Source.OID)
	case state.Slot != "" && state.Publication != asked.Publication:
		return CannotResume("the namespace follows publication %q, not %q", state.Publication, asked.Publication)
	case state.Slot != "" && state.Hidden.HasOtherKey(asked.HashKeyID):
		return CannotResume("the namespace's columns are hashed with another key: give that one, unless every hash is to change")
	case state.Capture != nil && !asked.DDL:
		return CannotResume("the namespace carries DDL, and its mirrors would miss it: pass Config.DDL, unless that is to end")
	}
	return nil
}

// lostMarks tells a first start from marks that were lost.
func lostMarks(namespace string, found Found) error {
	var trace string
	switch {
	case found.MarksTrimmed:
		trace = "it has had records"
	case len(found.Slots) > 0:
		trace = "the source has the namespace's slot " + found.Slots[0].Name
	case found.HasSchemas: // every row is preceded by its schema
		trace = wire.SchemasTopic(namespace) + " shows that rows were published"
	default:
		return nil
	}
	return CannotResume("%s has no marks, but %s, so they were lost or this is another Kafka cluster", wire.MarksTopic(namespace), trace)
}
