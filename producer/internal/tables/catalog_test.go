package tables_test

import (
	"cmp"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// A catalog has a line for each table and type:
//
//	NAME OID [OPTION …] | COLUMN:TYPE …    a table, whose key is id
//	enum OID | LABEL …                     or "composite"; "array OID | PART"
//
// The options are file=N, toast=N, parent=OID, key=TRANSACTION, partitioned, full and unlisted.
// A type is int, text or an OID. A column named "-" is dropped, and one that ends
// in "=" was added with a default. "@N" after a column or label says that
// transaction N wrote its row, and not the one that made the table or type.
func parseCatalog(t *testing.T, text string, allTables bool) *pgcatalog.Catalog {
	var relations []*pgcatalog.Relation
	var types []*pgcatalog.Type
	var listed []uint32
	kinds := map[string]pgcatalog.TypeKind{"enum": pgcatalog.Enum, "composite": pgcatalog.Composite, "array": pgcatalog.Array}
	for line := range strings.Lines(text) {
		head, body, _ := strings.Cut(line, "|")
		if kind, isType := kinds[strings.Fields(head)[0]]; isType {
			types = append(types, parseType(t, kind, parseOID(t, strings.Fields(head)[1]), body))
			continue
		}
		r := parseRelation(t, head, body)
		relations = append(relations, r)
		if !allTables && r.ParentOID == 0 && !strings.Contains(head, "unlisted") {
			listed = append(listed, r.OID)
		}
	}
	publication := pgcatalog.NewList("p", listed...)
	publication.AllTables = allTables
	return pgcatalog.New(15, relations, types, publication)
}

func parseRelation(t *testing.T, head, columns string) *pgcatalog.Relation {
	words := strings.Fields(head)
	oid := parseOID(t, words[1])
	r := &pgcatalog.Relation{
		Name: named(words[0]), OID: oid, File: oid, Logged: true, Readable: true, Rows: -1,
		Identity: "d", Key: []int16{1}, CreatedBy: "1.0", KeyMadeBy: "1",
	}
	for _, option := range words[2:] {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "file":
			r.File = parseOID(t, value)
		case "toast":
			r.Toast = parseOID(t, value)
		case "parent":
			r.ParentOID = parseOID(t, value)
		case "key":
			r.KeyMadeBy = value
		case "partitioned":
			r.Partitioned = true
		case "full":
			r.Identity = "f"
		}
	}
	for i, word := range strings.Fields(columns) {
		word, writer, _ := strings.Cut(word, "@")
		name, typ, _ := strings.Cut(strings.TrimSuffix(word, "="), ":")
		a := pgcatalog.Attribute{
			Number: int16(i + 1), Name: name, Type: pgcatalog.TypeRef{OID: parseOID(t, typ)}, Length: 4, Readable: true,
			Dropped: name == "-", HasMissing: strings.HasSuffix(word, "="), Transaction: cmp.Or(writer, "1"),
		}
		a.Command = a.Transaction + ".0"
		if typ == "text" {
			a.Length = -1
		}
		if name == "id" {
			r.Key = []int16{a.Number}
		}
		r.Attributes = append(r.Attributes, a)
	}
	return r
}

func parseType(t *testing.T, kind pgcatalog.TypeKind, oid uint32, members string) *pgcatalog.Type {
	typ := &pgcatalog.Type{OID: oid, Kind: kind}
	for word := range strings.FieldsSeq(members) {
		label, writer, _ := strings.Cut(word, "@")
		if kind == pgcatalog.Array {
			typ.Parts = append(typ.Parts, parseOID(t, word))
		} else {
			typ.Members = append(typ.Members, pgcatalog.Member{Label: label, Version: writer, Original: writer == ""})
		}
	}
	return typ
}

// parseSent reads a table's line as a relation of the stream.
func parseSent(t *testing.T, line string) *pgsource.Relation {
	head, columns, _ := strings.Cut(line, "|")
	r := parseRelation(t, head, columns)
	sent := &pgsource.Relation{OID: r.OID, Name: r.Name, FullIdentity: r.Identity == "f"}
	for _, a := range r.Attributes {
		sent.Columns = append(sent.Columns, pgcatalog.Column{Name: a.Name, Type: a.Type})
	}
	return sent
}

func parseOID(t *testing.T, word string) uint32 {
	if oid, builtIn := map[string]uint32{"int": pgtype.Int4OID, "text": pgtype.TextOID}[word]; builtIn {
		return oid
	}
	oid, err := strconv.ParseUint(word, 10, 32)
	require.NoError(t, err)
	return uint32(oid)
}

func named(name string) unbottle.TableName { return unbottle.TableName{Schema: "public", Name: name} }
