package verify

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle"
)

// Text describes the differences, and ends by summing up. Whatever
// came from a database is escaped, so it is safe for a terminal.
func (r *Report) Text() string {
	var text strings.Builder
	var rows int64
	for _, t := range r.Tables {
		if rows += t.SourceRows; !t.Equal {
			t.describe(&text)
		}
		if t.Loading != "" {
			fmt.Fprintf(&text, "  %s\n", loadingRemedies[t.Loading])
		}
		for _, column := range t.ExtraColumns {
			fmt.Fprintf(&text, "%s: only the target has the column %s; if the source dropped it, run: ALTER TABLE %[1]s DROP COLUMN %[3]s;\n",
				cmp.Or(t.Target, t.Table), showName(column), sqlName(column))
		}
	}
	if r.Schema != nil {
		r.Schema.describe(&text)
	}
	if r.Equal {
		fmt.Fprintf(&text, "Equal: %s, %s", count(int64(len(r.Tables)), "table"), count(rows, "row"))
	} else {
		fmt.Fprintf(&text, "Different: %d of %s", r.differingTables(), count(int64(len(r.Tables)), "table"))
	}
	switch {
	case r.Schema == nil:
	case r.Equal:
		fmt.Fprintf(&text, ", %s of the schema", count(int64(r.Schema.Objects), "object"))
	default:
		fmt.Fprintf(&text, ", %s of the schema", count(int64(len(r.Schema.Differences)), "object"))
	}
	if r.Sink != "" {
		fmt.Fprintf(&text, ", at %s in the stream of sink %q", r.LSN, r.Sink)
	}
	if !r.Equal && r.Unaligned != "" {
		text.WriteString(", perhaps only by changes that were still on their way")
	}
	text.WriteString(".\n")
	if r.Schema != nil && r.Schema.Raced {
		text.WriteString("DDL kept coming while the schemas were read, which may be why they differ: verify again once the migration is over.\n")
	}
	if r.CutOver != nil {
		r.CutOver.describe(&text)
	}
	return text.String()
}

func (t *TableReport) describe(text *strings.Builder) {
	if t.MissingTable {
		fmt.Fprintf(text, "%s: the target has no such table\n", cmp.Or(t.Target, t.Table))
		return
	}
	fmt.Fprintf(text, "%s: %s in the source, %d in the target; %d missing, %d extra, %d changed\n",
		t.Table, count(t.SourceRows, "row"), t.TargetRows, t.Missing, t.Extra, t.Changed)
	for _, column := range t.MissingColumns {
		fmt.Fprintf(text, "  the target has no column %s\n", showName(column))
	}
	if t.Currencies != "" {
		fmt.Fprintf(text, "  %s\n", t.Currencies)
	}
	for _, d := range t.Rows {
		fmt.Fprintf(text, "  %-7s  %s\n", d.Kind, d.describe())
	}
	if more := t.Missing + t.Extra + t.Changed - int64(len(t.Rows)); more > 0 {
		fmt.Fprintf(text, "  and %s\n", count(more, "more row"))
	}
}

func (d *Difference) describe() string {
	var fields []string
	for _, f := range d.Row {
		fields = append(fields, showName(f.Column)+"="+showValue(f.Value))
	}
	lines := []string{"(" + strings.Join(fields, ", ") + ")"}
	for _, c := range d.Changes {
		lines = append(lines, fmt.Sprintf("%s: %s in the source, %s in the target", showName(c.Column), showValue(c.Source), showValue(c.Target)))
	}
	if d.MoreColumns > 0 {
		lines = append(lines, "and "+count(int64(d.MoreColumns), "more column"))
	}
	return strings.Join(lines, "\n           ")
}

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

func showName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}

// sqlName quotes a name for SQL, with the escapes of a table's name.
func sqlName(name string) string {
	quoted := strings.TrimPrefix(unbottle.TableName{Schema: "s", Name: name}.String(), "s.")
	if quoted == name { // it may be a keyword
		return `"` + name + `"`
	}
	return quoted
}

func showValue(value *string) string {
	if value == nil {
		return "NULL"
	}
	return strconv.Quote(*value)
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
