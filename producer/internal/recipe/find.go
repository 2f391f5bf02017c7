// Package recipe turns what the source's triggers and pg_dump say into schema changes, each
// with how to repeat it. It does no I/O.
package recipe

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// Finder finds the statements of one transaction's events. The zero Finder is ready.
type Finder struct {
	text string
	// ddl has the statements of text that fire event triggers.
	ddl []sqltext.Statement
}

var (
	errContext      = errors.New("the source did not say which statement ran; is its lc_messages English or C?")
	functionContext = regexp.MustCompile(`^SQL function ".*" statement (\d+)`)
)

// Find returns an event's one statement. Its errors quote no text, which may hold a password.
func (f *Finder) Find(e *capture.Event) (sqltext.Statement, error) {
	lexer := sqltext.Lexer{Backslashes: e.Settings["standard_conforming_strings"] == "off"}
	if e.String != "" {
		f.text, f.ddl = e.String, nil
		text := e.String
		if e.Nested {
			text = innermost(lexer, text)
		}
		for statement := range lexer.Split(text) {
			if firesTriggers(statement, e.Major) {
				f.ddl = append(f.ddl, statement)
			}
		}
	}
	var found []sqltext.Statement
	switch number := functionContext.FindStringSubmatch(f.text); {
	case e.NotUTF8:
		return sqltext.Statement{}, errors.New("its text is not UTF-8")
	case e.Nested && number != nil:
		found = inBodies(lexer, e.Bodies, number[1])
	case e.Nested && len(f.ddl) == 0:
		return sqltext.Statement{}, errContext
	case len(f.ddl) > 0 && e.Ordinal > 0: // a function may run one string many times
		found = append(found, f.ddl[(e.Ordinal-1)%len(f.ddl)])
	}
	found = slices.DeleteFunc(found, func(s sqltext.Statement) bool { return !fits(s, e.Tag) })
	if len(found) != 1 {
		return sqltext.Statement{}, fmt.Errorf("%d statements of what the source ran could be this one", len(found))
	}
	return found[0], nil
}

// frameEnd matches where a PG_CONTEXT's frame may end.
var frameEnd = regexp.MustCompile(`"(?:$|\n(?:PL/|SQL ))`)

// innermost returns the SQL in a PG_CONTEXT's first frame, which does not escape its quotes.
func innermost(lexer sqltext.Lexer, context string) string {
	text, found := strings.CutPrefix(context, `SQL statement "`)
	if !found {
		return ""
	}
	for _, end := range frameEnd.FindAllStringIndex(text, -1) {
		var last sqltext.Token
		for last = range lexer.Tokens(text[:end[0]] + "\n;") {
		}
		if last.Is(";") { // so no quote was left open
			return text[:end[0]]
		}
	}
	return ""
}

func inBodies(lexer sqltext.Lexer, bodies []string, number string) (found []sqltext.Statement) {
	place, _ := strconv.Atoi(number) // too large a number is in no body
	for _, body := range bodies {
		statements := slices.Collect(lexer.Split(body))
		if 0 < place && place <= len(statements) && !slices.ContainsFunc(found, func(s sqltext.Statement) bool { return s.Text == statements[place-1].Text }) {
			found = append(found, statements[place-1])
		}
	}
	return found
}

// firesTriggers follows Postgres, whose triggers know nothing of what all databases share.
func firesTriggers(statement sqltext.Statement, major int) bool {
	shared := func(ts sqltext.Tokens) bool {
		return ts.At(0).Is("DATABASE", "ROLE", "GROUP", "TABLESPACE", "SYSTEM", "EVENT", "PARAMETER") ||
			ts.At(0).Is("USER") && (!ts.At(1).Is("MAPPING") || !ts.At(2).Is("FOR", "IF"))
	}
	switch first := statement.First(4); {
	case first.At(0).Is("CREATE", "ALTER", "DROP"):
		return !shared(first[1:])
	case first.At(0).Is("COMMENT", "SECURITY", "GRANT", "REVOKE"):
		tokens := statement.Tokens()
		on := tokens.Index("ON")
		return on >= 0 && (!shared(tokens[on+1:]) || tokens.At(on+2).Is("TO", "FROM", ",", "."))
	case first.At(0).Is("SELECT", "WITH", "("):
		tokens := statement.Tokens()
		for i, t := range tokens {
			if t.Is("INTO") && !tokens.At(i-1).Is("INSERT", "MERGE", "AS", ".") {
				return true
			}
		}
		return false
	default:
		return first.At(0).Is("REFRESH", "IMPORT") || first.At(0).Is("REINDEX") && major >= 17
	}
}

func fits(statement sqltext.Statement, tag string) bool {
	first, words := statement.First(7), strings.Fields(tag)
	if tag == "SELECT INTO" {
		return first.At(0).Is("SELECT", "WITH", "(")
	}
	return len(words) > 0 && first.Starts(words[0]) && (len(words) == 1 || first.Has(words[1]))
}
