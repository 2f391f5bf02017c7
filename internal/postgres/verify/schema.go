package verify

// Comparing two dumps, object by object.

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/pgdump"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// SchemaReport is the outcome for the schemas.
type SchemaReport struct {
	Equal bool `json:"equal"`
	// Raced is set if they differ, and DDL kept coming while they were read.
	Raced bool `json:"raced,omitempty"`
	// Objects counts the source's.
	Objects     int                `json:"objects"`
	Differences []ObjectDifference `json:"differences"`
	// Warnings make no difference to Equal.
	Warnings []ObjectDifference `json:"warnings"`
}

// The kinds of warning.
const (
	// Rights are an object's owner or privileges.
	Rights Kind = "rights"
	// Reworded definitions differ only in brackets and casts, as an expression may once it is restored.
	Reworded Kind = "reworded"
)

// ObjectDifference is one object, by pg_dump's names for it.
type ObjectDifference struct {
	Kind   Kind   `json:"kind"`
	Type   string `json:"type"`
	Schema string `json:"schema,omitempty"`
	Name   string `json:"name"`
	// Source and Target have the statements that only that side has.
	Source []string `json:"source,omitempty"`
	Target []string `json:"target,omitempty"`
	// Remedy is SQL for the target, where it is known and is not just Source.
	Remedy string `json:"remedy,omitempty"`
}

type objectName struct{ kind, schema, name string }

type object struct{ definition, rights []string }

func compareDumps(sourceDump, targetDump []pgdump.Entry) *SchemaReport {
	source, target := objectsOf(sourceDump), objectsOf(targetDump)
	names := slices.AppendSeq(slices.Collect(maps.Keys(source)), maps.Keys(target))
	slices.SortFunc(names, func(a, b objectName) int {
		return cmp.Or(cmp.Compare(a.schema, b.schema), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	})
	r := &SchemaReport{Differences: []ObjectDifference{}, Warnings: []ObjectDifference{}}
	for _, name := range slices.Compact(names) {
		ours, theirs := source[name], target[name]
		if len(ours.definition) > 0 {
			r.Objects++
		}
		d, differs := name.compare(Changed, ours.definition, theirs.definition)
		switch {
		case !differs:
		case len(theirs.definition) == 0:
			d.Kind = Missing
		case len(ours.definition) == 0:
			d.Kind = Extra
		case slices.Equal(gists(d.Source), gists(d.Target)):
			d.Kind = Reworded
			r.Warnings, differs = append(r.Warnings, d), false
		default:
			d.Remedy = validation(d)
		}
		if differs {
			r.Differences = append(r.Differences, d)
		} else if d, differs := name.compare(Rights, ours.rights, theirs.rights); differs {
			r.Warnings = append(r.Warnings, d)
		}
	}
	r.Equal = len(r.Differences) == 0
	return r
}

func objectsOf(entries []pgdump.Entry) map[objectName]object {
	objects := map[objectName]object{}
	for _, entry := range entries {
		name := objectName{entry.Type, entry.Schema, entry.Name}
		if name.schema == "-" {
			name.schema = ""
		}
		o := objects[name]
		switch tokens := entry.Tokens(); {
		case entry.Local():
		case tokens.Starts("ALTER", "TABLE") && tokens.Has("REPLICA", "IDENTITY"): // publishing sets it
		case strings.HasSuffix(entry.Type, "ACL"), tokens.Starts("ALTER") && tokens.Has("OWNER", "TO"),
			tokens.Starts("COMMENT", "ON", "EXTENSION"): // only its owner can set that
			o.rights = append(o.rights, entry.Text)
		default:
			o.definition = append(o.definition, entry.Text)
		}
		objects[name] = o
	}
	return objects
}

func (n objectName) compare(kind Kind, source, target []string) (d ObjectDifference, differs bool) {
	d = ObjectDifference{Kind: kind, Type: n.kind, Schema: n.schema, Name: n.name}
	_, d.Source = split(source, target)
	_, d.Target = split(target, source)
	return d, len(d.Source)+len(d.Target) > 0
}

// gists are sorted, since overloaded operators share a name and come in any order.
func gists(statements []string) (gists []string) {
	for _, text := range statements {
		gists = append(gists, sqltext.Statement{Text: text}.Gist())
	}
	slices.Sort(gists)
	return gists
}

// validation returns the statement that mends a constraint which is only NOT VALID in the target.
func validation(d ObjectDifference) string {
	if len(d.Source) != 1 || len(d.Target) != 1 || gists(d.Source)[0]+"NOT VALID " != gists(d.Target)[0] {
		return ""
	}
	tokens := sqltext.Statement{Text: d.Target[0]}.Tokens()
	add := tokens.Index("ADD", "CONSTRAINT")
	if add < 1 {
		return ""
	}
	return d.Target[0][:tokens[add-1].End()] + " VALIDATE CONSTRAINT " + tokens.At(add+2).Text + ";"
}
