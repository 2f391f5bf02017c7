package recipe

import (
	"slices"

	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// withSourceValues puts the value that a new column's default had on the source in that
// default's place. The target then need not update every row, only restate the default.
func withSourceValues(statement sqltext.Statement, fills []capture.Fill) string {
	text := statement.Text
	// Restating would also reach a child that has a default of its own.
	if slices.ContainsFunc(fills, func(f capture.Fill) bool { return f.Root != fills[0].Root }) {
		return text
	}
	for _, clause := range slices.Backward(statement.Tokens().Clauses()) {
		column, value := addedDefault(clause)
		i := slices.IndexFunc(fills, func(f capture.Fill) bool { return f.Column == column })
		if i >= 0 && slices.ContainsFunc(value, mayVary) {
			text = text[:value[0].At] + pgdial.LiteralOrNull(fills[i].Value) + text[value[len(value)-1].End():]
		}
	}
	return text
}

func mayVary(t sqltext.Token) bool {
	return t.Is("(", "CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "LOCALTIMESTAMP", "LOCALTIME") || t.Kind == sqltext.String && sinceWhen.MatchString(t.Text)
}

// addedDefault returns the column that a clause adds and its default, if that is easy to tell.
func addedDefault(clause sqltext.Tokens) (column string, value sqltext.Tokens) {
	add, at := clause.Index("ADD"), clause.Index("DEFAULT")
	if add < 0 || at < add || clause.At(at-1).Is("SET", "BY") || clause[add:].Has("IF") || clause.Has("CASE") || clause.Has("IS") {
		return "", nil
	}
	if clause.At(add + 1).Is("COLUMN") {
		add++
	}
	value, depth := clause[at+1:], 0
	for i, t := range value {
		switch {
		case t.Is("(", "["):
			depth++
		case t.Is(")", "]"):
			depth--
		case depth == 0 && t.Is("NOT", "NULL", "CONSTRAINT", "CHECK", "UNIQUE", "PRIMARY", "REFERENCES", "COLLATE"):
			return clause.At(add + 1).Name(), value[:i]
		}
	}
	return clause.At(add + 1).Name(), value
}
