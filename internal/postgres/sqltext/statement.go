package sqltext

import (
	"iter"
	"slices"
	"strings"
)

// Statement is one statement, without its semicolon and the comments around it.
type Statement struct {
	Text string
	// Before is what lies between it and the statement before.
	Before string
	Lexer  Lexer
}

// Split yields the statements of a text.
func (l Lexer) Split(text string) iter.Seq[Statement] {
	return func(yield func(Statement) bool) {
		var previous Token
		from, start, depth, blocks := 0, -1, 0, 0
		emit := func() bool { return start < 0 || yield(Statement{text[start:previous.End()], text[from:start], l}) }
		for t := range l.Tokens(text) {
			switch {
			case t.Kind == Comment:
				continue
			case t.Is(";") && depth+blocks == 0:
				if !emit() {
					return
				}
				from, start, previous = t.End(), -1, t
				continue
			case t.Is("("):
				depth++
			case t.Is(")"):
				depth = max(depth-1, 0)
			case depth > 0 || previous.Is(".", "AS"): // where a keyword is only a name
			case t.Is("ATOMIC") && previous.Is("BEGIN"), t.Is("CASE") && blocks > 0:
				blocks++
			case t.Is("END") && blocks > 0:
				blocks--
			}
			if previous = t; start < 0 {
				start = t.At
			}
		}
		emit()
	}
}

// Tokens returns all but the comments.
func (s Statement) Tokens() Tokens { return s.First(len(s.Text)) }

// First returns that many of them, or fewer.
func (s Statement) First(count int) (tokens Tokens) {
	for t := range s.Lexer.Tokens(s.Text) {
		if len(tokens) == count {
			break
		}
		if t.Kind != Comment {
			tokens = append(tokens, t)
		}
	}
	return tokens
}

// Without returns the text with a token taken out.
func (s Statement) Without(t Token) string {
	return strings.TrimRight(s.Text[:t.At], " ") + s.Text[t.End():]
}

// Tokens is a stretch of a statement.
type Tokens []Token

// At returns a token, or the zero Token for a place outside.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Starts reports whether they begin with these keywords or symbols.
func (ts Tokens) Starts(texts ...string) bool {
	return len(ts) >= len(texts) && slices.EqualFunc(ts[:len(texts)], texts, func(t Token, text string) bool { return t.Is(text) })
}

// Index returns where some keywords first follow each other, or -1.
func (ts Tokens) Index(texts ...string) int {
	for i := range ts {
		if ts[i:].Starts(texts...) {
			return i
		}
	}
	return -1
}

// Has reports whether Index finds them.
func (ts Tokens) Has(texts ...string) bool { return ts.Index(texts...) >= 0 }

// Clauses cuts them at the commas that are outside all brackets.
func (ts Tokens) Clauses() (clauses []Tokens) {
	from, depth := 0, 0
	for i, t := range ts {
		switch {
		case t.Is("(", "["):
			depth++
		case t.Is(")", "]"):
			depth--
		case t.Is(",") && depth == 0:
			clauses, from = append(clauses, ts[from:i]), i+1
		}
	}
	return append(clauses, ts[from:])
}

// AfterType returns what follows the name of a type, such as numeric(10,2)[].
func (ts Tokens) AfterType() Tokens {
	i := 1
	for ts.At(i).Is(".") {
		i += 2
	}
	for ; i < len(ts); i++ {
		switch t := ts[i]; {
		case t.Is("VARYING", "PRECISION", "WITH", "WITHOUT", "TIME", "ZONE"):
		case t.Is("[") && ts.At(i+1).Is("]"):
			i++
		case t.Is("(") && ts[i:].Has(")"):
			i += ts[i:].Index(")")
		default:
			return ts[i:]
		}
	}
	return nil
}

// Mentioned returns those of the names that the statement spells out.
func (s Statement) Mentioned(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	spelled := map[string]bool{}
	for _, t := range s.Tokens() {
		spelled[t.Name()] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !spelled[name] })
}

// Gist returns the text without its layout, brackets and casts. Those are what changes when
// Postgres reads an expression that it has printed, and prints it again.
func (s Statement) Gist() string {
	var gist strings.Builder
	for rest := s.Tokens(); len(rest) > 0; {
		switch t := rest[0]; {
		case t.Is("::"):
			rest = rest[1:].AfterType()
			continue
		case !t.Is("(", ")"):
			gist.WriteString(t.Text + " ")
		}
		rest = rest[1:]
	}
	return gist.String()
}
