package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	pagePath    = "docs/performance.md"
	chartPath   = "docs/performance.svg"
	beginMarker = "<!-- make bench: begin -->"
	endMarker   = "<!-- make bench: end -->"
)

//go:embed method.md
var method string

// markdown has all of a group's figures, for the terminal.
func (r *result) markdown() string {
	columns := slices.DeleteFunc(slices.Clone(metrics), func(m metric) bool {
		return !slices.ContainsFunc(r.Figures, func(f figure) bool { _, measured := f.median(m); return measured })
	})
	rows := [][]string{{"workload", "contender", "rounds"}}
	for _, m := range columns {
		rows[0] = append(rows[0], string(m))
	}
	var previous string
	for _, f := range r.Figures {
		workload, contender, _ := strings.Cut(f.Name, ": ")
		row := []string{"", contender, strconv.Itoa(len(f.Samples))}
		if workload != previous {
			row[0], previous = workload, workload
		}
		for _, m := range columns {
			cell := ""
			if value, measured := f.median(m); measured {
				cell = number(value)
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	text := fmt.Sprintf("### %s\n\nA round trip to the source takes %s ms.\n\n%s", r.Title, number(r.RoundTrip), table(rows))
	if len(r.comparisons) == 0 {
		return text
	}
	rows = [][]string{{"measure", "ratio"}}
	for _, c := range r.comparisons {
		rows = append(rows, []string{c.what, c.String()})
	}
	return text + table(rows)
}

// table is padded, so that it also reads well as text.
func table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String() + "\n"
}

// fragment is the part of the page that is written from the results.
func fragment(results []*result, delayed *result) string {
	text := fmt.Sprintf("## Results\n\n![Bar charts of unbottle and its peers](%s)\n\n", filepath.Base(chartPath)) + settings(results)
	if delayed != nil {
		text += fmt.Sprintf("Where a workload is delayed, a round trip to the source took %s ms with no load.\n", number(delayed.RoundTrip))
	}
	return text + "\n" + ratioTable(results) +
		"Each half by itself. In brackets is the ratio to a tenth of the same work.\n\n" + halvesTable(results) + method
}

// settings has a line for each date and setting, with its groups unless it is the first.
func settings(results []*result) (text string) {
	var lines []string
	titles := map[string][]string{}
	for _, r := range results {
		line := fmt.Sprintf("Measured on %s: %s", r.Date, r.Setting)
		if titles[line] == nil {
			lines = append(lines, line)
		}
		titles[line] = append(titles[line], r.Title)
	}
	for i, line := range lines {
		if i > 0 {
			line = "*" + strings.Join(titles[line], "; ") + ".* " + line
		}
		text += line + "\n"
	}
	return text
}

func ratioTable(results []*result) string {
	rows := [][]string{{"workload", "measure", "unbottle", "beside", "ratio"}}
	var previous string
	for _, r := range results {
		for _, c := range r.comparisons {
			if c.growth {
				continue
			}
			row := []string{"", c.what, number(c.ours) + units[c.metric], number(c.theirs) + units[c.metric], c.String()}
			if workload, _, _ := strings.Cut(c.figure, ": "); workload != previous {
				row[0], previous = workload, workload
			}
			rows = append(rows, row)
		}
	}
	return table(rows)
}

// halvesTable has a row for each workload on which produce and apply ran in turn,
// but for those that only serve as the tenth of another.
func halvesTable(results []*result) string {
	rows := [][]string{{"workload", "produce", "its memory", "apply", "its memory", "Kafka bytes per row"}}
	for _, r := range results {
		for _, f := range r.Figures {
			name, applied := strings.CutSuffix(f.Name, ": "+applyFigure)
			if !applied || slices.ContainsFunc(r.comparisons, func(c comparison) bool { return c.growth && c.baseline == f.Name }) {
				continue
			}
			produced := workload{name: name}.figure(produceFigure)
			rows = append(rows, []string{
				name, r.cell(produced, seconds), r.cell(produced, peakMB), r.cell(f.Name, seconds), r.cell(f.Name, peakMB), r.cell(produced, bytesPerRow),
			})
		}
	}
	return table(rows)
}

// cell is a median, with its growth if it has one.
func (r *result) cell(figure string, m metric) string {
	value, _ := r.median(figure, m)
	text := number(value) + units[m]
	for _, c := range r.comparisons {
		if c.growth && c.figure == figure && c.metric == m {
			text += " (" + c.String() + ")"
		}
	}
	return text
}

// splice replaces what lies between a page's markers.
func splice(page, fragment string) (string, error) {
	before, rest, _ := strings.Cut(page, beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", fmt.Errorf("%s has no place for the figures: add the lines %s and %s", pagePath, beginMarker, endMarker)
	}
	return before + beginMarker + "\n\n" + fragment + "\n" + endMarker + after, nil
}

func writeDocs(groups []group) error {
	saved, path, err := loadResults()
	if err != nil {
		return err
	}
	var results []*result
	var delayed *result
	for _, g := range groups {
		if r := saved[g.name]; r != nil {
			r.compare(g.ratios)
			results = append(results, r)
			if g.delayed {
				delayed = r
			}
		} else {
			fmt.Printf("The group %s has not been run, and is left out.\n", g.name)
		}
	}
	if len(results) == 0 {
		return fmt.Errorf("there are no results in %s: run some groups first", path)
	}
	old, err := os.ReadFile(pagePath)
	if errors.Is(err, fs.ErrNotExist) {
		old = []byte("# Performance\n\n" + beginMarker + endMarker + "\n")
	} else if err != nil {
		return err
	}
	page, err := splice(string(old), fragment(results, delayed))
	if err != nil {
		return err
	}
	fmt.Printf("Writing %s and %s from %s.\n", pagePath, chartPath, path)
	return errors.Join(os.WriteFile(pagePath, []byte(page), 0o644), os.WriteFile(chartPath, []byte(chart(results)), 0o644))
}
