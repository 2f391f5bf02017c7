package pgcatalog

import (
	"fmt"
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
	// FixKeyless sets REPLICA IDENTITY FULL on tables that need it, and
	// AllowKeyless publishes them as they are. Otherwise they are a problem.
	FixKeyless, AllowKeyless bool
}

// Plan is how to bring the source in line with a Policy.
type Plan struct {
	// Statements leave out every table that has a problem.
	Statements []string
	Problems   []error
	// Joining are the tables that the statements add to a list.
	Joining []unbottle.TableName
}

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
	// Only a superuser may publish tables from their birth, and that takes all.
	allTables := server.Superuser && p.Selection.IsAll()
	if c.Publication != nil {
		allTables = c.Publication.AllTables
		if err := c.Publication.Check(); err != nil {
			plan.Problems = append(plan.Problems, err)
		}
	}

	var fit []*Table
	var keyless, notOwned []string
	for _, t := range p.Candidates(c) {
		problems, fixes := t.Problems(server.Role), t.FullIdentityStatements()
		mustAdd := p.OwnsPublication && !allTables && (c.Publication == nil || c.Publication.tables[t.OID].entry == 0)
		mustFix := p.FixKeyless && len(fixes) > 0
		switch {
		case len(problems) > 0:
			plan.Problems = append(plan.Problems, problems...)
		case t.Keyless() && !mustFix && !p.AllowKeyless:
			keyless = append(keyless, t.Name.String())
		case (mustAdd || mustFix) && !t.Owned():
			notOwned = append(notOwned, t.Name.String())
		case mustFix:
			plan.Statements = append(plan.Statements, fixes...)
			fallthrough
		default:
			if fit = append(fit, t); mustAdd {
				plan.Joining = append(plan.Joining, t.Name)
			}
		}
	}
	if len(keyless) > 0 {
		plan.Problems = append(plan.Problems, fmt.Errorf("no usable replica identity on %s: publishing such a table makes the "+
			"application's UPDATEs and DELETEs on it fail. Add a primary key, leave the table out with --exclude, or pass "+
			"--keyless full to set REPLICA IDENTITY FULL (not possible with a column list) or --keyless allow if it only "+
			"ever gets INSERTs", strings.Join(keyless, ", ")))
	}
	if len(notOwned) > 0 {
		plan.Problems = append(plan.Problems, fmt.Errorf("role %q must own %s to set up publishing: run GRANT the owner's role TO %s, "+
			"or have the owner create a publication and name it with --publication",
			server.Role, strings.Join(notOwned, ", "), pgdial.Quote(server.Role)))
	}

	switch {
	case !p.OwnsPublication:
	case c.Publication != nil:
		plan.Statements = append(plan.Statements, c.alterPublication(p.Selection, fit)...)
	case server.CanCreate:
		plan.Statements = append(plan.Statements, c.createPublication(p.Publication, allTables, fit))
	default:
		plan.Problems = append(plan.Problems, fmt.Errorf("role %q may not create a publication: run GRANT CREATE ON DATABASE %s TO %s, "+
			"or name an existing one with --publication", server.Role, pgdial.Quote(server.Source.Database), pgdial.Quote(server.Role)))
	}
	return plan
}

// FirstPlan is Plan for a namespace that has no slot yet, with the checks that
// only make sense then.
func (p Policy) FirstPlan(c *Catalog, server Server) Plan {
	plan := p.Plan(c, server)
	known := c.Selected(Selection{})
	plan.Problems = append(plan.Problems, p.Selection.Mistyped(known)...)
	return plan
}
