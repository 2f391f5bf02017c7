package main

import (
	"slices"
	"testing"
)

func TestRatiosCompareMediansThatWereMeasured(t *testing.T) {
	w, r := workload{name: "w"}, &result{}
	for _, value := range []float64{90, 1, 2} {
		r.add(w.figure("ours"), sample{seconds: value})
	}
	for _, value := range []float64{5, 3} {
		r.add(w.figure("peer"), sample{seconds: value})
	}
	r.compare([]ratio{
		w.ratio("a", seconds, "ours", "peer"),
		w.ratio("b", seconds, "peer", "ours"),
		w.ratio("c", seconds, "skipped", "peer"),
		w.ratio("d", seconds, "ours", "skipped"),
		w.ratio("e", peakMB, "ours", "peer"),
	})
	want := [][]string{{"a", "0.50×"}, {"b", "2.00×"}}
	if !slices.EqualFunc(r.ratios, want, slices.Equal) {
		t.Errorf("got %q, want %q", r.ratios, want)
	}
}

func TestSpliceKeepsTheProseAroundTheMarkers(t *testing.T) {
	got, err := splice("before\n"+beginMarker+"old"+endMarker+"\nafter", "new\n")
	if want := "before\n" + beginMarker + "\n\nnew\n\n" + endMarker + "\nafter"; got != want || err != nil {
		t.Errorf("got %q and error %v, want %q", got, err, want)
	}
	if _, err := splice("prose"+beginMarker, "new"); err == nil {
		t.Error("a page with no end marker was accepted")
	}
}
