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

// markdown is padded, so that it also reads well in a terminal.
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
	text := "### " + r.Title + "\n\n" + table(rows)
	if len(r.ratios) > 0 {
		text += table(append([][]string{{"measure", "ratio"}}, r.ratios...))
	}
	return text
}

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

func fragment(results []*result) string {
	text := fmt.Sprintf("## Results\n\n![Bar charts of the figures below](%s)\n\n", filepath.Base(chartPath))
	var previous string
	for _, r := range results {
		if setting := fmt.Sprintf("Measured on %s: %s\n\n", r.Date, r.Setting); setting != previous {
			text, previous = text+setting, setting
		}
		text += r.markdown()
	}
	return text + method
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
	for _, g := range groups {
		if r := saved[g.name]; r != nil {
			r.compare(g.ratios)
			results = append(results, r)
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
	page, err := splice(string(old), fragment(results))
	if err != nil {
		return err
	}
	fmt.Printf("Writing %s and %s from %s.\n", pagePath, chartPath, path)
	return errors.Join(os.WriteFile(pagePath, []byte(page), 0o644), os.WriteFile(chartPath, []byte(chart(results)), 0o644))
}
