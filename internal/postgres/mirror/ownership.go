package mirror

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/suggest"
)

// owner judges which tables a sink may write to, and which it may empty.
type owner struct {
	conn   *pgx.Conn
	access sinkstate.Access
	sink   string
	// fresh is set until the sink has applied something.
	fresh bool
}

// claims returns those on the tables and on their relatives.
func (o owner) claims(ctx context.Context, targets []*table) (map[unbottle.TableName]sinkstate.Claim, error) {
	byTable := map[unbottle.TableName]sinkstate.Claim{}
	if !o.access.ReadCatalog {
		return byTable, nil
	}
	var names []unbottle.TableName
	for _, t := range targets {
		names = append(names, t.family()...)
	}
	claims, err := sinkstate.ClaimsOn(ctx, o.conn, names)
	for _, claim := range claims {
		byTable[claim.Table] = claim
	}
	return byTable, err
}

// trespasses lists the tables through which the sink would write to another's.
func (o owner) trespasses(targets []*table, claims map[unbottle.TableName]sinkstate.Claim) (problems []Problem) {
	for _, t := range targets {
		for _, name := range t.family() {
			claim, claimed := claims[name]
			if !claimed || claim.Sink == o.sink {
				continue
			}
			what := name.String()
			if name != t.name {
				what = fmt.Sprintf("%s shares rows with its parent, child or partition %s, which", t.name, name)
			}
			problems = append(problems, Problem{Text: fmt.Sprintf("%s belongs to sink %q: leave %s out of this sink's consumer.Config.Tables, map it to another name, or use another database; "+
				"to hand it over, stop that sink and run `unbottle position --sink %s --release %s`",
				what, claim.Sink, t.name, suggest.ShellWord(claim.Sink), suggest.ShellWord(name.String()))})
		}
	}
	return problems
}

// overwrites returns a problem if emptying the tables would delete rows that are
// not known to be the sink's: any, while it is fresh, and later those of a table
// that a sink without claims may be mirroring.
func (o owner) overwrites(ctx context.Context, targets []*table, claims map[unbottle.TableName]sinkstate.Claim) (problems []Problem, err error) {
	var unlisted []string
	if !o.fresh {
		targets = slices.DeleteFunc(slices.Clone(targets), func(t *table) bool { return claims[t.name].Sink == o.sink })
		if len(targets) > 0 && o.access.ReadCatalog {
			unlisted, err = sinkstate.Unlisted(ctx, o.conn, o.sink)
		}
		if len(unlisted) == 0 {
			return nil, err
		}
	}
	hasRows, err := haveRows(ctx, o.conn, targets)
	if err != nil {
		return nil, err
	}
	var filled []unbottle.TableName
	for _, t := range targets {
		if hasRows[t.name] {
			filled = append(filled, t.name)
		}
	}
	names := list(filled, unbottle.TableName.String)
	switch {
	case len(filled) == 0:
		return nil, nil
	case o.fresh:
		return []Problem{{Text: "the first snapshot would delete the rows that the target has in " + names +
			": check that this is the right database, then empty those tables or use MirrorOptions.Replace"}}, nil
	}
	return []Problem{{Text: fmt.Sprintf("the rows that the target has in %s would be deleted, and may belong to a sink that has not listed its tables, %q: "+
		"run that sink with this release, or if they are not its rows use MirrorOptions.Replace", names, unlisted)}}, nil
}

// otherNamespace returns a problem if the sink's name is in use for another namespace.
func (o owner) otherNamespace(enrolled sinkstate.Enrolment, namespace string) []Problem {
	if o.fresh || namespace == "" || enrolled.Namespace == "" || enrolled.Namespace == namespace {
		return nil
	}
	return []Problem{{Text: fmt.Sprintf("sink %q mirrors the namespace %q, not %q: give this one another name with pgsink.Config.Name, "+
		"or start it afresh with `unbottle position --sink %s --reset`", o.sink, enrolled.Namespace, namespace, suggest.ShellWord(o.sink))}}
}

func (t *Target) owner() owner {
	return owner{conn: t.session.Conn, access: t.session.Access(), sink: t.session.Name(), fresh: !t.session.HasApplied()}
}

// Enrol records the sink in the target. One that the first release began comes to
// own the stream's tables. Call it before the first Bind, once the source has
// accepted the sink's position.
func (t *Target) Enrol(ctx context.Context, stream Stream) error {
	if err := t.enrol(ctx, stream); err != nil {
		return err
	}
	return t.Trace(ctx, stream)
}

func (t *Target) enrol(ctx context.Context, stream Stream) error {
	o := t.owner()
	switch grants := o.access.CatalogGrants(); {
	case grants != "" && o.access.Catalog:
		return refusal([]Problem{{cannotOwn, grants}})
	case grants != "": // the first release needed no more, so this must not stop it
		t.warnOnce(Problem{cannotOwn, grants})
		return nil
	}
	enrolled, err := sinkstate.ReadEnrolment(ctx, o.conn, o.sink)
	if err != nil {
		return err
	}
	if problems := o.otherNamespace(enrolled, stream.Namespace); len(problems) > 0 {
		return refusal(problems)
	}
	wanted := sinkstate.Enrolment{Namespace: cmp.Or(stream.Namespace, enrolled.Namespace), TablesListed: enrolled.TablesListed || o.fresh || stream.Namespace != ""}
	if wanted == enrolled && !o.fresh {
		return nil
	}
	return pgx.BeginFunc(ctx, o.conn, func(pgx.Tx) error {
		if o.fresh {
			err = t.session.RetireAll(ctx)
		} else if !enrolled.TablesListed {
			err = t.adopt(ctx, stream.Tables)
		}
		if err != nil {
			return err
		}
		return t.session.Enrol(ctx, wanted)
	})
}

const cannotOwn = "the role cannot record which tables the sink owns, so nothing keeps other sinks out of them"

func (t *Target) adopt(ctx context.Context, names []unbottle.TableName) error {
	var targets []*table
	for _, name := range names {
		target, err := describe(ctx, t.session.Conn, name)
		if err != nil {
			return err
		}
		if target.exists() {
			targets = append(targets, target)
		}
	}
	return t.claim(ctx, targets)
}

// claim makes the tables the sink's, in the open transaction, or fails.
func (t *Target) claim(ctx context.Context, targets []*table) error {
	var (
		names []unbottle.TableName
		roots []int64
	)
	for _, target := range targets {
		names = append(names, target.name)
		if len(target.Relatives) > 0 {
			roots = append(roots, pgdial.LockKey("sink claims "+target.name.String()))
		}
		for _, r := range target.Relatives {
			if r.Ancestor {
				roots = append(roots, pgdial.LockKey("sink claims "+r.String()))
			}
		}
	}
	// Claims on relatives are different rows, so two sinks would not wait for each other.
	slices.Sort(roots)
	if _, err := t.session.Conn.Exec(ctx, "SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.unnest($1::int8[]))", roots); err != nil {
		return fmt.Errorf("claim tables in the target: %w", err)
	}
	if err := t.session.Claim(ctx, names); err != nil {
		return err
	}
	claims, err := t.owner().claims(ctx, targets)
	if problems := t.owner().trespasses(targets, claims); len(problems) > 0 {
		return refusal(problems)
	}
	return err
}

// Retire notes, in the transaction that it may begin, that the source no longer
// publishes some tables. Their rows stay.
func (t *Target) Retire(ctx context.Context, names []unbottle.TableName) (Outcome, error) {
	if err := t.writer.begin(ctx); err != nil {
		return outcomeOf(err)
	}
	for _, name := range names {
		delete(t.mirrored, name)
		if !t.options.DDL {
			t.options.Log.Warn("a table is no longer published; its rows stay in the target until you drop it",
				"table", name.String(), "ddl", "DROP TABLE "+pgdial.Quote(name.Schema, name.Name)+";")
			continue
		}
		var stays bool // mostly DDL has dropped, renamed or attached it
		err := t.session.Conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_class c WHERE oid = pg_catalog.to_regclass($1) AND NOT relispartition
			AND (relkind = 'r' OR EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid)))`, pgdial.Quote(name.Schema, name.Name)).Scan(&stays)
		if err != nil {
			return Outcome{}, err
		}
		if stays {
			t.options.Log.Warn("a table is no longer published, and keeps its old rows in the target", "table", name.String())
		}
	}
	clear(t.bindings) // a table that returns must be claimed anew
	return Outcome{}, t.session.Retire(ctx, names)
}
