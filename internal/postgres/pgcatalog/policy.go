package pgcatalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Policy is what a producer is asked to publish.
type Policy struct {
	Selection   Selection
	Publication string
	// OwnsPublication lets it create the publication and keep its list.
	OwnsPublication bool
	// AllTables creates it FOR ALL TABLES instead of as a list.
	AllTables bool
	// FixKeyless sets REPLICA IDENTITY FULL on tables that need it, and
	// AllowKeyless publishes them as they are. Otherwise they are a problem.
	FixKeyless, AllowKeyless bool
}

// Plan is how to bring the source in line with a Policy.
type Plan struct {
	// Create makes the publication, unless it is there. It comes before the steps
	// if it is a list, and after them otherwise.
	Create string
	// Steps leave out every table that has a problem.
	Steps []Step
	// Problems stop a first start.
	Problems []error
	// Hazards are further ways in which the publication fails the application's
	// writes, whether or not a producer runs.
	Hazards []error
	// Joining are the tables that the steps add to a list.
	Joining []unbottle.TableName
	// LeftOut are tables that the selection matches, or seems to, and that the plan
	// does not see to.
	LeftOut []LeftOut
}

// LeftOut is a table whose rows a user may expect and will not get.
type LeftOut struct {
	Table unbottle.TableName
	Cause Cause
	// Reason ends in the remedy.
	Reason string
	// Partial is set if the list has some of its partitions, or may have.
	Partial bool
}

// Cause is a kind of reason for leaving a table out.
type Cause string

// The causes.
const (
	Unfit          Cause = "unfit"
	Unlogged       Cause = "unlogged"
	ExtensionTable Cause = "extension"
	ChildTable     Cause = "child"
)

// Candidates returns the tables that the policy would publish.
func (p Policy) Candidates(c *Catalog) []*Table {
	if p.OwnsPublication {
		return c.Selected(p.Selection)
	}
	return c.Published(p.Selection)
}

// Plan changes nothing by itself.
func (p Policy) Plan(c *Catalog, server Server) (plan Plan) {
	if !p.OwnsPublication && c.Publication == nil {
		return Plan{Problems: []error{fmt.Errorf("the source has no publication %q: create it, "+
			"or name none and let unbottle make its own", p.Publication)}}
	}
	publication := c.Publication
	if publication == nil {
		publication = &Publication{Name: p.Publication, AllTables: p.AllTables, allOperations: true, generated: c.major >= 18}
		plan.Create = publication.create()
	}
	keepsList := p.OwnsPublication && !publication.AllTables
	candidates := p.Candidates(c)
	p.planTables(&plan, candidates, publication, keepsList, server.Role)
	if keepsList {
		plan.Steps = append(plan.Steps, c.unlistSteps(publication, p.Selection)...)
	}
	plan.Problems = append(plan.Problems, p.publicationProblems(publication, plan.Create != "", server)...)
	plan.Hazards = c.hazards(publication, func(t *Table) bool {
		return slices.ContainsFunc(plan.Steps, func(s Step) bool { return s.Table == t.Name }) ||
			slices.ContainsFunc(plan.LeftOut, func(l LeftOut) bool { return l.Table == t.Name })
	})
	if plan.Create != "" && !p.AllowKeyless {
		plan.Problems = append(plan.Problems, plan.Hazards...) // we would be their cause
		plan.Hazards = nil
	}
	plan.LeftOut = append(plan.LeftOut, c.overlooked(p.Selection, candidates)...)
	return plan
}

func (p Policy) planTables(plan *Plan, tables []*Table, publication *Publication, keepsList bool, role string) {
	var keyless, notOwned []string
	for _, t := range tables {
		step := Step{Table: t.Name, publication: publication.Name, allowKeyless: p.AllowKeyless}
		if p.FixKeyless {
			step.Statements = t.FullIdentityStatements()
		}
		fixed := len(step.Statements) > 0
		if keepsList {
			step.list(t.unlisted(publication, p.AllowKeyless))
		}
		var unfit error
		switch problems := t.Problems(role); {
		case len(problems) > 0:
			unfit = errors.Join(problems...)
			plan.Problems = append(plan.Problems, problems...)
		case t.Keyless() && !fixed && !p.AllowKeyless:
			unfit = keylessProblem(t.Name.String())
			keyless = append(keyless, t.Name.String())
		case len(step.Statements) > 0 && !t.Owned():
			unfit = ownerProblem(role, t.Name.String())
			notOwned = append(notOwned, t.Name.String())
		case len(step.Statements) > 0:
			plan.Steps = append(plan.Steps, step)
		}
		if unfit != nil {
			plan.LeftOut = append(plan.LeftOut, LeftOut{t.Name, Unfit, unfit.Error(), len(step.listed) > 0})
		} else if len(step.listed) > 0 {
			plan.Joining = append(plan.Joining, t.Name)
		}
	}
	if len(keyless) > 0 {
		plan.Problems = append(plan.Problems, keylessProblem(strings.Join(keyless, ", ")))
	}
	if len(notOwned) > 0 {
		plan.Problems = append(plan.Problems, ownerProblem(role, strings.Join(notOwned, ", ")))
	}
}

func keylessProblem(tables string) error {
	return fmt.Errorf("no usable replica identity on %s: publishing such a table makes the "+
		"application's UPDATEs and DELETEs on it fail. Add a primary key, leave the table out with Config.Exclude, or pass "+
		"Config.Keyless full to set REPLICA IDENTITY FULL (not possible with a column list) or Config.Keyless allow if it only "+
		"ever gets INSERTs", tables)
}

func ownerProblem(role, tables string) error {
	return fmt.Errorf("role %q must own %s to set up publishing: run GRANT the owner's role TO %s, "+
		"or have the owner create a publication and name it with Config.Publication", role, tables, pgdial.Quote(role))
}

func (p Policy) publicationProblems(publication *Publication, missing bool, server Server) (problems []error) {
	if err := publication.Check(); err != nil {
		problems = append(problems, err)
	}
	switch {
	case p.AllTables && !publication.AllTables:
		problems = append(problems, fmt.Errorf("publication %q is a list, and Config.AllTables applies only to a new one: leave that out, "+
			"or run BEGIN; DROP PUBLICATION %s; CREATE PUBLICATION %[2]s FOR ALL TABLES; COMMIT", publication.Name, pgdial.Quote(publication.Name)))
	case missing && p.AllTables && !server.Superuser:
		problems = append(problems, fmt.Errorf("role %q may not create a publication FOR ALL TABLES, which takes a superuser: "+
			"leave out Config.AllTables, or have one create it and name it with Config.Publication", server.Role))
	case missing && !server.CanCreate:
		problems = append(problems, fmt.Errorf("role %q may not create a publication: run GRANT CREATE ON DATABASE %s TO %s, "+
			"or name an existing one with Config.Publication", server.Role, pgdial.Quote(server.Source.Database), pgdial.Quote(server.Role)))
	}
	return problems
}

// FirstPlan is Plan for a namespace that has no slot yet, with the checks that
// only make sense then.
func (p Policy) FirstPlan(c *Catalog, server Server) Plan {
	plan := p.Plan(c, server)
	plan.Problems = append(plan.Problems, c.Mistyped(p.Selection)...)
	return plan
}
