// Package hidden decides which of the source's columns are excluded or hashed. It does no I/O.
//
// Patterns go by names, which can change. So what a pattern has once matched is
// remembered by OID and column number, and stays hidden.
package hidden

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// minKeyBytes keeps the key from being guessed by whoever knows one value and its hash.
const minKeyBytes = 16

// ErrWithDDL refuses a combination that cannot keep the values in the source.
var ErrWithDDL = errors.New("columns cannot be hidden while DDL is carried, since statements, defaults and partitions' bounds may hold " +
	"their values, and the target needs each column with its own type: turn one of the two off")

// Options are the user's patterns, such as users.ssn or "*.*.email".
type Options struct {
	Exclude, Hash []string
	// Reveal lists the patterns that are given up.
	Reveal []string
	Key    string
}

// Rules are Options that make sense. The zero Rules hide nothing.
type Rules struct {
	exclude, hash, reveal []string // as pattern.text has them
	patterns              []pattern
	key                   []byte
}

type pattern struct {
	text string
	// A column's name is quoted, folded and matched as a table's is.
	table, column pgcatalog.Selection
}

// lastPart splits off the last part of a name, which may be quoted.
var lastPart = regexp.MustCompile(`^(.+)\.((?:U&)?"(?:[^"]|"")+"|[^".]+)$`)

func parsePattern(text string) (p pattern, err error) {
	malformed := fmt.Errorf("%q is not a column pattern: write users.ssn, billing.cards.number or *.*.email", text)
	parts := lastPart.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return p, malformed
	}
	table, tableErr := unbottle.ParseTableName(parts[1])
	column, columnErr := unbottle.ParseTableName(parts[2])
	if tableErr != nil || columnErr != nil {
		return p, malformed
	}
	p.text = table.String() + strings.TrimPrefix(column.String(), column.Schema)
	if p.table, err = pgcatalog.ParseSelection(parts[1:2], nil); err == nil {
		p.column, err = pgcatalog.ParseSelection(parts[2:], nil)
	}
	return p, err
}

func (p pattern) matches(tables []unbottle.TableName, column string) bool {
	return p.column.Matches(unbottle.TableName{Schema: "public", Name: column}) && slices.ContainsFunc(tables, p.table.Matches)
}

// Parse checks what can be checked without the source.
func Parse(o Options) (r Rules, err error) {
	var problems []error
	parse := func(given []string, hides bool) (texts []string) {
		for _, text := range given {
			p, err := parsePattern(text)
			if problems, texts = append(problems, err), append(texts, p.text); hides {
				r.patterns = append(r.patterns, p)
			}
		}
		return texts
	}
	r.exclude, r.hash, r.reveal = parse(o.Exclude, true), parse(o.Hash, true), parse(o.Reveal, false)
	for _, text := range r.reveal {
		if text != "" && r.has(text) {
			problems = append(problems, fmt.Errorf("%s is to be both hidden and revealed: choose one", text))
		}
	}
	if len(r.hash) > 0 {
		if r.key = []byte(o.Key); len(r.key) < minKeyBytes {
			problems = append(problems, fmt.Errorf("hashed columns need a secret hash key of at least %d bytes: `openssl rand -hex 32` makes one", minKeyBytes))
		}
	}
	return r, errors.Join(problems...)
}

// Any reports whether there is a pattern that hides.
func (r Rules) Any() bool { return len(r.patterns) > 0 }

// Key is nil unless columns are hashed.
func (r Rules) Key() []byte { return r.key }

// KeyID is the start of the hash of a text that no column can hold, or "" without a key.
func (r Rules) KeyID() string {
	if r.key == nil {
		return ""
	}
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte("\x00key id"))
	return fmt.Sprintf("%.8x", mac.Sum(nil))
}

func (r Rules) has(text string) bool {
	return slices.Contains(r.exclude, text) || slices.Contains(r.hash, text)
}

// Matching returns the patterns that match a column of a table with any of these names.
func (r Rules) Matching(column string, tables ...unbottle.TableName) (texts []string) {
	for _, p := range r.patterns {
		if p.matches(tables, column) {
			texts = append(texts, p.text)
		}
	}
	return texts
}

// hiding is the strongest that any of the patterns asks for.
func (r Rules) hiding(texts []string) pgcatalog.Hiding {
	switch {
	case len(texts) == 0:
		return pgcatalog.Shown
	case slices.ContainsFunc(texts, func(text string) bool { return slices.Contains(r.exclude, text) }):
		return pgcatalog.Excluded
	}
	return pgcatalog.Hashed
}
