// Package suggest finds what someone who mistyped a name may have meant, and
// quotes the commands that messages suggest.
package suggest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxSuggestions = 3
	maxEdits       = 3
	// minFragment is the shortest word that is suggestive as part of another.
	minFragment = 3
)

// Near returns a clause to append to an error, such as `; did you mean "shop"?`,
// or "" if no candidate is close to word. The closest come first.
func Near(word string, candidates []string) string {
	distances := map[string]int{}
	var near []string
	for _, candidate := range candidates {
		if _, seen := distances[candidate]; seen || candidate == word {
			continue
		}
		if d, ok := closeness(strings.ToLower(word), strings.ToLower(candidate)); ok {
			distances[candidate], near = d, append(near, candidate)
		}
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(distances[a]-distances[b], cmp.Compare(a, b)) })
	near = near[:min(len(near), maxSuggestions)]
	for i, name := range near {
		near[i] = strconv.Quote(name)
	}
	list := near[len(near)-1]
	if len(near) > 1 {
		list = strings.Join(near[:len(near)-1], ", ") + " or " + list
	}
	return "; did you mean " + list + "?"
}

// closeness ranks typing slips ahead of names that merely contain each other.
func closeness(word, candidate string) (int, bool) {
	// A shared schema must not make two short table names look alike.
	if schema, name, ok := strings.Cut(word, "."); ok && strings.HasPrefix(candidate, schema+".") {
		word, candidate = name, candidate[len(schema)+1:]
	}
	a, b := []rune(word), []rune(candidate)
	if len(a) > len(b) {
		a, b = b, a
	}
	if allowed := min(maxEdits, max(1, len(b)/3)); len(b)-len(a) <= allowed {
		if d := edits(a, b); d <= allowed && d < len(b) {
			return d, true
		}
	}
	return maxEdits + len(b) - len(a), len(a) >= minFragment && strings.Contains(string(b), string(a))
}

// edits counts the insertions, deletions, replacements and swaps of neighbours
// that turn a into b.
func edits(a, b []rune) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range b {
			row[j+1] = 1 + min(old[j], old[j+1], row[j])
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
