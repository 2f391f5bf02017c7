package recipe

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
	"github.com/unbottle/unbottle/internal/postgres/shape"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// local matches the kinds of object that belong to one server, and may hold its passwords.
var local = regexp.MustCompile(`(?i)publication|subscription|user mapping`)

// Read returns an event's schema change, but for what it did to tables, and what package
// tables must know to tell that.
func (f *Finder) Read(e *capture.Event) (wire.SchemaChange, tables.Statement) {
	change := wire.SchemaChange{Command: e.Tag, Role: e.Role}
	if e.Fault != "" {
		change.Replay.Gap = "the source's trigger failed: " + e.Fault
		return change, tables.Statement{}
	}
	statement, err := f.Find(e)
	switch {
	case local.MatchString(e.Tag) || e.Tag != "DROP OWNED" && slices.ContainsFunc(e.Types, local.MatchString):
		change.Replay.Skipped = "publications, subscriptions and user mappings stay on their server"
		return change, tables.Statement{}
	case e.Tag == "REINDEX":
		change.Statement, change.Replay.Skipped = statement.Text, "it changes no definition"
		return change, tables.Statement{}
	case err != nil && e.Create == "":
		change.Replay.Gap = "its text was not found: " + err.Error()
		return change, tables.Statement{RenamesLabel: e.Tag == "ALTER TYPE", AddsAttribute: true}
	}
	change.Statement, change.Replay = statement.Text, replayOf(e, statement)
	return change, traitsOf(e, statement)
}

var sinceWhen = regexp.MustCompile(`(?i)'\s*(now|today|tomorrow|yesterday)\b`)

func replayOf(e *capture.Event, statement sqltext.Statement) pgstored.Replay {
	tokens := statement.Tokens()
	r := pgstored.Replay{
		SQL: []string{statement.Text}, Settings: e.Settings, Roles: statement.Mentioned(e.Roles), Privileges: isPrivileges(tokens),
		Objects: e.Objects, Major: e.Major,
	}
	for _, fill := range e.Fills {
		r.Fills = append(r.Fills, fill.Fill)
	}
	if tokens.Has("FOR", "VALUES") {
		r.Restates = append(r.Restates, shape.Bound)
	}
	if tokens.Has("DEFAULT") && sinceWhen.MatchString(statement.Text) {
		r.Restates = append(r.Restates, shape.Default)
	}
	switch last, value := tokens.At(len(tokens)-1), tokens.Index("ADD", "VALUE"); {
	case e.Create != "":
		r.SQL = []string{e.Create}
	case e.Tag == "DROP OWNED":
		r.SQL, r.Disowned = drops(e, true), r.Roles
	case slices.Contains([]string{"DROP TABLE", "DROP VIEW", "DROP MATERIALIZED VIEW", "DROP SEQUENCE", "DROP INDEX", "DROP FUNCTION"}, e.Tag):
		r.SQL = drops(e, last.Is("CASCADE"))
	case e.Tag == "CREATE INDEX" && tokens.Has("INDEX", "CONCURRENTLY"):
		r.SQL[0] = statement.Without(tokens[tokens.Index("CONCURRENTLY")])
	case tokens.Has("DETACH", "PARTITION") && last.Is("CONCURRENTLY", "FINALIZE") && !tokens.At(len(tokens)-2).Is("PARTITION", "."):
		r.SQL[0], r.Restates = statement.Without(last), []string{shape.Constraint} // that form adds a CHECK
	case len(e.Fills) > 0 && !statement.Lexer.Backslashes:
		if r.SQL[0] = withSourceValues(statement, e.Fills); r.SQL[0] != statement.Text {
			r.Restates = append(r.Restates, shape.Default)
		}
	case e.Tag == "ALTER TYPE" && value >= 0:
		if r.Early = true; !tokens.At(value + 2).Is("IF") {
			r.SQL[0] = statement.Text[:tokens[value+1].End()] + " IF NOT EXISTS" + statement.Text[tokens[value+1].End():]
		}
	}
	for _, standIn := range e.StandIns {
		if len(statement.Mentioned([]string{standIn.Name})) > 0 {
			r.SQL = slices.Concat([]string{standIn.Create}, r.SQL, []string{standIn.Drop})
		}
	}
	return r
}

// notDropped matches what goes with something else, or was never carried.
var notDropped = regexp.MustCompile(`column$|constraint$|^default |^large object$|^event trigger$`)

// drops leaves out temporary objects, and allows for what the source alone has: an index that a
// failed build left, or a function of a temporary type. For DROP OWNED it is what went there, whoever owns it on the target.
func drops(e *capture.Event, cascade bool) (statements []string) {
	together := map[string]int{}
	for _, drop := range e.Drops {
		switch at, met := together[drop.Type]; {
		case notDropped.MatchString(drop.Type) || local.MatchString(drop.Type):
		case met && e.Tag != "DROP OWNED":
			statements[at] += ", " + drop.Identity
		default:
			together[drop.Type] = len(statements)
			kind := strings.NewReplacer("STATISTICS OBJECT", "STATISTICS", "FOREIGN-DATA", "FOREIGN DATA").Replace(strings.ToUpper(drop.Type))
			statements = append(statements, "DROP "+kind+" IF EXISTS "+drop.Identity)
		}
	}
	for i := range statements {
		if cascade {
			statements[i] += " CASCADE"
		}
	}
	return statements
}

func isPrivileges(tokens sqltext.Tokens) bool {
	return tokens.At(0).Is("GRANT", "REVOKE") || tokens.Starts("ALTER", "DEFAULT", "PRIVILEGES") ||
		tokens.Starts("ALTER") && len(tokens.Clauses()) == 1 && tokens[max(len(tokens)-3, 0):].Starts("OWNER", "TO") && !tokens.Has("RENAME", "OWNER") && !tokens.Has("COLUMN", "OWNER")
}

func traitsOf(e *capture.Event, statement sqltext.Statement) tables.Statement {
	tokens := statement.Tokens()
	traits := tables.Statement{Converts: e.Create == "" && !slices.ContainsFunc(tokens.Clauses(), computes)}
	for i, t := range tokens {
		if t.Is("ADD") && !tokens.At(i+1).Is("CONSTRAINT", "CHECK", "UNIQUE", "PRIMARY", "FOREIGN", "EXCLUDE", "GENERATED", "VALUE") {
			traits.AddsAttribute, traits.Converts = true, false
		}
	}
	if at := tokens.Index("RENAME", "VALUE"); e.Tag == "ALTER TYPE" && at >= 0 {
		traits.RenamesLabel = true
		from, plainFrom := statement.Lexer.Value(tokens.At(at + 2))
		to, plainTo := statement.Lexer.Value(tokens.At(at + 4))
		if plainFrom && plainTo && len(tokens) == at+5 {
			traits.Labels = []string{from, to}
		}
	}
	return traits
}

// computes reports whether a clause of ALTER TABLE may give a column anything but its own
// value in another type.
func computes(clause sqltext.Tokens) bool {
	using := clause.Index("USING")
	if using < 0 {
		return clause.Has("EXPRESSION", "AS")
	}
	column := clause.Index("TYPE") - 1
	if clause.At(column).Is("DATA") && clause.At(column-1).Is("SET") {
		column -= 2
	}
	value := clause[using+1:]
	if value.Starts("(") && value.At(len(value)-1).Is(")") {
		value = value[1 : len(value)-1]
	}
	name := clause.At(column).Name()
	return name == "" || value.At(0).Name() != name || len(value) > 1 && (!value.At(1).Is("::") || len(value[2:].AfterType()) > 0)
}

// Truncation is the change that empties some of a table's partitions.
func Truncation(partitions []unbottle.TableName) wire.SchemaChange {
	change, names := wire.SchemaChange{Command: "TRUNCATE TABLE"}, make([]string, len(partitions))
	for i, partition := range partitions {
		names[i] = "ONLY " + pgdial.Quote(partition.Schema, partition.Name)
		// TRUNCATE would show a reader with an earlier snapshot an empty table.
		change.Replay.SQL = append(change.Replay.SQL, "DELETE FROM "+names[i])
	}
	change.Statement = "TRUNCATE " + strings.Join(names, ", ")
	return change
}

// Dump is a source's whole schema.
type Dump struct {
	Entries []pgdump.Entry
	Objects []pgstored.Object
	Roles   []string
	Major   int
	// LacksPublic is set if the source has no schema public, of which pg_dump says nothing.
	LacksPublic bool
}

// Pack returns it as a snapshot's schema changes.
func (d Dump) Pack() (wire.Packed, error) {
	var packer wire.Packer
	if d.LacksPublic { // a target that may not drop its own can do with it, until the source makes another
		const drop = "DROP SCHEMA IF EXISTS public"
		err := packer.Add(&wire.SchemaChange{Seq: math.MinInt64, Command: "SCHEMA", Statement: drop, Replay: pgstored.Replay{SQL: []string{drop}, Privileges: true}})
		if err != nil {
			return nil, err
		}
	}
	for _, entry := range d.Entries {
		if strings.HasPrefix(entry.Name, "0_unbottle_") && entry.Local() {
			continue
		}
		if err := packer.Add(d.change(entry)); err != nil {
			return nil, err
		}
	}
	err := packer.Add(&wire.SchemaChange{Seq: math.MaxInt64, Command: wire.EndOfSchema, Replay: pgstored.Replay{Objects: d.Objects, Major: d.Major}})
	return packer.Take(), err
}

func (d Dump) change(entry pgdump.Entry) *wire.SchemaChange {
	change := &wire.SchemaChange{Seq: math.MinInt64, Command: entry.Type}
	if entry.AfterRows {
		change.Seq = math.MaxInt64
	}
	if entry.Local() {
		change.Replay.Skipped = "event triggers and user mappings stay on their server"
		return change
	}
	tokens := entry.Tokens()
	change.Statement = entry.Text
	change.Replay = pgstored.Replay{
		SQL: []string{entry.Text}, Roles: entry.Mentioned(d.Roles), Privileges: isPrivileges(tokens) || tokens.Starts("COMMENT", "ON", "EXTENSION"),
		// The dump qualifies every name, but the bodies of an index's functions may not.
		Settings: map[string]string{"search_path": "pg_catalog, public"},
	}
	if entry.AccessMethod != "" {
		change.Replay.Settings["default_table_access_method"] = entry.AccessMethod
	}
	if name, found := strings.CutPrefix(entry.Text, "CREATE SCHEMA "); found { // an administrator may have made it for an extension
		change.Replay.SQL[0] = "CREATE SCHEMA IF NOT EXISTS " + name
	}
	return change
}
