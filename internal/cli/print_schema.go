package cli

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

const schemaIndent = "           "

// writeSchemaText indents a statement's further lines, so that none can pass for a change.
func writeSchemaText(w *bufio.Writer, change unbottle.SchemaChange) {
	statement := change.Statement
	if statement == "" {
		statement = change.Command + " (its text is not carried)"
	}
	fmt.Fprintf(w, "  ddl      %s\n", strings.ReplaceAll(printable(statement), "\n", "\n"+schemaIndent+"| "))
	if change.Role != "" {
		fmt.Fprintf(w, "%sby %s\n", schemaIndent, word(change.Role))
	}
	for _, effect := range change.Effects {
		fmt.Fprintf(w, "%s%s: %s%s\n", schemaIndent, printable(string(effect.Kind)), effect.Table, describeEffect(effect))
	}
}

func describeEffect(e unbottle.Effect) string {
	var text strings.Builder
	if e.Other != (unbottle.TableName{}) {
		text.WriteString(" other=" + e.Other.String())
	}
	for _, field := range [][2]string{{"column", e.Column}, {"type", e.Type}, {"from", e.From}, {"to", e.To}} {
		if field[1] != "" {
			text.WriteString(" " + field[0] + "=" + word(field[1]))
		}
	}
	if e.Value != nil {
		text.WriteString(" value=" + word(*e.Value))
	}
	for _, level := range e.Bounds {
		text.WriteString(" bound=" + word(level.Bound))
	}
	return text.String()
}

func writeSchemaSummary(w *bufio.Writer, changes []unbottle.SchemaChange) {
	var statements int64
	for _, change := range changes {
		if change.Command != wire.EndOfSchema {
			statements++
		}
	}
	fmt.Fprintf(w, "  schema   %s statements, which --json lists\n", formatCount(statements))
}

// schemaChangeJSON stays out of a transaction's changes, whose readers expect rows there.
type schemaChangeJSON struct {
	// AfterChanges is how many of the transaction's changes come before it.
	AfterChanges int64             `json:"after_changes"`
	Command      string            `json:"command"`
	Statement    string            `json:"statement"`
	Role         string            `json:"role,omitempty"`
	Effects      []unbottle.Effect `json:"effects,omitempty"`
}
