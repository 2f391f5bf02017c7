package mirror

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// Checkup is a mirror that is about to start.
type Checkup struct {
	Options
	URL string
	// These are empty if they are not known.
	Sink, NamespaceID string
	Stream            Stream
	// Names maps the source's names, which Tables and Stream have.
	Names namemap.Map
	// Tables may lack their columns, if those are not known.
	Tables []*unbottle.Table
}

// Check returns what would stop a mirror or make it wait, and what it would warn
// of. It changes nothing.
func Check(ctx context.Context, c Checkup) (problems, warnings []Problem, err error) {
	conn, err := pgdial.Connect(ctx, "target", c.URL)
	if err != nil {
		return nil, nil, err
	}
	defer pgdial.Close(conn)
	c.Log = slog.New(slog.DiscardHandler)
	k := &checker{Checkup: c, owner: owner{conn: conn, sink: c.Sink, fresh: true}, mirrored: map[unbottle.TableName]bool{}}
	k.Stream.Upstream = c.Names.Upstream(c.Stream.Upstream)
	for _, check := range []func(context.Context) error{k.checkDatabase, k.checkSink, k.checkNames, k.checkTables} {
		if err := check(ctx); err != nil {
			return nil, nil, err
		}
	}
	return distinct(k.problems), k.warnings, nil
}

// checker gathers the findings of Check.
type checker struct {
	Checkup
	owner              owner
	mirrored           map[unbottle.TableName]bool
	problems, warnings []Problem
}

func (k *checker) checkDatabase(ctx context.Context) (err error) {
	var (
		readOnly bool
		database string
	)
	if err := k.owner.conn.QueryRow(ctx, "SELECT pg_catalog.current_setting('transaction_read_only')::bool, pg_catalog.current_database()").Scan(&readOnly, &database); err != nil {
		return fmt.Errorf("check the target: %w", err)
	}
	if readOnly {
		k.problems = append(k.problems, Problem{Text: "the target is read-only: connect to a primary, with default_transaction_read_only off"})
	}
	if k.owner.access, err = sinkstate.Inspect(ctx, k.owner.conn); err != nil {
		return err
	}
	if !k.owner.access.CreateTemporary {
		k.warnings = append(k.warnings, cannotStage(database, k.owner.access.Role))
	}
	switch access := k.owner.access; {
	case access.PositionGrants() != "":
		k.problems = append(k.problems, Problem{"the role cannot keep a position in the schema unbottle", access.PositionGrants()})
	case access.CatalogGrants() != "" && access.Catalog:
		k.problems = append(k.problems, Problem{cannotOwn, access.CatalogGrants()})
	case access.CatalogGrants() != "":
		k.warnings = append(k.warnings, Problem{cannotOwn, access.CatalogGrants()})
	}
	echoes, err := k.Stream.echoes(ctx, k.owner.conn)
	if err != nil {
		return err
	}
	k.problems = append(k.problems, echoes...)
	_, err = becomeReplica(ctx, k.owner.conn)
	return err
}

func (k *checker) checkSink(ctx context.Context) error {
	if access := k.owner.access; !access.Positions || access.PositionGrants() != "" {
		return nil
	}
	if k.Sink == "" {
		k.owner.fresh = false
		k.owner.access.ReadCatalog = false
		k.warnings = append(k.warnings, Problem{Text: "the target has sinks: pass consumer.Config.Namespace or pgsink.Config.Name to check that no other owns these tables"})
		return nil
	}
	sink, err := sinkstate.Read(ctx, k.owner.conn, k.Sink)
	if err != nil {
		return err
	}
	k.owner.fresh = sink.CommitLSN == 0
	if id := position.Reveal(position.Opaque(sink.Position)).Namespace; id != 0 && k.NamespaceID != "" && fmt.Sprintf("%016x", id) != k.NamespaceID {
		k.problems = append(k.problems, Problem{Text: fmt.Sprintf("the position of sink %q is not one of this namespace: choose another pgsink.Config.Name, "+
			"or if the namespace was made anew start apply with consumer.Config.Resnapshot", k.Sink)})
	}
	if !k.owner.access.ReadCatalog {
		return nil
	}
	enrolled, err := sinkstate.ReadEnrolment(ctx, k.owner.conn, k.Sink)
	k.problems = append(k.problems, k.owner.otherNamespace(enrolled, k.Stream.Namespace)...)
	return err
}

// checkNames gives the tables the target's names.
func (k *checker) checkNames(ctx context.Context) error {
	names := &namemap.Tracker{Map: k.Names}
	if !k.owner.fresh && k.owner.access.ReadCatalog {
		if err := sinkstate.CheckNames(ctx, k.owner.conn, k.owner.access, k.Sink, names); err != nil {
			return err
		}
	}
	var sources []unbottle.TableName
	k.Tables = slices.Clone(k.Tables)
	for i, source := range k.Tables {
		name, err := names.Note(source.TableName)
		if err != nil {
			return err
		}
		sources, k.Tables[i] = append(sources, source.TableName), new(*source)
		k.Tables[i].TableName = name
	}
	for _, entry := range k.Names.Unused(sources) {
		k.warnings = append(k.warnings, Problem{Text: "the " + entry + " is mapped, and the stream has none such: check its spelling"})
	}
	return nil
}

func (k *checker) checkTables(ctx context.Context) error {
	targets := make([]*table, len(k.Tables))
	for i, source := range k.Tables {
		var err error
		if targets[i], err = describe(ctx, k.owner.conn, source.TableName); err != nil {
			return err
		}
		k.mirrored[source.TableName] = true
	}
	claims, err := k.owner.claims(ctx, targets)
	if err != nil {
		return err
	}
	trespasses := k.owner.trespasses(targets, claims)
	k.problems = slices.Concat(k.problems, trespasses, tableProblems(k.owner.conn, targets))
	if k.owner.fresh && !k.Replace && len(trespasses) == 0 {
		overwrites, err := k.owner.overwrites(ctx, targets, claims)
		if err != nil {
			return err
		}
		k.problems = append(k.problems, overwrites...)
	}
	for i, source := range k.Tables {
		m := migration{ctx: ctx, conn: k.owner.conn, options: k.Options, mirrored: k.mirrored, source: source, target: targets[i]}
		if err := k.checkColumns(m); err != nil {
			return err
		}
	}
	return k.checkLocks(ctx, targets)
}

func (k *checker) checkColumns(m migration) error {
	t := m.target
	switch known := len(m.source.Columns) > 0; {
	case k.Evolve && !t.exists() && !t.CanCreate:
		fix := "GRANT USAGE, CREATE ON SCHEMA " + quote(t.name.Schema) + " TO " + quote(t.Role) + ";"
		if !t.HasSchema {
			fix = "CREATE SCHEMA " + quote(t.name.Schema) + " AUTHORIZATION " + quote(t.Role) + ";"
		}
		k.problems = append(k.problems, Problem{"the role cannot create tables in the schema " + quote(t.name.Schema), fix})
		return nil
	case !k.Evolve && !known && !t.exists():
		k.problems = append(k.problems, Problem{Text: "the target lacks " + t.name.String() + ": create it, or use MirrorOptions.Evolve"})
		return nil
	case !known || k.Evolve && !t.exists():
		return nil
	}
	k.warnings = append(k.warnings, m.unfilled()...)
	if k.Evolve {
		alterations, err := m.follow(k.owner.fresh)
		if len(alterations) > 0 && !t.Owned {
			k.problems = append(k.problems, Problem{"the role cannot alter " + t.name.String(), m.alter("OWNER TO " + quote(t.Role) + ";")})
		}
		return err
	}
	needs, err := m.needs(true)
	for _, n := range needs {
		k.problems = append(k.problems, n.problem())
	}
	for _, c := range t.Columns {
		if c.NotNull && m.isLeftover(c.Name) {
			k.problems = append(k.problems, Problem{
				m.columnName(c.Name) + " is NOT NULL with no default, and the source has no value for it",
				m.alter("ALTER COLUMN " + quote(c.Name) + " DROP NOT NULL;"),
			})
		}
	}
	return err
}
