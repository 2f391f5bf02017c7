package verify

import (
	"bytes"
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
)

// What a report keeps, so that it stays small.
const (
	maxRows       = 10 // per table
	maxColumns    = 8  // per row, besides the key
	maxValueBytes = 48
	maxKeyBytes   = 256
	// lead is how much of two long values is shown ahead of where they part.
	lead = 12
)

// Report is the outcome of a comparison.
type Report struct {
	Equal bool `json:"equal"`
	// Sink and LSN are set if both sides were read at that point of the stream.
	Sink string       `json:"sink,omitempty"`
	LSN  unbottle.LSN `json:"lsn,omitempty"`
	// Unaligned says why they were not, although a sink may be at work.
	Unaligned string        `json:"unaligned,omitempty"`
	Tables    []TableReport `json:"tables"`
	// These are set if they were asked for. Schema counts towards Equal.
	Schema  *SchemaReport `json:"schema,omitempty"`
	CutOver *CutOver      `json:"cut_over,omitempty"`
}

// Passed reports whether all that was asked for holds.
func (r *Report) Passed() bool { return r.Equal && (r.CutOver == nil || r.CutOver.Ready) }

func (r *Report) differingTables() (n int64) {
	for _, t := range r.Tables {
		if !t.Equal {
			n++
		}
	}
	return n
}

// TableReport is the outcome for one table.
type TableReport struct {
	Table string `json:"table"`
	// Target is its name in the target, if that is another.
	Target string `json:"target,omitempty"`
	Equal  bool   `json:"equal"`
	// MissingTable is set if the target lacks it. Nothing is counted then.
	MissingTable bool `json:"missing_table,omitempty"`
	// Loading is set if it differs, and a sink has yet to load it.
	Loading Loading `json:"loading,omitempty"`
	// MissingColumns are those that the target lacks. The rest are still compared.
	MissingColumns []string `json:"missing_columns,omitempty"`
	// Currencies says how the two sides differ in what the table's money is worth.
	Currencies string `json:"currencies,omitempty"`
	// ExtraColumns are those that only the target stores, as after a DROP COLUMN on
	// the source. They make no difference to Equal.
	ExtraColumns []string `json:"extra_columns,omitempty"`

	SourceRows int64 `json:"source_rows"`
	TargetRows int64 `json:"target_rows"`
	Missing    int64 `json:"missing"`
	Extra      int64 `json:"extra"`
	Changed    int64 `json:"changed"`
	// Rows are the first that differ.
	Rows []Difference `json:"rows,omitempty"`
}

// Kind is how a row or an object differs.
type Kind string

// Without a key, a changed row is a missing one and an extra one.
const (
	Missing Kind = "missing" // from the target
	Extra   Kind = "extra"   // in the target
	Changed Kind = "changed"
)

// Difference is one row. Long values are cut short, with … for what is left out.
type Difference struct {
	Kind Kind `json:"kind"`
	// Row has the key's columns or, if the table has none, the first columns.
	Row []Field `json:"row"`
	// Changes are the first columns that differ.
	Changes []Change `json:"changes,omitempty"`
	// MoreColumns counts those left out of Changes, or of a Row that is no key.
	MoreColumns int `json:"more_columns,omitempty"`
}

// Field is a column's value, or nil for NULL.
type Field struct {
	Column string  `json:"column"`
	Value  *string `json:"value"`
}

// Change is a column's two values, or nil for NULL.
type Change struct {
	Column string  `json:"column"`
	Source *string `json:"source"`
	Target *string `json:"target"`
}

// add counts a row that differs. A side that lacks it is nil.
func (r *TableReport) add(t *table, source, target *row) {
	kind, count := Changed, &r.Changed
	if target == nil {
		kind, count = Missing, &r.Missing
	} else if source == nil {
		kind, count = Extra, &r.Extra
	}
	if *count++; len(r.Rows) == maxRows {
		return
	}
	d := Difference{Kind: kind, Row: []Field{}}
	shown, limit := t.key, maxKeyBytes
	if len(shown) == 0 {
		shown, limit = t.columns[:min(len(t.columns), maxColumns)], maxValueBytes
		d.MoreColumns = len(t.columns) - len(shown)
	}
	for _, column := range shown {
		d.Row = append(d.Row, Field{column, excerpt(cmp.Or(source, target).values[slices.Index(t.columns, column)], 0, limit)})
	}
	if kind == Changed {
		for i, column := range t.columns {
			d.addChange(column, source.values[i], target.values[i])
		}
	}
	r.Rows = append(r.Rows, d)
}

func (d *Difference) addChange(column string, source, target []byte) {
	switch {
	case bytes.Equal(source, target) && (source == nil) == (target == nil):
	case len(d.Changes) == maxColumns:
		d.MoreColumns++
	default:
		shared := 0
		for shared < min(len(source), len(target)) && source[shared] == target[shared] {
			shared++
		}
		from := 0
		if shared > maxValueBytes-lead {
			from = shared - lead
		}
		d.Changes = append(d.Changes, Change{column, excerpt(source, from, maxValueBytes), excerpt(target, from, maxValueBytes)})
	}
}

// excerpt copies about that many bytes from an offset on, in whole characters.
func excerpt(value []byte, from, limit int) *string {
	if value == nil {
		return nil
	}
	boundary := func(at int) int {
		for least := max(0, at-utf8.UTFMax); least < at && at < len(value) && !utf8.RuneStart(value[at]); {
			at--
		}
		return min(at, len(value))
	}
	start, end := boundary(from), boundary(from+limit)
	text := string(value[start:end])
	if start > 0 {
		text = "…" + text
	}
	if end < len(value) {
		text += "…"
	}
	return &text
}
