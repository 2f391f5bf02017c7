// Package sqltext cuts SQL into tokens and statements, as far as that takes no grammar.
// It is for text that Postgres has accepted or printed, and never fails on other text.
package sqltext

import (
	"iter"
	"strings"
)

// Kind is a kind of token.
type Kind uint8

// The kinds. A Word is a keyword, a bare name or a number, and a Symbol is one character
// or "::".
const (
	Word Kind = iota + 1
	QuotedName
	String
	Symbol
	Comment
)

// Token is a piece of a text.
type Token struct {
	Kind Kind
	Text string
	At   int
}

// End is the offset after the token.
func (t Token) End() int { return t.At + len(t.Text) }

// Is reports whether it is one of these keywords, in any case, or symbols.
func (t Token) Is(texts ...string) bool {
	for _, text := range texts {
		if (t.Kind == Word || t.Kind == Symbol) && strings.EqualFold(t.Text, text) {
			return true
		}
	}
	return false
}

// Name returns the name that it spells, or "" if it is neither a word nor quoted.
func (t Token) Name() string {
	switch t.Kind {
	case QuotedName:
		return strings.ReplaceAll(strings.TrimSuffix(t.Text[1:], `"`), `""`, `"`)
	case Word:
		return strings.Map(func(r rune) rune {
			if 'A' <= r && r <= 'Z' {
				return r + 'a' - 'A'
			}
			return r
		}, t.Text)
	}
	return ""
}

// Lexer is how a session reads strings. The zero Lexer is Postgres's default.
type Lexer struct {
	// Backslashes is set if standard_conforming_strings is off.
	Backslashes bool
}

// Tokens yields all but white space. A token that is not closed runs to the end.
func (l Lexer) Tokens(text string) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		for at := 0; at < len(text); {
			if isSpace(text[at]) {
				at++
				continue
			}
			kind, length := l.scan(text[at:])
			if !yield(Token{kind, text[at : at+length], at}) {
				return
			}
			at += length
		}
	}
}

func (l Lexer) scan(s string) (Kind, int) {
	switch c := s[0]; {
	case strings.HasPrefix(s, "--"):
		return Comment, lineEnd(s)
	case strings.HasPrefix(s, "/*"):
		return Comment, commentEnd(s)
	case c == '\'':
		return String, stringEnd(s, 1, l.Backslashes)
	case (c == 'e' || c == 'E') && strings.HasPrefix(s[1:], "'"):
		return String, stringEnd(s, 2, true)
	case c == '"':
		return QuotedName, quotedEnd(s, 1, '"', false)
	case c == '$':
		if tag := dollarTag(s); tag != "" {
			body, _, closed := strings.Cut(s[len(tag):], tag)
			if !closed {
				return String, len(s)
			}
			return String, len(body) + 2*len(tag)
		}
	case isLetter(c) || isDigit(c):
		n := 1
		for n < len(s) && (isLetter(s[n]) || isDigit(s[n]) || s[n] == '$' && !isDigit(c)) {
			n++
		}
		return Word, n
	case strings.HasPrefix(s, "::"):
		return Symbol, 2
	}
	return Symbol, 1
}

func isSpace(c byte) bool  { return c == ' ' || '\t' <= c && c <= '\r' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }

func lineEnd(s string) int {
	if end := strings.IndexAny(s, "\r\n"); end >= 0 {
		return end
	}
	return len(s)
}

func commentEnd(s string) int {
	for at, depth := 0, 0; at+1 < len(s); at++ {
		switch s[at : at+2] {
		case "/*":
			depth, at = depth+1, at+1
		case "*/":
			if depth, at = depth-1, at+1; depth == 0 {
				return at + 1
			}
		}
	}
	return len(s)
}

func quotedEnd(s string, at int, quote byte, backslashes bool) int {
	for ; at < len(s); at++ {
		switch {
		case s[at] == '\\' && backslashes, s[at] == quote && at+1 < len(s) && s[at+1] == quote:
			at++
		case s[at] == quote:
			return at + 1
		}
	}
	return len(s)
}

// stringEnd goes on into a string on a later line, which is read as the first is.
func stringEnd(s string, at int, backslashes bool) int {
	for {
		end := quotedEnd(s, at, '\'', backslashes)
		for at = end; at < len(s) && (isSpace(s[at]) || strings.HasPrefix(s[at:], "--")); at++ {
			if s[at] == '-' {
				at += lineEnd(s[at:]) - 1
			}
		}
		if at == len(s) || s[at] != '\'' || !strings.ContainsAny(s[end:at], "\r\n") {
			return end
		}
		at++
	}
}

func dollarTag(s string) string {
	n := 1
	for n < len(s) && (isLetter(s[n]) || n > 1 && isDigit(s[n])) {
		n++
	}
	if n < len(s) && s[n] == '$' {
		return s[:n+1]
	}
	return ""
}

// Value returns the text of a string, unless it has escapes or several pieces.
func (l Lexer) Value(t Token) (value string, plain bool) {
	if t.Kind != String {
		return "", false
	}
	if tag := dollarTag(t.Text); t.Text[0] == '$' {
		return strings.TrimSuffix(t.Text[len(tag):], tag), true
	}
	open := strings.IndexByte(t.Text, '\'') + 1
	body := strings.TrimSuffix(t.Text[open:], "'")
	escapes := (open > 1 || l.Backslashes) && strings.Contains(body, `\`)
	return strings.ReplaceAll(body, "''", "'"), !escapes && quotedEnd(t.Text, open, '\'', false) == len(t.Text)
}
