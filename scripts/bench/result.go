package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A metric is named by its column's heading.
type metric string

const (
	seconds     metric = "seconds"
	p50         metric = "p50 ms"
	p99         metric = "p99 ms"
	ownCPU      metric = "own CPU s"
	serverCPU   metric = "servers' CPU s"
	linkCPU     metric = "link's CPU s"
	peakMB      metric = "peak MB"
	bytesPerRow metric = "Kafka bytes per row"
)

var metrics = []metric{seconds, p50, p99, ownCPU, serverCPU, linkCPU, peakMB, bytesPerRow}

// units are those of the metrics that the page shows.
var units = map[metric]string{seconds: " s", p50: " ms", p99: " ms", peakMB: " MB"}

// A sample is one round's measurement, with the metrics that apply to it.
type sample map[metric]float64

func (s sample) String() string {
	var parts []string
	for _, m := range metrics {
		if value, ok := s[m]; ok {
			parts = append(parts, number(value)+" "+string(m))
		}
	}
	return strings.Join(parts, ", ")
}

// number keeps about three digits.
func number(value float64) string {
	decimals := 2
	if value >= 100 {
		decimals = 0
	} else if value >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

type figure struct {
	// Name is "workload: contender".
	Name    string
	Samples []sample
}

func (f figure) median(m metric) (_ float64, measured bool) {
	var values []float64
	for _, s := range f.Samples {
		if value, ok := s[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return 0, false
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// A ratio divides a figure by a baseline.
type ratio struct {
	what             string
	metric           metric
	figure, baseline string
	// rate is whether it compares rates, and so is the inverse of the times' ratio.
	rate bool
	// growth is whether the baseline is the same contender on a tenth of the work.
	growth bool
}

func (w workload) ratio(what string, m metric, figure, baseline string) ratio {
	return ratio{what: what, metric: m, figure: w.figure(figure), baseline: w.figure(baseline)}
}

func (w workload) rate(what, figure, baseline string) ratio {
	q := w.ratio(what, seconds, figure, baseline)
	q.rate = true
	return q
}

// A comparison is a ratio with the medians of its figure and its baseline.
type comparison struct {
	ratio
	ours, theirs float64
}

func (c comparison) String() string {
	if c.rate {
		return number(c.theirs/c.ours) + "×"
	}
	return number(c.ours/c.theirs) + "×"
}

// A result is what one run of a group found.
type result struct {
	Title, Setting, Date string
	// RoundTrip is the time to the source and back with no load, in milliseconds.
	RoundTrip float64
	Figures   []figure
	// comparisons follow from the figures, and are not saved.
	comparisons []comparison
}

func (r *result) find(name string) int {
	return slices.IndexFunc(r.Figures, func(f figure) bool { return f.Name == name })
}

func (r *result) add(name string, s sample) {
	if r.find(name) < 0 {
		r.Figures = append(r.Figures, figure{Name: name})
	}
	f := &r.Figures[r.find(name)]
	f.Samples = append(f.Samples, s)
}

func (r *result) median(name string, m metric) (_ float64, measured bool) {
	if i := r.find(name); i >= 0 {
		return r.Figures[i].median(m)
	}
	return 0, false
}

// compare works out those of the ratios whose figures were both measured.
func (r *result) compare(ratios []ratio) {
	for _, q := range ratios {
		value, measured := r.median(q.figure, q.metric)
		baseline, hasBaseline := r.median(q.baseline, q.metric)
		if measured && hasBaseline {
			r.comparisons = append(r.comparisons, comparison{q, value, baseline})
		}
	}
}

// loadResults reads the latest result of each group, by the group's name.
func loadResults() (results map[string]*result, path string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, "", err
	}
	results, path = map[string]*result{}, filepath.Join(cache, "unbottle", "bench.json")
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &results)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("read earlier results: %w: delete %s", err, path)
	}
	return results, path, nil
}

func saveResult(group string, r *result) error {
	results, path, err := loadResults()
	if err != nil {
		return err
	}
	results[group] = r
	data, err := json.MarshalIndent(results, "", " ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
