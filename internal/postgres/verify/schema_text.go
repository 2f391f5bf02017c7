package verify

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// What a page shows. JSON has it all.
const (
	shownObjects  = 50
	shownWarnings = 10
	shownLines    = 6 // for each side of an object
)

var objectVerdicts = map[Kind]string{
	Missing:  "the target lacks it",
	Extra:    "only the target has it",
	Changed:  "its definition differs",
	Rights:   "its owner or privileges differ",
	Reworded: "it differs only in brackets and casts, as a restored expression may",
}

func (r *SchemaReport) describe(text *strings.Builder) {
	describeObjects(text, "warning: ", r.Warnings, shownWarnings, "more warning")
	describeObjects(text, "", r.Differences, shownObjects, "more object")
}

func describeObjects(text *strings.Builder, prefix string, objects []ObjectDifference, shown int, noun string) {
	for _, d := range objects[:min(shown, len(objects))] {
		name := d.Name
		if d.Schema != "" {
			name += " in " + d.Schema
		}
		fmt.Fprintf(text, "%s%s %s: %s\n", prefix, strings.ToLower(d.Type), showLine(name), objectVerdicts[d.Kind])
		ours, theirs := linesOf(d.Source), linesOf(d.Target)
		_, onlyOurs := split(ours, theirs)
		_, onlyTheirs := split(theirs, ours)
		if len(onlyOurs)+len(onlyTheirs) == 0 {
			text.WriteString("  the same lines come in another order, or are laid out differently\n")
		}
		describeLines(text, "source", onlyOurs)
		describeLines(text, "target", onlyTheirs)
		if d.Remedy != "" {
			fmt.Fprintf(text, "  run in the target: %s\n", showLine(d.Remedy))
		}
	}
	if more := len(objects) - shown; more > 0 {
		fmt.Fprintf(text, "and %s, which --json lists\n", count(int64(more), noun))
	}
}

func describeLines(text *strings.Builder, side string, lines []string) {
	for _, line := range lines[:min(shownLines, len(lines))] {
		fmt.Fprintf(text, "  %s: %s\n", side, showLine(*excerpt([]byte(line), 0, maxKeyBytes)))
	}
	if more := len(lines) - shownLines; more > 0 {
		fmt.Fprintf(text, "  %s: and %s\n", side, count(int64(more), "more line"))
	}
}

// linesOf drops the commas between columns, which a new last column would change.
func linesOf(statements []string) (lines []string) {
	for line := range strings.Lines(strings.Join(statements, "\n")) {
		lines = append(lines, strings.TrimSuffix(strings.TrimSpace(line), ","))
	}
	return lines
}

// showLine escapes whatever a terminal could act on, and leaves quotes as SQL has them.
func showLine(line string) string {
	var safe strings.Builder
	for _, r := range line {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

func (c *CutOver) describe(text *strings.Builder) {
	if c.Ready {
		text.WriteString("Ready: point the application at the target.\n")
		return
	}
	text.WriteString("Not ready:\n")
	for _, problem := range c.Problems {
		fmt.Fprintf(text, "  %s\n", showLine(problem))
	}
}
